//! aiperf's flags. Most are optional, because a scenario must tell a flag that was left out from
//! one that was given at its default.

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::str::FromStr;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser, ValueEnum};
use serde_json::{Map, Value};
use tokendyno_plan::parse::{boolean, choice, count, fields, share};
use tokendyno_plan::{
    CacheBust, HeaderName, InvalidValue, LengthMix, NestedTimes, Route, Seconds, TraceOrder,
};

use super::modalities::{ImageFlags, RankingFlags};
use super::shaping::ShapingFlags;
use super::{command_line, config, refusals};
use crate::ProbeFlags;

/// Measure a server with aiperf's flags, and write aiperf's files
///
/// Example:
///   tokendyno profile --scenario inferencex-agentx-mvp --url http://127.0.0.1:8000 \
///       --model moonshotai/Kimi-K2.5 --concurrency 64 --use-server-token-count \
///       --public-dataset semianalysis_cc_traces_weka_062126
#[derive(Parser)]
#[command(
    name = "tokendyno profile",
    no_binary_name = true,
    verbatim_doc_comment,
    args_override_self = true,
    max_term_width = 100
)]
pub struct Flags {
    /// Fill in and lock settings, and stamp the result: a name from `scenario list`, or a file
    #[arg(long, value_name = "NAME")]
    pub(super) scenario: Option<String>,
    /// aiperf's YAML file, with one phase of warm-up at most and one of profiling; flags override it
    #[arg(long, short = 'f', value_name = "FILE")]
    config: Option<PathBuf>,
    /// Run in spite of the scenario's locks, and stamp the result invalid
    #[arg(long)]
    pub(super) unsafe_override: bool,
    /// Check all that needs no server, and send nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    #[command(flatten)]
    pub(super) endpoint: EndpointFlags,
    #[command(flatten)]
    pub(super) data: DataFlags,
    #[command(flatten)]
    pub(super) synthetic: SyntheticFlags,
    #[command(flatten)]
    pub(super) images: ImageFlags,
    #[command(flatten)]
    pub(super) ranking: RankingFlags,
    #[command(flatten)]
    pub(super) load: LoadFlags,
    #[command(flatten)]
    pub(super) shaping: ShapingFlags,
    #[command(flatten)]
    pub(super) replay: ReplayFlags,
    #[command(flatten)]
    pub(super) agentic: AgenticFlags,
    #[command(flatten)]
    pub(super) output: OutputFlags,
    /// Store this with tokendyno's own results, such as the commit
    #[arg(long, value_name = "KEY=VALUE", value_parser = tokendyno_plan::parse::label)]
    pub label: Vec<(String, String)>,
    /// Which preflight checks to skip or relax.
    #[command(flatten)]
    pub probes: ProbeFlags,
    #[command(flatten)]
    ignored: IgnoredFlags,
    #[arg(skip)]
    pub(super) command_line: String,
}

impl Flags {
    /// Parses the arguments that follow the command's name. A flag that aiperf has and tokendyno
    /// lacks is refused with the reason.
    pub fn read(arguments: &[OsString]) -> Result<Self, clap::Error> {
        let of_file = config::arguments(arguments)
            .map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, format!("{error:#}\n")))?;
        let arguments = &[&of_file, arguments].concat();
        let refused = refusals::find(arguments);
        if !refused.is_empty() {
            return Err(clap::Error::raw(
                ErrorKind::UnknownArgument,
                refused.join("\nerror: ") + "\n",
            ));
        }
        let mut command = Self::command();
        let matches = command.try_get_matches_from_mut(arguments)?;
        let flags = Self::from_arg_matches(&matches)?;
        Ok(Self { command_line: command_line::without_secrets(&command, &matches), ..flags })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Endpoint")]
pub(super) struct EndpointFlags {
    /// With several, each conversation keeps to one [default: http://localhost:8000]
    #[arg(long, short, num_args = 1.., value_delimiter = ',')]
    pub url: Vec<String>,
    /// A path in place of the endpoint type's usual one
    #[arg(long, aliases = ["custom-endpoint", "route"], value_name = "PATH")]
    pub endpoint: Option<Route>,
    /// chat, completions, embeddings, nim_embeddings, chat_embeddings, cohere_rankings, hf_tei_rankings or nim_rankings
    #[arg(long, value_name = "TYPE", default_value = "chat")]
    pub endpoint_type: String,
    /// Ask for streamed replies
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = boolean)]
    pub streaming: Option<bool>,
    #[arg(long, hide = true, conflicts_with = "streaming")]
    pub no_streaming: bool,
    /// A trace's models map onto a list in order
    #[arg(long, short, alias = "model-names", value_name = "NAME", num_args = 1.., value_delimiter = ',', required = true)]
    pub model: Vec<String>,
    /// A model's folder or a hub id [default: the first model]
    #[arg(long, value_name = "ID_OR_DIR")]
    pub tokenizer: Option<String>,
    /// [default: main]
    #[arg(long, value_name = "REVISION")]
    pub tokenizer_revision: Option<String>,
    /// Take token counts from the replies' usage
    #[arg(long)]
    pub use_server_token_count: bool,
    /// Include the chat template in our own counts of the input
    #[arg(long)]
    pub apply_chat_template: bool,
    /// More fields for each body, as NAME:VALUE or a JSON object
    #[arg(long, value_name = "FIELDS", num_args = 1.., value_parser = fields)]
    pub extra_inputs: Vec<Map<String, Value>>,
    /// Sent as a bearer token, and never stored
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    pub api_key: Option<String>,
    /// More headers for each request; their values are never stored
    #[arg(long, short = 'H', value_name = "NAME:VALUE", num_args = 1..)]
    pub header: Vec<String>,
    /// The header for a conversation's id [default: X-Correlation-ID]
    #[arg(long, value_name = "NAME")]
    pub session_header: Option<HeaderName>,
    #[arg(long, value_name = "SECONDS", default_value = "21600")]
    pub request_timeout_seconds: Seconds,
    /// Name a chat's cap max_tokens, not max_completion_tokens
    #[arg(long)]
    pub use_legacy_max_tokens: bool,
    /// How long the server may take to list the model
    #[arg(long, value_name = "SECONDS", default_value = "0")]
    pub wait_for_model_timeout: Seconds,
    /// Bind each conversation to one of Dynamo's workers, by nvext.session_control
    #[arg(long)]
    pub use_dynamo_conv_aware_routing: bool,
    /// [default: 300]
    #[arg(long, value_name = "SECONDS", requires = "use_dynamo_conv_aware_routing")]
    pub dynamo_session_timeout_seconds: Option<u32>,
}

#[derive(Args)]
#[command(next_help_heading = "Data")]
pub(super) struct DataFlags {
    /// A public corpus, such as semianalysis_cc_traces_weka_062126; or weka_hf, or sharegpt
    #[arg(long, value_name = "NAME", conflicts_with = "input_file")]
    pub public_dataset: Option<String>,
    /// Any dataset of Weka traces on Hugging Face
    #[arg(long, value_name = "ORG/NAME", conflicts_with = "input_file")]
    pub hf_weka_dataset: Option<String>,
    /// Traces or prompts: a file (also .gz or .zst) or a folder
    #[arg(long, value_name = "PATH")]
    pub input_file: Option<PathBuf>,
    /// weka_trace, mooncake_trace, single_turn or multi_turn [default: detected]
    #[arg(long, value_name = "TYPE", requires = "input_file")]
    pub custom_dataset_type: Option<String>,
    /// The most traces to replay, or the number of distinct prompts [default for prompts: 100]
    #[arg(long, alias = "num-prompts", value_name = "N", value_parser = count::<NonZeroU32>)]
    pub num_dataset_entries: Option<NonZeroU32>,
    /// none, first_turn_prefix, first_turn_suffix, system_prefix or system_suffix [default: none]
    #[arg(long, value_name = "PLACE", value_parser = choice::<CacheBust>)]
    pub cache_bust: Option<CacheBust>,
    /// [default: a new one]
    #[arg(long, value_name = "N")]
    pub random_seed: Option<u64>,
    /// Always a violation of the scenario, and refused without one
    #[arg(long, value_name = "N", hide = true)]
    pub synthesis_max_isl: Option<u32>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Synthetic prompts")]
pub(super) struct SyntheticFlags {
    /// The mean length of prompts [default: 550]
    #[arg(long, aliases = ["synthetic-input-tokens-mean", "prompt-input-tokens-mean"], value_name = "N", value_parser = count::<NonZeroU32>)]
    pub isl: Option<NonZeroU32>,
    /// [default: 0]
    #[arg(long, aliases = ["synthetic-input-tokens-stddev", "prompt-input-tokens-stddev"], value_name = "N")]
    pub isl_stddev: Option<f64>,
    /// The mean cap of replies [default: none]
    #[arg(long, aliases = ["output-tokens-mean", "prompt-output-tokens-mean"], value_name = "N", value_parser = count::<NonZeroU32>)]
    pub osl: Option<NonZeroU32>,
    /// [default: 0]
    #[arg(long, aliases = ["output-tokens-stddev", "prompt-output-tokens-stddev"], value_name = "N")]
    pub osl_stddev: Option<f64>,
    /// Kinds of request as ISL,OSL:PERCENT between semicolons; a length may be MEAN|STDDEV
    #[arg(long, alias = "seq-dist", value_name = "KINDS")]
    pub sequence_distribution: Option<LengthMix>,
    /// [default: 1]
    #[arg(long, alias = "session-turns-mean", value_name = "N", value_parser = count::<NonZeroU32>)]
    pub conversation_turn_mean: Option<NonZeroU32>,
    #[arg(long, alias = "session-turns-stddev", value_name = "N")]
    pub conversation_turn_stddev: Option<f64>,
    #[arg(long, alias = "session-turn-delay-mean", value_name = "MS")]
    pub conversation_turn_delay_mean: Option<f64>,
    #[arg(long, alias = "session-turn-delay-stddev", value_name = "MS")]
    pub conversation_turn_delay_stddev: Option<f64>,
    /// It multiplies each delay [default: 1]
    #[arg(long, alias = "session-delay-ratio", value_name = "FACTOR")]
    pub conversation_turn_delay_ratio: Option<f64>,
    /// The number of shared prefixes
    #[arg(long, aliases = ["prefix-prompt-pool-size", "num-prefix-prompts"], value_name = "N")]
    pub prompt_prefix_pool_size: Option<u32>,
    /// Their length, which adds to --isl
    #[arg(long, alias = "prefix-prompt-length", value_name = "N")]
    pub prompt_prefix_length: Option<u32>,
}

#[derive(Args)]
#[command(next_help_heading = "Load")]
pub(super) struct LoadFlags {
    /// Sessions at a time [default: 1]
    #[arg(long, value_name = "N", value_parser = count::<NonZeroU32>)]
    pub concurrency: Option<NonZeroU32>,
    /// Start requests at this rate, with --concurrency as a cap
    #[arg(long, value_name = "PER_SECOND")]
    pub request_rate: Option<f64>,
    /// [default: poisson]
    #[arg(long, alias = "request-rate-mode", value_name = "PATTERN", ignore_case = true)]
    pub arrival_pattern: Option<ArrivalPattern>,
    /// The shape of gamma arrivals; below 1 is burstier than Poisson [default: 1]
    #[arg(long, alias = "vllm-burstiness", value_name = "SHAPE", requires = "request_rate")]
    pub arrival_smoothness: Option<f64>,
    /// Limits in ms on time_to_first_token, inter_token_latency and request_latency, as NAME:LIMIT
    #[arg(long, value_name = "LIMITS", num_args = 1..)]
    pub goodput: Vec<String>,
    /// Always a violation of the scenario, and refused without one
    #[arg(long, value_name = "PER_SECOND", hide = true)]
    pub user_centric_rate: Option<f64>,
    /// Stop sending after this long
    #[arg(long, value_name = "SECONDS")]
    pub benchmark_duration: Option<Seconds>,
    /// How long after that replies may still end, or inf [default: 30]
    #[arg(long, value_name = "SECONDS")]
    pub benchmark_grace_period: Option<Grace>,
    /// [default for prompts, with no other limit: twice the concurrency, at least 10]
    #[arg(long, alias = "num-requests", value_name = "N", value_parser = count::<NonZeroU64>)]
    pub request_count: Option<NonZeroU64>,
    /// Stop after this many traces or prompts
    #[arg(long, aliases = ["conversation-num", "num-conversations"], value_name = "N", value_parser = count::<NonZeroU64>)]
    pub num_sessions: Option<NonZeroU64>,
    /// Cancel the run once a larger share of its requests has failed
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub failed_request_threshold: Option<f64>,
    #[arg(long, alias = "num-warmup-requests", value_name = "N")]
    pub warmup_request_count: Option<u64>,
    #[arg(long, value_name = "SECONDS")]
    pub warmup_duration: Option<Seconds>,
    /// Fail the run if warm-up replies take longer [default: inf]
    #[arg(long, value_name = "SECONDS")]
    pub warmup_grace_period: Option<Grace>,
    #[arg(long, value_name = "N", hide = true)]
    pub num_profile_runs: Option<u32>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Trace replay")]
pub(super) struct ReplayFlags {
    /// Send at the recorded times [default without a scenario, for traces that have times]
    #[arg(long, conflicts_with = "no_fixed_schedule")]
    pub fixed_schedule: bool,
    /// The first timestamp is always the start
    #[arg(long, conflicts_with = "fixed_schedule_start_offset")]
    pub fixed_schedule_auto_offset: bool,
    /// Replay only the rows from this timestamp on
    #[arg(long, value_name = "MS")]
    pub fixed_schedule_start_offset: Option<u64>,
    /// And up to this one
    #[arg(long, value_name = "MS")]
    pub fixed_schedule_end_offset: Option<u64>,
    /// Replay conversations in a closed loop
    #[arg(long)]
    pub no_fixed_schedule: bool,
    /// sequential, shuffle or random [default: sequential]
    #[arg(long, value_name = "ORDER", value_parser = choice::<TraceOrder>)]
    pub dataset_sampling_strategy: Option<TraceOrder>,
    /// Allow a concurrency above the number of traces, without --cache-bust
    #[arg(long, overrides_with = "no_allow_dataset_wrap")]
    pub allow_dataset_wrap: bool,
    #[arg(long, hide = true)]
    pub no_allow_dataset_wrap: bool,
    /// Leave out each trace that has a request of more tokens, input and output
    #[arg(long, value_name = "N", value_parser = count::<NonZeroU32>)]
    pub max_context_length: Option<NonZeroU32>,
    /// Cap the output of requests outside subagents
    #[arg(long, value_name = "N", value_parser = count::<NonZeroU32>)]
    pub synthesis_max_osl: Option<NonZeroU32>,
    /// auto, absolute or relative [default: auto]
    #[arg(long, value_name = "BASIS", value_parser = choice::<NestedTimes>)]
    pub weka_nested_timestamp_basis: Option<NestedTimes>,
    /// Tokens for each hash id of a Mooncake trace [default: 512]
    #[arg(long, aliases = ["synthetic-input-tokens-block-size", "prompt-input-tokens-block-size"], value_name = "N", value_parser = count::<NonZeroU32>)]
    pub isl_block_size: Option<NonZeroU32>,
    /// The longest that nothing at all may be in flight
    #[arg(long, value_name = "SECONDS")]
    pub system_idle_gap_cap_seconds: Option<Seconds>,
    /// The longest that one trace may have nothing in flight
    #[arg(long, value_name = "SECONDS")]
    pub trace_idle_gap_cap_seconds: Option<Seconds>,
    /// The longest wait between two turns
    #[arg(long, value_name = "SECONDS")]
    pub inter_turn_delay_cap_seconds: Option<Seconds>,
    /// Send each turn as soon as what it follows has ended
    #[arg(long, conflicts_with = "use_think_time_only")]
    pub ignore_trace_delays: bool,
    /// Wait each request's recorded think_time, not the gap since the previous reply
    #[arg(long)]
    pub use_think_time_only: bool,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "With a scenario")]
pub(super) struct AgenticFlags {
    /// Start each first session at a seeded point, at least this far into its trace
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub trajectory_start_min_ratio: Option<f64>,
    /// And up to this share
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub trajectory_start_max_ratio: Option<f64>,
    /// Turns that each concurrency slot sends first, without delays, for one token each
    #[arg(long, value_name = "N")]
    pub warmup_requests_per_lane: Option<u32>,
    /// Send such turns for this long
    #[arg(long, value_name = "SECONDS")]
    pub agentic_cache_warmup_duration: Option<Seconds>,
    /// In place of --warmup-grace-period
    #[arg(long, value_name = "SECONDS")]
    pub agentic_warmup_grace_period: Option<Grace>,
    /// Start all sessions at once in each phase, not spread out as recorded
    #[arg(long)]
    pub burst_phase_starts: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(super) struct OutputFlags {
    #[arg(long, alias = "artifact-dir", value_name = "DIR", default_value = "artifacts")]
    pub output_artifact_dir: PathBuf,
    /// The stem of the files' names
    #[arg(long, alias = "profile-export-file", value_name = "NAME")]
    pub profile_export_prefix: Option<String>,
    #[arg(
        long,
        alias = "profile-export-level",
        value_name = "LEVEL",
        default_value = "records",
        ignore_case = true
    )]
    pub export_level: ExportLevel,
    /// Add each request's HTTP times to its record, as trace_data
    #[arg(long)]
    pub export_http_trace: bool,
    /// Also give each metric for slices of this length
    #[arg(long, value_name = "SECONDS")]
    pub slice_duration: Option<Seconds>,
    /// Prometheus endpoints to scrape, besides /metrics under each --url
    #[arg(long, value_name = "URL", num_args = 0.., value_delimiter = ',')]
    pub server_metrics: Vec<String>,
    /// Scrape nothing
    #[arg(long, conflicts_with_all = ["server_metrics", "server_metrics_formats"])]
    pub no_server_metrics: bool,
    /// [default: both]
    #[arg(long, value_name = "FORMAT", num_args = 1.., value_delimiter = ',', ignore_case = true)]
    pub server_metrics_formats: Vec<ServerFormat>,
    /// The time between lines of progress; 0 for none
    #[arg(long, value_name = "SECONDS")]
    pub stats_interval: Option<Seconds>,
    #[arg(long, alias = "ui-type", value_name = "TYPE", ignore_case = true)]
    pub ui: Option<Ui>,
    #[arg(long, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    pub log_level: LogLevel,
    /// Also print the resolved plan
    #[arg(long, short, alias = "extra-verbose")]
    pub verbose: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Accepted, with nothing to do here")]
struct IgnoredFlags {
    /// No remote code is run, and none is needed
    #[arg(long)]
    tokenizer_trust_remote_code: bool,
    /// GPUs are never probed
    #[arg(long)]
    no_gpu_telemetry: bool,
    /// Nothing is plotted
    #[arg(long)]
    no_auto_plot: bool,
    /// There are no worker processes
    #[arg(long, alias = "max-workers", value_name = "N")]
    workers_max: Option<u32>,
    /// There are no record processors
    #[arg(long, alias = "record-processor-service-count", value_name = "N")]
    record_processors: Option<u32>,
    /// There is no message bus; likewise --zmq-ipc-path and --zmq-dual-bind
    #[arg(long, alias = "zmq-ipc-path", value_name = "HOST")]
    zmq_host: Option<String>,
    #[arg(long, hide = true)]
    zmq_dual_bind: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum ArrivalPattern {
    Constant,
    Poisson,
    Gamma,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum ExportLevel {
    Summary,
    Records,
    Raw,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum ServerFormat {
    Json,
    Csv,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Ui {
    Dashboard,
    Simple,
    None,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
pub(super) enum LogLevel {
    Trace,
    Debug,
    Info,
    Notice,
    Warning,
    Success,
    Error,
    Critical,
}

/// A time, or `inf`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Grace(pub Seconds);

impl FromStr for Grace {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        if text.parse() == Ok(f64::INFINITY) { Seconds::MAX.try_into() } else { text.parse() }
            .map(Self)
    }
}
