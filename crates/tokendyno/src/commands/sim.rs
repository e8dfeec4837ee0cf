use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokendyno_eval::{CannedAnswers, Source, Task};
use tokendyno_plan::{BUILTIN_TOKENIZER, Seconds, Secrets};
use tokendyno_sim::{
    Answers, CacheSize, Config, Costs, Fault, Faults, Noise, ReplyShape, Server, Timing,
};

use tokendyno_runner::Status;

use crate::terminal::events::Terminal;
use crate::terminal::output;

/// Serve a simulated model with an OpenAI-compatible API, on loopback
///
/// Examples:
///   tokendyno sim --tokenizer ./Kimi-K2.5
///   tokendyno sim --cache-tokens 2000000 --offload-tokens 20000000
///   tokendyno sim --mode fixed --ttft 50ms --itl 10ms --send-log sent.jsonl
#[derive(Args)]
#[command(verbatim_doc_comment)]
pub struct Flags {
    /// 0 takes a free port; the address is printed once the server is ready
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// The names to answer to
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_values_t = Config::default().models)]
    model: Vec<String>,
    #[arg(long, value_name = "ID_OR_DIR", help = tokendyno_flags::TOKENIZER_HELP, default_value = BUILTIN_TOKENIZER)]
    tokenizer: String,
    /// How replies are timed [default: batched, or fixed if --ttft or --itl is given]
    #[arg(long)]
    mode: Option<Mode>,
    /// The most tokens of prompt and output [default: 2097152, or what the cache holds if less]
    #[arg(long, value_name = "TOKENS")]
    context_limit: Option<u32>,
    /// Refuse requests that lack this key
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// Close connections that rest this long [default: 5s]
    #[arg(long, value_name = "TIME")]
    keep_alive: Option<Seconds>,
    /// Write when each request arrived and when each of its chunks left, as JSON Lines
    #[arg(long, value_name = "FILE")]
    send_log: Option<PathBuf>,
    /// Serve HTTPS, with the certificate and the private key in this PEM file
    #[arg(long, value_name = "FILE")]
    tls: Option<PathBuf>,
    #[command(flatten)]
    cache: CacheFlags,
    #[command(flatten)]
    batched: BatchedFlags,
    #[command(flatten)]
    fixed: FixedFlags,
    #[command(flatten)]
    reply: ReplyFlags,
    #[command(flatten)]
    faults: FaultFlags,
    #[command(flatten)]
    answers: AnswerFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Answers")]
struct AnswerFlags {
    /// Answer the questions of these tasks, named as for `eval`
    #[arg(long, value_name = "TASK", value_delimiter = ',')]
    answers: Vec<String>,
    /// Their dataset [default: its public home]
    #[arg(long, value_name = "DIR", requires = "answers")]
    data: Option<PathBuf>,
    /// The share of right answers [default: 95%]
    #[arg(long, value_name = "SHARE", requires = "answers", value_parser = tokendyno_plan::parse::share)]
    accuracy: Option<f64>,
}

impl AnswerFlags {
    fn load(&self) -> Result<Option<Answers>> {
        let source = self.data.as_deref().map_or(Ok(Source::Default), Source::named)?;
        let answerer = |name: &String| {
            CannedAnswers::new(&Task::find(name, None)?, &source, self.accuracy.unwrap_or(0.95))
        };
        let answerers = self.answers.iter().map(answerer).collect::<Result<Vec<_>>>()?;
        let answer = move |prompt: &str| {
            answerers.iter().find_map(|answerer| answerer.answer(prompt)).map(Into::into)
        };
        Ok((!self.answers.is_empty()).then(|| Answers(Arc::new(answer))))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Faults")]
struct FaultFlags {
    #[arg(long, value_name = "KIND", value_delimiter = ',', help = format!("An HTTP status, or one of {}", Fault::NAMED.map(|(name, _)| name).join(", ")))]
    fault: Vec<Fault>,
    /// Spare the first this many generations; preflight makes one
    #[arg(long, value_name = "N", default_value_t = 0, requires = "fault")]
    fault_after: u64,
    /// Then strike only each Nth
    #[arg(long, value_name = "N", requires = "fault")]
    fault_every: Option<NonZeroU64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    /// Continuous batching: requests share steps, and slow each other down
    Batched,
    /// The same timing for every request, whatever the load
    Fixed,
    /// As fast as possible
    Flood,
}

#[derive(Args)]
#[command(next_help_heading = "Prefix cache")]
struct CacheFlags {
    /// The size of the GPU tier
    #[arg(long, value_name = "TOKENS", default_value_t = Config::default().cache.gpu_tokens)]
    cache_tokens: u64,
    /// The size of a CPU tier that takes what the GPU evicts
    #[arg(long, value_name = "TOKENS", default_value_t = Config::default().cache.cpu_tokens)]
    offload_tokens: u64,
    /// Only whole blocks are cached
    #[arg(long, value_name = "TOKENS", default_value_t = Config::default().cache.block_tokens)]
    block_tokens: u32,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Batched mode")]
struct BatchedFlags {
    /// The least that a step takes [default: 6ms]
    #[arg(long, value_name = "TIME")]
    step_time: Option<Seconds>,
    /// What each decoding request adds to a step [default: 40us]
    #[arg(long, value_name = "TIME")]
    decode_time: Option<Seconds>,
    /// What each million tokens of their context adds [default: 1ms]
    #[arg(long, value_name = "TIME")]
    context_time: Option<Seconds>,
    /// Uncached prompt tokens per second [default: 400000]
    #[arg(long, value_name = "RATE")]
    prefill_rate: Option<f64>,
    /// Tokens per second that come back from the CPU tier [default: 4000000]
    #[arg(long, value_name = "RATE")]
    reload_rate: Option<f64>,
    /// The most requests in a batch [default: 256]
    #[arg(long, value_name = "N")]
    max_running: Option<u32>,
    /// The most tokens that one step prefills [default: 16384]
    #[arg(long, value_name = "TOKENS")]
    max_prefill_tokens: Option<u32>,
    /// How much a step's time varies from one step to the next, as a standard deviation [default: 0%]
    #[arg(long, value_name = "SHARE", value_parser = tokendyno_plan::parse::share)]
    step_noise: Option<f64>,
    /// How much it varies slowly, over about a minute [default: 0%]
    #[arg(long, value_name = "SHARE", value_parser = tokendyno_plan::parse::share)]
    drift: Option<f64>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Fixed mode")]
struct FixedFlags {
    /// From a request's arrival to its first chunk [default: 50ms]
    #[arg(long, value_name = "TIME")]
    ttft: Option<Seconds>,
    /// Between chunks [default: 10ms]
    #[arg(long, value_name = "TIME")]
    itl: Option<Seconds>,
}

#[derive(Args)]
#[command(next_help_heading = "Replies")]
struct ReplyFlags {
    /// Bundle tokens, as speculative decoding does
    #[arg(long, value_name = "N", default_value_t = Config::default().reply.tokens_per_chunk)]
    tokens_per_chunk: u32,
    /// Start each chat reply with this much reasoning
    #[arg(long, value_name = "TOKENS", default_value_t = Config::default().reply.reasoning_tokens)]
    reasoning_tokens: u32,
    /// Answer chats with a tool call, not text
    #[arg(long)]
    tool_calls: bool,
    /// Never report usage
    #[arg(long)]
    no_usage: bool,
    /// Where a reply ends unless the request has ignore_eos
    #[arg(long, value_name = "TOKENS", default_value_t = Config::default().reply.natural_tokens)]
    natural_tokens: u32,
}

pub fn execute(flags: Flags) -> Result<Status> {
    let config = flags.into_config()?;
    let tokenizer =
        Arc::new(Terminal::default().runner().load_tokenizer(&config.tokenizer_source)?);
    tokendyno_os::raise_file_limit()?;
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let server = Server::start(config, tokenizer)?;
    output::result(&format!("Serving a simulated model at {}\n", server.url()));
    signals.forever().next();
    if let Err(error) = server.stop() {
        output::warning(&format!("the send log is incomplete: {error}"));
    }
    Ok(Status::Passed)
}

impl Flags {
    fn into_config(self) -> Result<Config> {
        let (defaults, timing) = (Config::default(), self.timing()?);
        let CacheFlags { cache_tokens, offload_tokens, block_tokens } = self.cache;
        let whole_blocks =
            cache_tokens - cache_tokens.checked_rem(block_tokens.into()).unwrap_or(0);
        Ok(Config {
            answers: self.answers.load()?,
            port: self.port,
            models: self.model,
            tokenizer_source: tokendyno_plan::parse::tokenizer_source(&self.tokenizer, None)?,
            context_limit: self
                .context_limit
                .unwrap_or(whole_blocks.clamp(2, defaults.context_limit.into()) as u32),
            cache: CacheSize { block_tokens, gpu_tokens: cache_tokens, cpu_tokens: offload_tokens },
            timing,
            noise: Noise {
                step: self.batched.step_noise.unwrap_or(0.0),
                drift: self.batched.drift.unwrap_or(0.0),
                seed: tokendyno_plan::draw_seed(),
            },
            faults: Faults {
                kinds: self.faults.fault,
                after: self.faults.fault_after,
                every: self.faults.fault_every,
            },
            reply: ReplyShape {
                tokens_per_chunk: self.reply.tokens_per_chunk,
                reasoning_tokens: self.reply.reasoning_tokens,
                tool_call: self.reply.tool_calls,
                reports_usage: !self.reply.no_usage,
                natural_tokens: self.reply.natural_tokens,
            },
            authorization: Secrets::new(self.api_key.as_deref(), &[])?
                .headers()
                .next()
                .map(|(_, value)| value),
            keep_alive: self.keep_alive.map_or(defaults.keep_alive, Seconds::get),
            send_log: self.send_log,
            tls: self.tls,
        })
    }

    fn timing(&self) -> Result<Timing> {
        let (has_fixed, has_batched) =
            (self.fixed != FixedFlags::default(), self.batched != BatchedFlags::default());
        let mode = self.mode.unwrap_or(if has_fixed { Mode::Fixed } else { Mode::Batched });
        ensure!(mode == Mode::Fixed || !has_fixed, "--ttft and --itl need --mode fixed");
        ensure!(
            mode == Mode::Batched || !has_batched,
            "noise, step times, rates and batch limits need --mode batched"
        );
        let (given, usual) = (&self.batched, Costs::default());
        Ok(match mode {
            Mode::Flood => Timing::Flood,
            Mode::Fixed => Timing::Fixed {
                first_token: self.fixed.ttft.map_or(Duration::from_millis(50), Seconds::get),
                between_chunks: self.fixed.itl.map_or(Duration::from_millis(10), Seconds::get),
            },
            Mode::Batched => Timing::Batched(Costs {
                step: given.step_time.map_or(usual.step, Seconds::get),
                decode: given.decode_time.map_or(usual.decode, Seconds::get),
                million_context_tokens: given
                    .context_time
                    .map_or(usual.million_context_tokens, Seconds::get),
                prefill_tokens_per_second: given
                    .prefill_rate
                    .unwrap_or(usual.prefill_tokens_per_second),
                reload_tokens_per_second: given
                    .reload_rate
                    .unwrap_or(usual.reload_tokens_per_second),
                max_running: given.max_running.unwrap_or(usual.max_running),
                max_prefill_tokens: given.max_prefill_tokens.unwrap_or(usual.max_prefill_tokens),
            }),
        })
    }
}
