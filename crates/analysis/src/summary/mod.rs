//! The content of `summary.json`. An unknown figure is `None`, which is stored as null.

mod identity;
mod verdict;

use std::fmt;

use serde::{Serialize, Serializer};
use tokendyno_record::{Cause, EarlyEnd, Ending};

pub use self::identity::{Identity, LoadFacts};
pub use self::verdict::{Coverage, InvalidReason, Validity, Verdict};
use crate::{
    Details, Distribution, EngineTime, Estimates, Explanation, ModelFigures, Named, Precision,
    ServerFigures, SloResult, SteadyState, Warning,
};

/// Every figure of one run, and its verdict.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// Its date, model, load and labels.
    #[serde(flatten)]
    pub identity: Identity,
    /// The server was `tokendyno sim`, so the figures describe no real model or hardware.
    pub simulated: bool,
    /// Why the run ended. `None` while it goes on, and if it was killed.
    pub ending: Option<Ending>,
    /// Why it stopped sending before its duration was over, if it did so by design.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_early: Option<EarlyEnd>,
    /// How long the server was under this load, with the warm-up. `None` if the run has no end.
    pub server_time_s: Option<f64>,
    /// `None` unless the plan asks for a precision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub precision: Option<Precision>,
    /// Whether the run passed, which decides the exit code.
    pub verdict: Verdict,
    /// Whether the run may be submitted. `None` without a scenario.
    pub validity: Option<Validity>,
    /// What limits the run. Only [`summarize`](crate::summarize) fills it in.
    #[serde(flatten)]
    pub explanation: Explanation,
    /// Reasons to doubt the figures.
    pub warnings: Vec<Warning>,
    /// The warm-up's requests, which no other figure includes.
    pub warmup: WarmupCounts,
    /// The measured requests by their outcome.
    pub requests: RequestCounts,
    /// The failures by cause, the most common first.
    pub failures: Vec<FailureGroup>,
    /// Rates over the whole measurement. `None` if nothing was sent.
    pub throughput: Option<Throughput>,
    /// Rates without the ramp-up and the drain. `None` if the run was too short.
    pub steady: Option<SteadyState>,
    /// `None` unless the plan has SLOs or goodput limits.
    pub goodput: Option<Goodput>,
    /// `None` unless the plan has SLOs that decide the verdict.
    pub slo: Option<SloResult>,
    /// The healthy requests that the end of the run cut off, if there are any.
    pub cut_off: Option<CutOffFigures>,
    /// `None` unless requests were sent at a rate or on a trace's timestamps.
    pub open_loop: Option<OpenLoop>,
    /// The latencies of the successful requests.
    pub latency_ms: Latencies,
    /// Input and output lengths (ISL and OSL).
    pub tokens: TokenCounts,
    /// The texts of requests for embeddings or rerank.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<crate::InputFigures>,
    /// The images in the prompts, and their tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images: Option<crate::ImageFigures>,
    /// Whether the replies were right, if they were checked. Only [`summarize`](crate::summarize) fills it in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_checks: Option<crate::ReplyChecks>,
    /// Prefix cache hits, by the replies' usage and in theory.
    pub cache: CacheRates,
    /// The client's lag and its use of resources.
    pub client: ClientAudit,
    /// Figures from the server's Prometheus metrics, if any could be scraped.
    pub server: Option<ServerFigures>,
    /// The main figures again, each with its confidence interval.
    pub confidence: Estimates,
    /// `None` unless a GPU count, a price or the GPUs' power is known.
    pub cost: Option<Cost>,
    /// Each class's own summary, by its name.
    #[serde(skip_serializing_if = "Named::is_empty")]
    pub classes: Named<Summary>,
    /// The figures of each model, if there are several.
    #[serde(skip_serializing_if = "Named::is_empty")]
    pub models: Named<ModelFigures>,
    /// Data for charts, which is not stored.
    #[serde(skip)]
    pub details: Details,
}

impl Summary {
    /// Frees the data for charts, which is most of its memory.
    pub fn drop_details(&mut self) {
        self.details = Default::default();
        self.classes.0.iter_mut().for_each(|(_, class)| class.drop_details());
    }

    /// Splits the mean request's end-to-end time into parts, in milliseconds. It is empty if the
    /// server's metrics do not tell.
    pub fn time_split(&self) -> Vec<(TimePart, f64)> {
        let (Some(server), Some(e2e)) = (&self.server, &self.latency_ms.e2e) else {
            return Vec::new();
        };
        let EngineTime { queue, prefill, decode, e2e: in_server, requests, .. } = server.time_ms;
        // The two means must be of the same requests, which they are not if a server has no
        // metrics or other clients.
        let succeeded = self.requests.succeeded as f64;
        if !(0.8 * succeeded..=1.2 * succeeded + 2.0).contains(&requests) {
            return Vec::new();
        }
        let mut parts = Vec::from_iter(queue.map(|time| (TimePart::Queue, time)));
        match (prefill.zip(decode), in_server) {
            (Some((prefill, decode)), _) => {
                parts.extend([(TimePart::Prefill, prefill), (TimePart::Decode, decode)])
            }
            (None, Some(in_server)) => {
                parts.push((TimePart::RestOfServer, in_server - queue.unwrap_or(0.0)))
            }
            (None, None) => return parts,
        }
        let outside = e2e.mean - parts.iter().map(|part| part.1).sum::<f64>();
        parts.push((
            if prefill.is_some() { TimePart::OutsideEngine } else { TimePart::OutsideServer },
            outside.max(0.0),
        ));
        parts
    }
}

/// A part of a request's end-to-end time. It is displayed, and stored, as a label for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimePart {
    /// Waiting in the engine's queue.
    Queue,
    /// Processing the prompt.
    Prefill,
    /// Generating the output.
    Decode,
    /// All of the server's time but the queue, if it does not report prefill and decode.
    RestOfServer,
    /// What the client measured beyond the engine's queue, prefill and decode.
    OutsideEngine,
    /// What the client measured beyond the server's end-to-end time.
    OutsideServer,
}

impl TimePart {
    /// Whether the server's metrics leave this time out, as they do that of a proxy.
    pub fn is_outside(self) -> bool {
        matches!(self, Self::OutsideEngine | Self::OutsideServer)
    }
}

impl fmt::Display for TimePart {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Queue => "queue",
            Self::Prefill => "prefill",
            Self::Decode => "decode",
            Self::RestOfServer => "the rest of the server",
            Self::OutsideEngine => "outside the engine",
            Self::OutsideServer => "outside the server",
        })
    }
}

impl Serialize for TimePart {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The requests that were sent before the measurement.
#[derive(Clone, Debug, Default, Serialize)]
pub struct WarmupCounts {
    /// All of them, whatever their outcome.
    pub requests: u64,
    /// How many of them failed.
    pub failed: u64,
    /// The error message of the first one that failed.
    pub first_failure: Option<String>,
}

/// The number of measured requests with each outcome.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct RequestCounts {
    /// All that were scheduled: `issued` plus `unsent`.
    pub due: u64,
    /// The sum of `succeeded`, `failed` and `cancelled`.
    pub issued: u64,
    /// Requests that got a complete reply.
    pub succeeded: u64,
    /// Requests that ended in an error, or hung.
    pub failed: u64,
    /// Healthy requests that the end of the run cut off.
    pub cancelled: u64,
    /// Cancelled on purpose, as the plan asked. They are no failures.
    #[serde(skip_serializing_if = "is_zero")]
    pub abandoned: u64,
    /// Requests that had been silent for far longer than any other reply when the run ended.
    pub hung: u64,
    /// Requests that were still waiting for a concurrency slot or a connection when sending
    /// stopped.
    pub unsent: u64,
    /// Requests that exceeded the model's context length. Each ended its conversation.
    pub overflowed: u64,
    /// Successes with fewer tokens than `ignore_eos` should have forced.
    pub short: u64,
    /// Requests that were sent again because a kept-alive connection had gone stale.
    pub resent: u64,
    /// Sessions that issued at least one request.
    #[serde(rename = "plays")]
    pub sessions: u64,
}

/// The healthy requests that were in flight when the run ended.
#[derive(Clone, Debug, Serialize)]
pub struct CutOffFigures {
    /// The TTFT of those that had their first token.
    pub ttft_ms: Option<Distribution>,
    /// How many had been silent for unusually long, though not long enough to count as hung.
    pub long_silent: u64,
}

/// The failures that have the same cause and HTTP status.
#[derive(Clone, Debug, Serialize)]
pub struct FailureGroup {
    /// What went wrong, as the client classified it.
    pub cause: Cause,
    /// `None` if no response header arrived, and for hung requests.
    pub http_status: Option<u16>,
    /// How many requests failed in this way.
    pub count: u64,
    /// The error message of the first, as an example.
    pub first_message: String,
}

/// Rates over the whole measurement, including the ramp-up and the drain.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Throughput {
    /// Seconds from the first send to the last end, or to the deadline if that is later.
    pub window_s: f64,
    /// Counts only successful requests.
    pub requests_per_s: f64,
    /// Counts the prompts of successful requests, with their cached tokens.
    pub input_tokens_per_s: f64,
    /// Counts successful requests, and what had arrived for healthy ones that were cut off.
    pub output_tokens_per_s: f64,
    /// The sum of the input and output rates.
    pub total_tokens_per_s: f64,
    /// The mean number of requests in flight.
    pub concurrency: f64,
}

/// The requests that met all their latency limits.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Goodput {
    /// `within` divided by the throughput's window.
    pub requests_per_s: f64,
    /// `within` divided by `judged`, from 0 to 1.
    pub share: f64,
    /// Successful requests that met every limit.
    pub within: u64,
    /// Every scheduled request except the undecided ones. A session that never began counts as many
    /// requests as the mean session had.
    pub judged: u64,
    /// Healthy requests that were cut off before they had missed a limit.
    pub undecided: u64,
}

/// How well a run kept to its schedule. A request is due when it arrives, even if it must then wait
/// for a concurrency slot.
#[derive(Clone, Debug, Serialize)]
pub struct OpenLoop {
    /// The share of a log's pace that was reached, if its turns fell behind while they waited for replies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_of_pace: Option<f64>,
    /// Requests that arrived per second, while the run was sending.
    pub offered_per_s: Option<f64>,
    /// Requests that were sent per second. It is lower if the load fell behind.
    pub sent_per_s: Option<f64>,
    /// How long each successful request waited for a concurrency slot.
    #[serde(rename = "wait_for_lane_ms")]
    pub wait_for_slot_ms: Option<Distribution>,
    /// TTFT counted from the request's arrival rather than from its send.
    pub ttft_from_due_ms: Option<Distribution>,
    /// End-to-end latency counted from the request's arrival.
    pub e2e_from_due_ms: Option<Distribution>,
}

/// Latencies in milliseconds. Each is `None` if no successful request shows it.
#[derive(Clone, Debug, Serialize)]
pub struct Latencies {
    /// Time to first token: from the send to the first text, reasoning or tool call.
    pub ttft: Option<Distribution>,
    /// The time to the first output that is not reasoning. `None` unless some reply streamed
    /// reasoning.
    pub first_answer: Option<Distribution>,
    /// Time per output token after the first, with one sample for each request.
    pub tpot: Option<Distribution>,
    /// Inter-token latency, with one sample for each gap between two chunks.
    pub itl: Option<Distribution>,
    /// Each request's end-to-end latency divided by its output tokens.
    pub per_output_token: Option<Distribution>,
    /// From the send to the end of the reply.
    pub e2e: Option<Distribution>,
}

/// Token counts. They cover the successful requests, unless a field says otherwise.
#[derive(Clone, Debug, Serialize)]
pub struct TokenCounts {
    /// The input length (ISL), by the server's count or else by the client's.
    pub input: Option<Distribution>,
    /// The output length (OSL), with reasoning.
    pub output: Option<Distribution>,
    /// The sum of the input lengths.
    pub input_total: u64,
    /// The sum of the output lengths.
    pub output_total: u64,
    /// Output that arrived for requests that were then cut off while healthy.
    pub cancelled_output_total: u64,
    /// The client's count of the prompts, without the server's chat template.
    pub sent_total: u64,
    /// Reasoning tokens that `usage` counted, but that were never streamed.
    pub hidden_reasoning_total: u64,
    /// The number of replies that had no `usage`, so that the client counted their output.
    pub counted_by_client: u64,
    /// The mean tokens in a chunk of output. Speculative decoding raises it above 1.
    pub per_chunk: Option<f64>,
}

/// Prefix cache hits of the successful requests.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct CacheRates {
    /// The input tokens that the replies reported as cached. `None` if no reply tells.
    pub cached_tokens: Option<u64>,
    /// Cached tokens divided by input tokens, from 0 to 1.
    pub observed_hit_rate: Option<f64>,
    /// The share that a cache without eviction would hit, for traces, shared prefixes and chats.
    pub theoretical_hit_rate: Option<f64>,
}

/// Measurements of the client, which show whether it distorted the other figures.
#[derive(Clone, Debug, Serialize)]
pub struct ClientAudit {
    /// How late each request was sent, without any wait for a new connection.
    pub send_lag_ms: Option<Distribution>,
    /// Each request's longest wait from the kernel's receipt of bytes to the client's read.
    pub worst_read_lag_ms: Option<Distribution>,
    /// The same wait, averaged over all reads that have a kernel timestamp.
    pub mean_read_lag_ms: Option<f64>,
    /// The time from writing a request's first byte to writing its last. It is part of TTFT.
    pub upload_ms: Option<Distribution>,
    /// The time to open each new connection.
    pub connect_ms: Option<Distribution>,
    /// How long a request waited for a new connection, on average over all requests.
    pub mean_connect_wait_ms: Option<f64>,
    /// The share of reads whose arrival time came from the kernel.
    pub kernel_stamped_share: Option<f64>,
    /// The share of output chunks that arrived in the same read as the chunk before.
    pub shared_read_share: Option<f64>,
    /// Seconds of preparation before the load began.
    pub startup_s: Option<f64>,
    /// The mean number of cores that the client used during the load.
    pub cpu_cores: Option<f64>,
    /// The CPU time of the busiest I/O thread, as a share of the elapsed time.
    pub busiest_io_thread_share: Option<f64>,
    /// The share of the run for which an I/O thread was held up.
    pub paused_share: Option<f64>,
    /// The longest that an I/O thread was held up at a time.
    pub longest_pause_ms: Option<f64>,
    /// The client's largest resident memory, if the system reports it.
    pub peak_memory_bytes: Option<u64>,
}

/// Throughput for each GPU, and the price and energy of tokens. Prices are in the plan's currency.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Cost {
    /// What the whole server costs for an hour.
    pub price_per_hour: Option<f64>,
    /// The number of GPUs that the user gave.
    pub gpus: Option<f64>,
    /// Output throughput divided by `gpus`.
    pub output_tokens_per_s_per_gpu: Option<f64>,
    /// Input and output throughput together, divided by `gpus`.
    pub total_tokens_per_s_per_gpu: Option<f64>,
    /// The whole price, charged to the output tokens alone.
    pub price_per_million_output_tokens: Option<f64>,
    /// The whole price, spread over input and output tokens.
    pub price_per_million_tokens: Option<f64>,
    /// The GPUs' mean power divided by output throughput.
    pub joules_per_output_token: Option<f64>,
    /// The GPUs' mean power divided by input and output throughput together.
    pub joules_per_token: Option<f64>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
