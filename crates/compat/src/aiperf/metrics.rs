//! aiperf's figures for one request.

use tokendyno_plan::{GoodputLimits, Plan, Seconds};
use tokendyno_record::{ChunkKind, Record};

/// What the formulas need of a request. Times are milliseconds from its send.
pub struct RequestValues<'a> {
    record: &'a Record,
    first: Option<f64>,
    first_answer: Option<f64>,
    /// The last chunk of output, or the end of a reply that has no chunks.
    latency: f64,
    end: f64,
    input: Option<f64>,
    output: Option<f64>,
    pub gaps_ns: Vec<u64>,
    limits: GoodputLimits,
    has_own_counts: bool,
}

pub struct Metric {
    pub name: &'static str,
    pub label: &'static str,
    pub unit: Unit,
    formula: fn(&RequestValues) -> Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Milliseconds,
    Seconds,
    Tokens,
    Requests,
    TokensPerSecond,
    TokensPerSecondPerUser,
    RequestsPerSecond,
    Percent,
    Ratio,
    Count,
    Kilobytes,
    Images,
    ImagesPerSecond,
    MillisecondsPerImage,
}

impl Unit {
    /// As aiperf writes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Milliseconds => "ms",
            Self::Seconds => "sec",
            Self::Tokens => "tokens",
            Self::Requests => "requests",
            Self::TokensPerSecond => "tokens/sec",
            Self::TokensPerSecondPerUser => "tokens/sec/user",
            Self::RequestsPerSecond => "requests/sec",
            Self::Percent => "%",
            Self::Ratio => "ratio",
            Self::Count => "count",
            Self::Kilobytes => "KB",
            Self::Images => "images",
            Self::ImagesPerSecond => "images/sec",
            Self::MillisecondsPerImage => "ms/image",
        }
    }
}

const fn metric(
    name: &'static str,
    label: &'static str,
    unit: Unit,
    formula: fn(&RequestValues) -> Option<f64>,
) -> Metric {
    Metric { name, label, unit, formula }
}

pub const INTER_CHUNK: Metric =
    metric("inter_chunk_latency", "Inter Chunk Latency", Unit::Milliseconds, |_| None);

/// The one metric of a request that failed.
pub const ERROR_INPUT: Metric =
    metric("error_isl", "Error Input Sequence Length", Unit::Tokens, |r| {
        r.input.filter(|_| r.has_own_counts)
    });

#[rustfmt::skip]
pub const METRICS: [Metric; 43] = [
    metric("request_latency", "Request Latency", Unit::Milliseconds, |r| Some(r.latency)),
    metric("time_to_first_token", "Time to First Token", Unit::Milliseconds, |r| r.first),
    metric("time_to_second_token", "Time to Second Token", Unit::Milliseconds, |r| r.gaps_ns.first().copied().map(ms)),
    metric("time_to_first_output_token", "Time to First Output Token", Unit::Milliseconds, |r| r.first_answer),
    metric("decode_duration", "Decode Duration", Unit::Milliseconds, |r| Some(r.latency - r.first?)),
    metric("full_decode_duration", "Full Decode Duration", Unit::Milliseconds, |r| Some(r.end - r.first?)),
    metric("inter_token_latency", "Inter Token Latency", Unit::Milliseconds, |r| r.per_token(r.latency)),
    metric("full_response_inter_token_latency", "Full-Response Inter Token Latency", Unit::Milliseconds, |r| r.per_token(r.end)),
    metric("output_token_throughput_per_user", "Output Token Throughput Per User", Unit::TokensPerSecondPerUser, |r| Some(1e3 / r.per_token(r.latency)?)),
    metric("full_response_output_token_throughput_per_user", "Full-Response Output Token Throughput Per User", Unit::TokensPerSecondPerUser, |r| Some(1e3 / r.per_token(r.end)?)),
    metric("e2e_output_token_throughput", "E2E Output Token Throughput", Unit::TokensPerSecondPerUser, |r| Some(1e3 * r.output? / r.latency)),
    metric("prefill_throughput_per_user", "Prefill Throughput Per User", Unit::TokensPerSecondPerUser, |r| Some(1e3 * r.input? / r.first?)),
    metric("input_sequence_length", "Input Sequence Length", Unit::Tokens, |r| r.input),
    metric("output_sequence_length", "Output Sequence Length", Unit::Tokens, |r| r.output),
    metric("output_token_count", "Output Token Count", Unit::Tokens, |r| Some((r.output? - r.reasoning().unwrap_or(0.0)).max(0.0))),
    metric("reasoning_token_count", "Reasoning Token Count", Unit::Tokens, |r| r.reasoning()),
    metric("osl_mismatch_diff_pct", "OSL Mismatch Diff %", Unit::Percent, |r| Some(100.0 * (r.output? / r.asked()? - 1.0))),
    metric("usage_prompt_tokens", "Usage Prompt Tokens", Unit::Tokens, |r| r.record.reply.usage.input.map(f64::from)),
    metric("usage_completion_tokens", "Usage Completion Tokens", Unit::Tokens, |r| r.record.reply.usage.output.map(f64::from)),
    metric("usage_total_tokens", "Usage Total Tokens", Unit::Tokens, |r| Some(f64::from(r.record.reply.usage.input?) + f64::from(r.record.reply.usage.output?))),
    metric("usage_prompt_cache_read_tokens", "Usage Prompt Cache Read Tokens", Unit::Tokens, |r| r.record.reply.usage.cached.map(f64::from)),
    metric("usage_reasoning_tokens", "Usage Reasoning Tokens", Unit::Tokens, |r| r.reasoning()),
    metric("usage_prompt_tokens_diff_pct", "Usage Prompt Diff %", Unit::Percent, |r| r.usage_differences()[0]),
    metric("usage_completion_tokens_diff_pct", "Usage Completion Diff %", Unit::Percent, |r| r.usage_differences()[1]),
    metric("num_images", "Number of Images", Unit::Images, |r| r.images()),
    metric("image_throughput", "Image Throughput", Unit::ImagesPerSecond, |r| Some(1e3 * r.images()? / r.latency)),
    metric("image_latency", "Image Latency", Unit::MillisecondsPerImage, |r| Some(r.latency / r.images()?)),
    metric("credit_to_start_latency", "Credit-to-Start Latency", Unit::Milliseconds, |r| r.send_lag()),
    metric("effective_latency", "Effective Latency (CO-aware)", Unit::Milliseconds, |r| Some(r.send_lag()? + r.end)),
    metric("http_req_connection_reused", "HTTP Connection Reused", Unit::Ratio, |r| Some(r.record.transport.connect_ns.is_none().into())),
    // Connections have no limit, and names are looked up before the run, so no request waits for either.
    metric("http_req_blocked", "HTTP Blocked", Unit::Milliseconds, |_| Some(0.0)),
    metric("http_req_dns_lookup", "HTTP DNS Lookup", Unit::Milliseconds, |_| Some(0.0)),
    metric("http_req_connecting", "HTTP Connecting", Unit::Milliseconds, |r| Some(r.connecting())),
    metric("http_req_connection_overhead", "HTTP Connection Overhead", Unit::Milliseconds, |r| Some(r.connecting())),
    metric("http_req_sending", "HTTP Sending", Unit::Milliseconds, |r| r.written()),
    metric("http_req_waiting", "HTTP Waiting (TTFB)", Unit::Milliseconds, |r| Some((r.answered()? - r.written()?).max(0.0))),
    metric("http_req_receiving", "HTTP Receiving", Unit::Milliseconds, |r| Some(r.end - r.answered()?)),
    metric("http_req_duration", "HTTP Duration (excl. conn)", Unit::Milliseconds, |r| Some(r.end)),
    metric("http_req_total", "HTTP Total Time", Unit::Milliseconds, |r| Some(r.connecting() + r.end)),
    metric("http_req_data_sent", "HTTP Data Sent", Unit::Kilobytes, |r| Some(f64::from(r.record.transport.sent_bytes) / 1024.0)),
    metric("http_req_data_received", "HTTP Data Received", Unit::Kilobytes, |r| Some(f64::from(r.record.transport.received_bytes) / 1024.0)),
    metric("http_req_chunks_sent", "HTTP Chunks Sent", Unit::Count, |r| Some(r.record.transport.writes.into())),
    metric("http_req_chunks_received", "HTTP Chunks Received", Unit::Count, |r| Some(r.record.transport.reads.into())),
];

pub fn ms(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

/// The tokens of input and of output, by our count or the server's, as the flags chose.
pub fn token_counts(
    Record { request, reply, .. }: &Record,
    plan: &Plan,
) -> (Option<u32>, Option<u32>) {
    match plan.client.count_replies {
        true => (
            request.templated_tokens.or(Some(request.input_tokens)),
            reply.counted_tokens.or(reply.usage.output),
        ),
        false => (reply.usage.input, reply.usage.output),
    }
}

impl Metric {
    /// Absent where it is undefined, as after a division by zero.
    pub fn of(&self, values: &RequestValues) -> Option<f64> {
        (self.formula)(values).filter(|value| value.is_finite())
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.unit, Unit::Tokens | Unit::Ratio | Unit::Count | Unit::Images)
    }
}

impl<'a> RequestValues<'a> {
    pub fn new(record: &'a Record, plan: &Plan) -> Self {
        let Record { reply, times, .. } = record;
        let chunks = || reply.timeline.chunks().filter(|chunk| chunk.kind.is_output());
        let arrivals: Vec<_> = chunks().map(|chunk| chunk.at_ns).collect();
        let end = ms(times.ended_ns.saturating_sub(times.sent_ns.unwrap_or(times.ended_ns)));
        let (input, output) = token_counts(record, plan);
        Self {
            limits: plan.goodput,
            has_own_counts: plan.client.count_replies,
            record,
            first: arrivals.first().copied().map(ms),
            first_answer: chunks()
                .find(|chunk| chunk.kind != ChunkKind::Reasoning)
                .map(|chunk| ms(chunk.at_ns)),
            latency: arrivals.last().copied().map_or(end, ms),
            end,
            input: input.map(f64::from),
            output: output.map(f64::from),
            gaps_ns: arrivals.windows(2).map(|pair| pair[1] - pair[0]).collect(),
        }
    }

    /// Whether the output length is further from the requested one than aiperf allows.
    pub fn has_osl_mismatch(&self) -> Option<bool> {
        Some((self.output? - self.asked()?).abs() > (0.05 * self.asked()?).min(50.0))
    }

    /// Whether the request counts for goodput, or `None` without SLOs. A request that lacks a
    /// metric misses its SLO.
    pub fn is_good(&self) -> Option<bool> {
        let meets = |limit: Option<Seconds>, time: Option<f64>| {
            limit.is_none_or(|limit| time.is_some_and(|time| time <= f64::from(limit) * 1e3))
        };
        let GoodputLimits { ttft, tpot, e2e } = self.limits;
        (self.limits != GoodputLimits::default()).then(|| {
            meets(ttft, self.first)
                && meets(tpot, self.per_token(self.latency))
                && meets(e2e, Some(self.latency))
        })
    }

    /// Whether one of the server's counts is over 10% from ours.
    pub fn has_usage_discrepancy(&self) -> Option<bool> {
        let [input, output] = self.usage_differences();
        Some(input?.max(output?) > 10.0)
    }

    /// How far the server's counts of input and output are from ours, in percent.
    fn usage_differences(&self) -> [Option<f64>; 2] {
        let usage = self.record.reply.usage;
        [(usage.input, self.input), (usage.output, self.output)].map(|(theirs, ours)| {
            let ours = ours.filter(|_| self.has_own_counts)?;
            Some(100.0 * (f64::from(theirs?) - ours).abs() / ours)
        })
    }

    pub fn seconds_per_output_token(&self) -> Option<f64> {
        Some(self.latency / 1e3 / self.output?).filter(|seconds| seconds.is_finite())
    }

    fn per_token(&self, until: f64) -> Option<f64> {
        Some((until - self.first?) / (self.output.filter(|&tokens| tokens > 1.0)? - 1.0))
    }

    fn asked(&self) -> Option<f64> {
        Some(self.record.request.max_tokens.into()).filter(|&cap| cap > 0.0)
    }

    fn images(&self) -> Option<f64> {
        Some(self.record.request.images.into()).filter(|&images| images > 0.0)
    }

    fn reasoning(&self) -> Option<f64> {
        self.record.reply.usage.reasoning.map(f64::from)
    }

    pub fn send_lag(&self) -> Option<f64> {
        Some(ms(self.record.times.sent_ns?.saturating_sub(self.record.times.due_ns)))
    }

    fn connecting(&self) -> f64 {
        self.record.transport.connect_ns.map_or(0.0, ms)
    }

    fn written(&self) -> Option<f64> {
        Some(ms(self.record.times.written_ns?.saturating_sub(self.record.times.sent_ns?)))
    }

    fn answered(&self) -> Option<f64> {
        Some(ms(self.record.times.answered_ns?.saturating_sub(self.record.times.sent_ns?)))
    }
}
