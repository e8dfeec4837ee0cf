use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::{Error, Faults, Noise};

/// What the simulated server serves, how fast, and with which faults.
#[derive(Clone, Debug)]
pub struct Config {
    /// The port on 127.0.0.1. 0 takes any free port.
    pub port: u16,
    /// The model names that it accepts. The first is the default.
    pub models: Vec<String>,
    /// Where the tokenizer came from, which `/v1/models` gives as `root`.
    pub tokenizer_source: String,
    /// The most tokens of prompt and output together, like vLLM's `max_model_len`.
    pub context_limit: u32,
    /// The capacity of the KV cache, which is also the prefix cache.
    pub cache: CacheSize,
    /// How long tokens take.
    pub timing: Timing,
    /// How much the steps of batched timing vary.
    pub noise: Noise,
    /// What replies contain, and how they are divided into chunks.
    pub reply: ReplyShape,
    /// Which replies go wrong on purpose, and how.
    pub faults: Faults,
    /// Known answers to questions, for testing evaluations. Other prompts get filler words.
    pub answers: Option<Answers>,
    /// If set, `/v1` routes need this `Authorization` header.
    pub authorization: Option<String>,
    /// How long an unused connection stays open.
    pub keep_alive: Duration,
    /// A file that gets a line for each request: when it arrived, and when each chunk left.
    pub send_log: Option<PathBuf>,
    /// A PEM file with a certificate chain and its private key, to serve HTTPS.
    pub tls: Option<PathBuf>,
}

type Answerer = dyn Fn(&str) -> Option<String> + Send + Sync;

/// Gives the reply to a prompt's last message, if it knows one.
#[derive(Clone)]
pub struct Answers(pub Arc<Answerer>);

impl std::fmt::Debug for Answers {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Answers(..)")
    }
}

/// The capacity of the simulated KV cache.
#[derive(Clone, Copy, Debug)]
pub struct CacheSize {
    /// The tokens in one block. Only whole blocks are cached.
    pub block_tokens: u32,
    /// The capacity of the GPU tier, which running requests and cached prefixes share.
    pub gpu_tokens: u64,
    /// The capacity of the CPU tier, which takes the blocks that the GPU evicts. 0 turns offloading
    /// off.
    pub cpu_tokens: u64,
}

/// The model that decides when each token is sent.
#[derive(Clone, Copy, Debug)]
pub enum Timing {
    /// Continuous batching: requests share steps, and slow each other down.
    Batched(Costs),
    /// Every request has the same timing, whatever the load.
    Fixed {
        /// From the request's arrival to its first chunk.
        first_token: Duration,
        /// From each chunk to the next.
        between_chunks: Duration,
    },
    /// Every chunk is sent at once, to find the client's limit.
    Flood,
}

/// The costs and limits of continuous batching. A step takes `step`, plus the cost of each thing
/// that it does.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// The fixed time of every step, whatever the batch holds.
    pub step: Duration,
    /// For each request that decodes in the step.
    pub decode: Duration,
    /// For each million tokens of context that those requests attend to.
    pub million_context_tokens: Duration,
    /// How fast prompt tokens that miss the cache are computed.
    pub prefill_tokens_per_second: f64,
    /// How fast blocks come back from the CPU tier.
    pub reload_tokens_per_second: f64,
    /// The most requests in a batch, like vLLM's `max_num_seqs`. Others wait in a queue.
    pub max_running: u32,
    /// The most prompt tokens that one step computes. Longer prompts are prefilled over several
    /// steps.
    pub max_prefill_tokens: u32,
}

/// The content and the chunking of every reply.
#[derive(Clone, Copy, Debug)]
pub struct ReplyShape {
    /// More than 1 imitates speculative decoding.
    pub tokens_per_chunk: u32,
    /// A chat reply starts with this many tokens of reasoning.
    pub reasoning_tokens: u32,
    /// A chat reply is a tool call, not text.
    pub tool_call: bool,
    /// Whether replies include token counts when a request asks for them.
    pub reports_usage: bool,
    /// The length at which a reply ends by itself, unless the request has `ignore_eos`.
    pub natural_tokens: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            port: 0,
            models: vec!["sim".into()],
            tokenizer_source: String::new(),
            context_limit: 1 << 21,
            cache: CacheSize { block_tokens: 16, gpu_tokens: 1 << 24, cpu_tokens: 0 },
            timing: Timing::Batched(Costs::default()),
            noise: Noise::default(),
            reply: ReplyShape {
                tokens_per_chunk: 1,
                reasoning_tokens: 0,
                tool_call: false,
                reports_usage: true,
                natural_tokens: 256,
            },
            faults: Faults::default(),
            answers: None,
            authorization: None,
            keep_alive: Duration::from_secs(5),
            send_log: None,
            tls: None,
        }
    }
}

impl Default for Costs {
    fn default() -> Self {
        Self {
            step: Duration::from_millis(6),
            decode: Duration::from_micros(40),
            million_context_tokens: Duration::from_millis(1),
            prefill_tokens_per_second: 400_000.0,
            reload_tokens_per_second: 4_000_000.0,
            max_running: 256,
            max_prefill_tokens: 16_384,
        }
    }
}

impl Config {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let require =
            |holds: bool, rule: &str| holds.then_some(()).ok_or_else(|| Error::Config(rule.into()));
        let CacheSize { block_tokens, gpu_tokens, .. } = self.cache;
        require(!self.models.is_empty(), "--model needs a name")?;
        require(block_tokens > 0, "--block-tokens must be at least 1")?;
        require(self.reply.tokens_per_chunk > 0, "--tokens-per-chunk must be at least 1")?;
        require(self.reply.natural_tokens > 0, "--natural-tokens must be at least 1")?;
        require(self.context_limit > 1, "--context-limit must be at least 2")?;
        require(
            u64::from(self.context_limit.div_ceil(block_tokens))
                <= gpu_tokens / u64::from(block_tokens),
            "the cache cannot hold one request of --context-limit; lower that, or raise --cache-tokens",
        )?;
        let Timing::Batched(costs) = self.timing else { return Ok(()) };
        require(costs.prefill_tokens_per_second >= 1.0, "--prefill-rate must be at least 1")?;
        require(costs.reload_tokens_per_second >= 1.0, "--reload-rate must be at least 1")?;
        require(costs.max_running > 0, "--max-running must be at least 1")?;
        require(costs.max_prefill_tokens > 0, "--max-prefill-tokens must be at least 1")
    }
}
