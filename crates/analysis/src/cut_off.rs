//! Tells the requests that the end of a run found hung from those that it cut off while healthy.
//!
//! A record only says that a request was cancelled. Whether its silence was usual shows beside the
//! run's other replies, so these requests wait here until all records are read. There are no more
//! of them than were in flight at once.

use tokendyno_record::Record;

use crate::RequestMetrics;
use crate::slo::Readings;

/// A shorter silence is never a hang.
const MIN_SILENCE_NS: u64 = 1_000_000_000;
/// Nor is one within this multiple of the longest that another reply outlasted.
const SILENCE_FACTOR: f64 = 3.0;
/// Requests that are sent closer together than this may be taken in either order.
const REORDERING_NS: u64 = 250_000_000;

/// A request that was in flight when its run ended.
pub(crate) struct CutOff {
    pub id: String,
    /// When it last showed progress, or else when it was sent.
    pub silent_since_ns: u64,
    pub ended_ns: u64,
    pub output_tokens: u32,
    pub ttft_ns: Option<u64>,
    pub readings: Readings,
    size: Size,
}

/// What a wait for the first output grows with.
#[derive(Clone, Copy, Default)]
struct Size {
    input_tokens: u32,
    max_tokens: u32,
}

/// What the replies of this run show to be usual.
#[derive(Default)]
pub(crate) struct Yardstick {
    longest_gap_ns: Option<u64>,
    longest_first_wait_ns: Option<u64>,
    largest: Size,
    /// Some reply came whole, so its first wait includes its generation.
    saw_whole_reply: bool,
    latest_answered_send_ns: u64,
    last_progress_ns: u64,
}

impl CutOff {
    pub fn new(record: &Record, metrics: &RequestMetrics, readings: Readings) -> Self {
        let Record { request, times, .. } = record;
        let sent_ns = times.sent_ns.unwrap_or(times.ended_ns);
        Self {
            id: request.id.clone(),
            silent_since_ns: sent_ns.saturating_add(metrics.last_token_ns.unwrap_or(0)),
            ended_ns: times.ended_ns,
            output_tokens: metrics.output_tokens.map_or(0, |(tokens, _)| tokens),
            ttft_ns: metrics.ttft_ns,
            readings,
            size: Size { input_tokens: request.input_tokens, max_tokens: request.max_tokens },
        }
    }

    pub fn silence_ns(&self) -> u64 {
        self.ended_ns.saturating_sub(self.silent_since_ns)
    }
}

impl Yardstick {
    /// Takes a request that succeeded, or one that was cut off after some output.
    pub fn add(&mut self, Record { request, times, .. }: &Record, metrics: &RequestMetrics) {
        let Some((sent_ns, first_wait_ns)) = times.sent_ns.zip(metrics.ttft_ns.or(metrics.e2e_ns))
        else {
            return;
        };
        self.longest_gap_ns =
            self.longest_gap_ns.max(metrics.longest_gap_ns.filter(|_| !metrics.is_buffered));
        self.longest_first_wait_ns = self.longest_first_wait_ns.max(Some(first_wait_ns));
        self.largest.input_tokens = self.largest.input_tokens.max(request.input_tokens);
        self.largest.max_tokens = self.largest.max_tokens.max(request.max_tokens);
        self.saw_whole_reply |= metrics.ttft_ns.is_none() || metrics.is_buffered;
        self.latest_answered_send_ns = self.latest_answered_send_ns.max(sent_ns);
        let progress_ns = sent_ns.saturating_add(metrics.last_token_ns.unwrap_or(first_wait_ns));
        self.last_progress_ns = self.last_progress_ns.max(progress_ns);
    }

    pub fn has_hung(&self, request: &CutOff) -> bool {
        let Some(first_wait_ns) = self.longest_first_wait_ns else { return false };
        let limit_ns = |usual_ns: u64, scale: f64| {
            MIN_SILENCE_NS.max((usual_ns as f64 * scale * SILENCE_FACTOR) as u64)
        };
        if request.ttft_ns.is_some() {
            return request.silence_ns()
                > limit_ns(self.longest_gap_ns.unwrap_or(first_wait_ns), 1.0);
        }
        let ratio =
            |size: u32, largest: u32| (f64::from(size) / f64::from(largest.max(1))).max(1.0);
        let mut scale = ratio(request.size.input_tokens, self.largest.input_tokens);
        if self.saw_whole_reply {
            scale = scale.max(ratio(request.size.max_tokens, self.largest.max_tokens));
        }
        // A request that waits its turn behind others that make progress has not hung, however long it waits.
        let limit_ns = limit_ns(first_wait_ns, scale);
        let was_overtaken = self.latest_answered_send_ns > request.silent_since_ns + REORDERING_NS;
        let is_server_silent = request.ended_ns.saturating_sub(self.last_progress_ns) > limit_ns;
        request.silence_ns() > limit_ns && (was_overtaken || is_server_silent)
    }
}
