//! The figures of a single request.

use std::iter::repeat_n;

use tokendyno_record::{Chunk, ChunkKind, Record, Times};

/// No engine generates one reply's tokens this fast, so chunks this close together were buffered.
pub(crate) const BURST_GAP_NS: u64 = 250_000;
/// Smaller bursts happen whenever the server or the client is a little late.
const MIN_BURST_CHUNKS: u32 = 4;
/// Buffering that delays a reply by less than this does not matter.
pub(crate) const MIN_HELD_NS: u64 = 10_000_000;
/// Speculative decoding can put this many tokens into one chunk.
const MAX_SMALL_CHUNK_TOKENS: u32 = 8;

/// Who counted a reply's output tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenSource {
    /// The count is from the reply's `usage`.
    Server,
    /// The client tokenized the reply's text, so the count may be slightly off.
    Client,
}

/// One request's figures. Times are in nanoseconds, and count from its send.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequestMetrics {
    /// The time to the first chunk with text, reasoning or a tool call.
    pub ttft_ns: Option<u64>,
    /// The time to the first output that is not reasoning.
    pub first_answer_ns: Option<u64>,
    /// The mean time per output token after the first. `None` if the reply was buffered, or all its
    /// output arrived at once.
    pub tpot_ns: Option<u64>,
    /// The time until the request ended, whatever its outcome. `None` if it was never sent.
    pub e2e_ns: Option<u64>,
    /// The output length, with reasoning, and who counted it.
    pub output_tokens: Option<(u32, TokenSource)>,
    /// Reasoning tokens that `usage` counts, but that were never streamed.
    pub hidden_reasoning_tokens: u32,
    /// The number of chunks with text, reasoning or a tool call.
    pub output_chunks: u32,
    /// At least one chunk held reasoning.
    pub streamed_reasoning: bool,
    /// The server reported the first chunk's token count. Otherwise TPOT assumes that it is 1.
    pub first_chunk_is_sized: bool,
    /// The longest time between two chunks of output.
    pub longest_gap_ns: Option<u64>,
    /// The time to the last chunk that had output or raised the token count. `None` if there was no
    /// output.
    pub last_token_ns: Option<u64>,
    /// The stream arrived in one piece, so it tells nothing of when its tokens were made.
    pub is_buffered: bool,
}

/// Where a reply stood when some of its output had arrived.
#[derive(Clone, Copy, Default)]
struct Progress {
    at_ns: u64,
    chunks: u32,
    /// Known only from running usage.
    tokens: Option<u32>,
}

impl RequestMetrics {
    /// Computes the figures, and calls `on_gap` with each of the [`gaps`](Self::gaps).
    pub fn of(record: &Record, on_gap: impl FnMut(u64)) -> Self {
        let metrics = Self::without_gaps(record);
        metrics.gaps(record).for_each(on_gap);
        metrics
    }

    /// The nanoseconds between consecutive chunks of output, or none if the reply was buffered.
    /// `record` must be the one that these figures came from.
    pub fn gaps(&self, record: &Record) -> impl Iterator<Item = u64> {
        self.gap_runs(record).flat_map(|(gap_ns, count)| repeat_n(gap_ns, count as usize))
    }

    /// The same gaps, each with how often it comes in a row. The chunks of one read are 0 apart.
    pub(crate) fn gap_runs(&self, record: &Record) -> impl Iterator<Item = (u64, u32)> {
        let count = if self.is_buffered { 0 } else { self.output_chunks as usize };
        let mut previous = None;
        let runs = record.reply.timeline.output_reads().take(count).flat_map(move |(at_ns, n)| {
            [previous.replace(at_ns).map_or((0, 0), |before| (at_ns - before, 1)), (0, n - 1)]
        });
        runs.filter(|&(_, count)| count > 0)
    }

    /// The output tokens without the hidden reasoning.
    pub fn streamed_tokens(&self) -> Option<u32> {
        self.output_tokens.map(|(tokens, _)| tokens - self.hidden_reasoning_tokens)
    }

    /// Whether the reply is one chunk of 2 to 8 tokens, as a one-word answer or a single step of
    /// speculative decoding is.
    pub fn is_one_small_chunk(&self) -> bool {
        self.output_chunks == 1
            && self
                .streamed_tokens()
                .is_some_and(|tokens| (2..=MAX_SMALL_CHUNK_TOKENS).contains(&tokens))
    }

    /// The same as [`of`](Self::of), for a caller that needs no gaps.
    pub fn without_gaps(record: &Record) -> Self {
        let Record { times, reply, .. } = record;
        let mut metrics = Self {
            e2e_ns: times.sent_ns.map(|sent| times.ended_ns.saturating_sub(sent)),
            output_tokens: (reply.usage.output.map(|tokens| (tokens, TokenSource::Server)))
                .or(reply.counted_tokens.map(|tokens| (tokens, TokenSource::Client))),
            ..Self::default()
        };
        // The reply's progress at its first output, at the end of its opening burst, and at its
        // last output.
        let ([mut first, mut burst, mut last], mut tokens_so_far) =
            ([Progress::default(); 3], 0u32);
        let mut add = |chunk: Chunk, count: u32| {
            // Tokens that a parser held back show in the next output, and belong to it.
            tokens_so_far =
                tokens_so_far.saturating_add(chunk.tokens.unwrap_or(0).saturating_mul(count));
            if chunk.kind.is_output() {
                let gap = (last.chunks > 0).then(|| chunk.at_ns - last.at_ns);
                let is_in_burst = burst.chunks == last.chunks && gap < Some(BURST_GAP_NS);
                let tokens = chunk.tokens.map(|_| tokens_so_far);
                last = Progress {
                    at_ns: chunk.at_ns,
                    chunks: last.chunks.saturating_add(count),
                    tokens,
                };
                if is_in_burst {
                    burst = last;
                    first = if gap.is_none() { last } else { first };
                }
                metrics.add_output(chunk.kind, last, gap);
            }
            if last.chunks > 0 && (chunk.kind.is_output() || chunk.tokens > Some(0)) {
                metrics.last_token_ns = Some(chunk.at_ns);
            }
        };
        for (chunk, count) in reply.timeline.stretches() {
            // Only the first of a stretch has a gap before it.
            add(chunk, 1);
            if count > 1 {
                add(chunk, count - 1);
            }
        }
        metrics.add_pace([first, burst, last], reply.usage.reasoning);
        metrics
    }

    #[inline]
    fn add_output(&mut self, kind: ChunkKind, now: Progress, gap: Option<u64>) {
        if self.ttft_ns.is_none() {
            (self.ttft_ns, self.first_chunk_is_sized) = (Some(now.at_ns), now.tokens.is_some());
        }
        (self.output_chunks, self.longest_gap_ns) = (now.chunks, self.longest_gap_ns.max(gap));
        if kind == ChunkKind::Reasoning {
            self.streamed_reasoning = true;
        } else {
            self.first_answer_ns.get_or_insert(now.at_ns);
        }
    }

    fn add_pace(&mut self, [first, burst, last]: [Progress; 3], reasoning: Option<u32>) {
        let Some(first_ns) = self.ttft_ns else { return };
        if let (false, Some((tokens, TokenSource::Server))) =
            (self.streamed_reasoning, self.output_tokens)
        {
            self.hidden_reasoning_tokens = reasoning.unwrap_or(0).min(tokens);
        }
        let (span_ns, streamed) =
            (last.at_ns - first_ns, self.streamed_tokens().unwrap_or(last.chunks));
        self.is_buffered = (last.chunks > 2 || streamed > MAX_SMALL_CHUNK_TOKENS)
            && first_ns >= MIN_HELD_NS.max(span_ns.saturating_mul(10))
            && span_ns < BURST_GAP_NS * u64::from(streamed.max(last.chunks));
        let Some((total, _)) = self.output_tokens.filter(|_| !self.is_buffered) else { return };
        // A stream that is that fast throughout has no opening burst to leave out.
        let was_held =
            (MIN_BURST_CHUNKS..last.chunks).contains(&burst.chunks) && first_ns >= MIN_HELD_NS;
        let opening = if was_held { burst } else { first };
        // A running total already includes the hidden reasoning that came before the first chunk.
        let before = opening
            .tokens
            .unwrap_or(0)
            .max(self.hidden_reasoning_tokens.saturating_add(opening.chunks));
        // The time and the count must cover the same tokens, so those after the last output are left out.
        let later_tokens = last.tokens.unwrap_or(total).saturating_sub(before);
        self.tpot_ns =
            (last.at_ns - opening.at_ns).checked_div(later_tokens.into()).filter(|_| span_ns > 0);
    }
}

/// When a request was scheduled, before any wait for a concurrency slot.
pub(crate) fn arrival_ns(times: &Times) -> u64 {
    times.due_ns.saturating_sub(times.queued_ns.unwrap_or(0))
}

/// How late the client sent a request. It leaves out the wait for a new connection, which the
/// network and the server cause.
pub(crate) fn send_lag_ns(Record { times, transport, .. }: &Record) -> Option<u64> {
    let ready_ns = times.due_ns.saturating_add(transport.connect_wait_ns.unwrap_or(0));
    Some(times.sent_ns?.saturating_sub(ready_ns))
}
