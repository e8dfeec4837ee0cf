//! `run`'s flags. Each is optional, so that one left out never overrides a stored plan.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::str::FromStr;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::de::{DeserializeOwned, IntoDeserializer};
use tokendyno_plan::{Api, CacheBust, HeaderName, InvalidValue, Seconds, UsageReports};

use crate::commands::{OutputFlags, TOKENIZER_HELP};

/// Measure a server with agentic traces or synthetic prompts
///
/// Examples:
///   tokendyno run --tokenizer ./Kimi-K2.5 --trace ./traces --concurrency 64 --duration 30m
///   tokendyno run --url https://llm.example.com --tokenizer ./Qwen3-32B \
///       --input-tokens 8192 --output-tokens 1024 --concurrency 32 --requests 320
///   tokendyno run runs/first/plan.json --concurrency 128 --seed 2
#[derive(Args)]
#[command(verbatim_doc_comment)]
pub struct Flags {
    /// The plan.json of an earlier run, to repeat it; flags override it
    pub plan: Option<PathBuf>,
    #[command(flatten)]
    pub server: ServerFlags,
    #[command(flatten)]
    pub workload: WorkloadFlags,
    #[command(flatten)]
    pub load: LoadFlags,
    #[command(flatten)]
    pub replay: ReplayFlags,
    #[command(flatten)]
    pub output: OutputFlags,
    /// Keep each reply's text in the records
    #[arg(long)]
    pub save_replies: bool,
    /// The share of requests that may fail in a run that passes, as 0.05 or 5% [default: 5%]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub max_failure_rate: Option<f64>,
}

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct ServerFlags {
    /// The server's address [default: http://127.0.0.1:8000]
    #[arg(long)]
    pub url: Option<String>,
    /// The model; a trace's models map onto a list in order [default: the server's first]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub model: Vec<String>,
    #[arg(long, value_name = "ID_OR_DIR", help = format!("{TOKENIZER_HELP} [default: what the server names]"))]
    pub tokenizer: Option<String>,
    /// A branch, tag or commit of a hub id; the same as ID@REVISION
    #[arg(long, value_name = "REVISION", requires = "tokenizer")]
    pub tokenizer_revision: Option<String>,
    /// Sent as a bearer token, and never stored
    #[arg(long, value_name = "KEY", env = "OPENAI_API_KEY", hide_env_values = true)]
    pub api_key: Option<String>,
    /// The API to call [default: the one that --url ends in, else chat]
    #[arg(long, value_parser = one_of::<Api>(&["chat", "completions"]))]
    pub api: Option<Api>,
    /// Ask for whole replies, which have no TTFT, TPOT or ITL
    #[arg(long)]
    pub no_stream: bool,
    /// Let replies end early: do not send ignore_eos
    #[arg(long)]
    pub no_ignore_eos: bool,
    /// The token counts to ask a stream for; `running` gives each chunk's size [default: final]
    #[arg(long, conflicts_with = "no_stream", value_parser = one_of::<UsageReports>(&["final", "running", "none"]))]
    pub usage: Option<UsageReports>,
    /// The header for a conversation's id [default: X-Correlation-ID]
    #[arg(long, value_name = "NAME")]
    pub session_header: Option<HeaderName>,
    /// More headers for that id, such as X-Session-ID, X-SMG-Routing-Key or X-Dynamo-Session-ID;
    /// or `none` [default: X-Session-Affinity]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub affinity_header: Vec<HeaderName>,
}

#[derive(Args)]
#[command(next_help_heading = "Workload")]
pub struct WorkloadFlags {
    /// Replay Weka traces: a file, a folder, JSON Lines, or hf:ORG/NAME[/FILE][@REVISION]
    #[arg(long, value_name = "PATH", conflicts_with_all = ["generate_traces", "trace_scale", "input_tokens", "output_tokens"])]
    pub trace: Option<PathBuf>,
    /// Replay this many generated traces, shaped like real ones
    #[arg(long, value_name = "N", value_parser = count::<NonZeroU32>, conflicts_with_all = ["input_tokens", "output_tokens"])]
    pub generate_traces: Option<NonZeroU32>,
    /// Multiply the lengths and times of generated traces [default: 1]
    #[arg(long, value_name = "FACTOR")]
    pub trace_scale: Option<f64>,
    /// The length of synthetic prompts, before the server's chat template [default: 1024]
    #[arg(long, value_name = "N", value_parser = count::<NonZeroU32>)]
    pub input_tokens: Option<NonZeroU32>,
    /// The length of their replies [default: 128]
    #[arg(long, value_name = "N", value_parser = count::<NonZeroU32>)]
    pub output_tokens: Option<NonZeroU32>,
    /// Cut prompts from this text file, folder or hf:ORG/NAME/FILE, not from generated text
    #[arg(long, value_name = "PATH")]
    pub corpus: Option<PathBuf>,
    /// The same seed gives the same prompts [default: a new one, so that no run hits another's cache]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Args)]
#[command(next_help_heading = "Load")]
pub struct LoadFlags {
    /// Lanes; each holds one prompt, or one trace with its subagents and pauses [default: 1]
    #[arg(long, value_name = "N", value_parser = count::<NonZeroU32>)]
    pub concurrency: Option<NonZeroU32>,
    /// Stop sending after this long: 90, 250ms, 30m, 2h
    #[arg(long, value_name = "TIME")]
    pub duration: Option<Seconds>,
    /// How long after --duration replies may still end [default: 30s]
    #[arg(long, value_name = "TIME")]
    pub grace: Option<Seconds>,
    /// Stop after this many requests [default for prompts, with no other limit: 10 a lane, at least 100]
    #[arg(long, value_name = "N", value_parser = count::<NonZeroU64>)]
    pub requests: Option<NonZeroU64>,
    /// Stop after this many traces [default for traces, with no other limit: each once]
    #[arg(long, value_name = "N", value_parser = count::<NonZeroU64>)]
    pub plays: Option<NonZeroU64>,
    /// Fail a request after this long without a byte [default: 30m]
    #[arg(long, value_name = "TIME")]
    pub stall_timeout: Option<Seconds>,
    /// Threads that read sockets [default: half the cores, at most 4]
    #[arg(long, value_name = "N", value_parser = count::<NonZeroU32>)]
    pub io_threads: Option<NonZeroU32>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Trace replay")]
pub struct ReplayFlags {
    /// Where to mark each play, so that it cannot hit another's cache [default: none]
    #[arg(long, value_name = "PLACE", value_parser = one_of::<CacheBust>(&[
        "none", "first_turn_prefix", "first_turn_suffix", "system_prefix", "system_suffix",
    ]))]
    pub cache_bust: Option<CacheBust>,
    /// Allow more lanes than traces without --cache-bust
    #[arg(long)]
    pub allow_dataset_wrap: bool,
    /// The longest that nothing at all may be in flight, or `off` [default: 10s]
    #[arg(long, value_name = "TIME", alias = "system-idle-gap-cap-seconds")]
    pub system_idle_cap: Option<Cap>,
    /// The longest that one trace may have nothing in flight [default: off]
    #[arg(long, value_name = "TIME", alias = "trace-idle-gap-cap-seconds")]
    pub trace_idle_cap: Option<Cap>,
    /// The longest wait between two turns [default: off]
    #[arg(long, value_name = "TIME", alias = "inter-turn-delay-cap-seconds")]
    pub delay_cap: Option<Cap>,
    /// Wait each request's recorded think_time, not the gap since the previous reply
    #[arg(long, alias = "use-think-time-only")]
    pub think_time_only: bool,
}

/// A time, or `off`.
#[derive(Clone, Copy, PartialEq)]
pub struct Cap(pub Option<Seconds>);

impl FromStr for Cap {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let is_off = ["off", "none"].iter().any(|word| text.eq_ignore_ascii_case(word));
        Ok(Self(if is_off { None } else { Some(text.parse()?) }))
    }
}

/// A value of one of the plan's enums, spelled as it is stored.
fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| -> Result<T, serde::de::value::Error> {
        T::deserialize(name.into_deserializer())
    })
}

fn count<T: FromStr<Err = std::num::ParseIntError>>(text: &str) -> Result<T, &'static str> {
    text.parse().map_err(|error: std::num::ParseIntError| match error.kind() {
        std::num::IntErrorKind::PosOverflow => "that is too large",
        _ => "write a whole number of at least 1",
    })
}

fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse().map(|number: f64| number / whole).ok();
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("write a share from 0 to 1, or a percentage with %")
}
