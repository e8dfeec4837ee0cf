use tokendyno_record::{ChunkKind, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenSource {
    Server,
    Client,
}

/// One request's figures. Times are nanoseconds from its send.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequestMetrics {
    /// To the first chunk with text, reasoning or a tool call.
    pub ttft_ns: Option<u64>,
    /// To the first output that is not reasoning.
    pub first_answer_ns: Option<u64>,
    /// Absent with fewer than two chunks.
    pub tpot_ns: Option<u64>,
    pub e2e_ns: Option<u64>,
    pub output_tokens: Option<(u32, TokenSource)>,
    /// Reasoning that usage counts, but that was never streamed.
    pub hidden_reasoning_tokens: u32,
    pub output_chunks: u32,
    pub streamed_reasoning: bool,
    /// Running usage gave the first chunk's size, which is otherwise taken as 1.
    pub first_chunk_is_sized: bool,
}

impl RequestMetrics {
    /// Calls `on_gap` with the time between each two chunks of output.
    pub fn of(record: &Record, mut on_gap: impl FnMut(u64)) -> Self {
        let Record { times, reply, .. } = record;
        let mut metrics = Self {
            e2e_ns: times.sent_ns.map(|sent| times.ended_ns.saturating_sub(sent)),
            output_tokens: (reply.usage.output.map(|tokens| (tokens, TokenSource::Server)))
                .or(reply.counted_tokens.map(|tokens| (tokens, TokenSource::Client))),
            ..Self::default()
        };
        let (mut last_ns, mut opening_tokens) = (None, 0u32);
        for chunk in reply.timeline.chunks() {
            if last_ns.is_none() {
                // Tokens that a parser held back show in the first output, and belong to it.
                opening_tokens = opening_tokens.saturating_add(chunk.tokens.unwrap_or(0));
                metrics.first_chunk_is_sized = chunk.tokens.is_some();
            }
            if !chunk.kind.is_output() {
                continue;
            }
            if let Some(previous) = last_ns.replace(chunk.at_ns) {
                on_gap(chunk.at_ns - previous);
            }
            metrics.output_chunks += 1;
            metrics.ttft_ns.get_or_insert(chunk.at_ns);
            if chunk.kind == ChunkKind::Reasoning {
                metrics.streamed_reasoning = true;
            } else {
                metrics.first_answer_ns.get_or_insert(chunk.at_ns);
            }
        }
        let (Some(first_ns), Some(last_ns), Some((tokens, source))) =
            (metrics.ttft_ns, last_ns, metrics.output_tokens)
        else {
            return metrics;
        };
        if !metrics.streamed_reasoning && source == TokenSource::Server {
            metrics.hidden_reasoning_tokens = reply.usage.reasoning.unwrap_or(0).min(tokens);
        }
        // A running total already includes the hidden reasoning that came before the first chunk.
        let before = opening_tokens.max(metrics.hidden_reasoning_tokens.saturating_add(1));
        let later_tokens = u64::from(tokens.saturating_sub(before));
        metrics.tpot_ns =
            (last_ns - first_ns).checked_div(later_tokens).filter(|_| metrics.output_chunks > 1);
        metrics
    }
}
