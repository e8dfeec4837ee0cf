use std::iter::repeat_n;

use serde::{Deserialize, Serialize};

/// What one event of a streamed reply carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChunkKind {
    /// Text that is meant for the user.
    Answer,
    /// Text that the server marked as reasoning.
    Reasoning,
    /// A part of a tool call's name or arguments.
    ToolCall,
    /// A choice with no output: only a role, a finish reason, or part of a character.
    Empty,
    /// No choice at all, as in a closing report of usage.
    Bookkeeping,
}

impl ChunkKind {
    /// Whether such a chunk counts for TTFT and ITL.
    pub fn is_output(self) -> bool {
        matches!(self, Self::Answer | Self::Reasoning | Self::ToolCall)
    }
}

/// One event of a streamed reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// When it arrived, in nanoseconds since the request was sent.
    pub at_ns: u64,
    /// What it carried.
    pub kind: ChunkKind,
    /// The tokens that it held, which only running usage tells.
    pub tokens: Option<u32>,
}

/// A reply's chunks, stored by column: one time per socket read, and the rest with runs folded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// From the send to the first read, then from each read to the next.
    gaps_ns: Vec<u64>,
    /// `[read, n]`: that read held `n` chunks. Every other read held one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shared_reads: Vec<(u32, u32)>,
    kinds: Runs<ChunkKind>,
    tokens: Runs<Option<u32>>,
    #[serde(skip)]
    last_ns: u64,
}

impl Timeline {
    /// Whether no chunk has arrived.
    pub fn is_empty(&self) -> bool {
        self.gaps_ns.is_empty()
    }

    /// Adds a chunk. Those of one read have one time; an earlier time counts as the latest.
    #[inline]
    pub fn push(&mut self, chunk: Chunk) {
        if chunk.at_ns > self.last_ns || self.is_empty() {
            self.gaps_ns.push(chunk.at_ns - self.last_ns);
            self.last_ns = chunk.at_ns;
        } else {
            let read = self.gaps_ns.len() as u32 - 1;
            match self.shared_reads.last_mut() {
                Some((last, chunks)) if *last == read => *chunks += 1,
                _ => self.shared_reads.push((read, 2)),
            }
        }
        self.kinds.push(chunk.kind);
        self.tokens.push(chunk.tokens);
    }

    /// The chunks in the order of their arrival.
    pub fn chunks(&self) -> impl Iterator<Item = Chunk> {
        self.stretches().flat_map(|(chunk, count)| repeat_n(chunk, count as usize))
    }

    /// The same, with each stretch of equal chunks in one read as one chunk and a count.
    pub fn stretches(&self) -> impl Iterator<Item = (Chunk, u32)> {
        let mut reads = Column::of(self.reads());
        let mut kinds = Column::of(self.kinds.0.iter().copied());
        let mut sizes = Column::of(self.tokens.0.iter().copied());
        std::iter::from_fn(move || {
            let (read, kind, size) = (reads.current()?, kinds.current()?, sizes.current()?);
            let count = read.1.min(kind.1).min(size.1);
            (read.1, kind.1, size.1) = (read.1 - count, kind.1 - count, size.1 - count);
            Some((Chunk { at_ns: read.0, kind: kind.0, tokens: size.0 }, count))
        })
    }

    /// The time of each read that held output, and how many of its chunks did. A read of many
    /// chunks costs no more than a read of one.
    pub fn output_reads(&self) -> impl Iterator<Item = (u64, u32)> {
        let (mut runs, mut run) = (self.kinds.0.iter(), (ChunkKind::Empty, 0));
        self.reads().filter_map(move |(at_ns, mut chunks)| {
            let mut outputs = 0;
            while chunks > 0 {
                if run.1 == 0 {
                    run = *runs.next()?;
                }
                let taken = chunks.min(run.1);
                (chunks, run.1) = (chunks - taken, run.1 - taken);
                outputs += if run.0.is_output() { taken } else { 0 };
            }
            (outputs > 0).then_some((at_ns, outputs))
        })
    }

    fn reads(&self) -> impl Iterator<Item = (u64, u32)> {
        let (mut shared, mut at_ns) = (self.shared_reads.iter().peekable(), 0u64);
        self.gaps_ns.iter().zip(0..).map(move |(gap, read)| {
            at_ns = at_ns.saturating_add(*gap);
            (at_ns, shared.next_if(|entry| entry.0 == read).map_or(1, |entry| entry.1))
        })
    }
}

impl PartialEq for Timeline {
    fn eq(&self, other: &Self) -> bool {
        self.chunks().eq(other.chunks())
    }
}

/// `[value, repeats]` pairs.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Runs<T>(Vec<(T, u32)>);

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + PartialEq> Runs<T> {
    fn push(&mut self, value: T) {
        match self.0.last_mut() {
            Some((last, repeats)) if *last == value => *repeats += 1,
            _ => self.0.push((value, 1)),
        }
    }
}

/// Reads through `[value, repeats]` pairs.
struct Column<T, I> {
    run: Option<(T, u32)>,
    later: I,
}

impl<T, I: Iterator<Item = (T, u32)>> Column<T, I> {
    fn of(later: I) -> Self {
        Self { run: None, later }
    }

    /// The value that comes next, and how many repeats of it are left.
    #[inline]
    fn current(&mut self) -> Option<&mut (T, u32)> {
        if self.run.as_ref().is_none_or(|run| run.1 == 0) {
            self.run = self.later.find(|run| run.1 > 0);
        }
        self.run.as_mut()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn chunks_come_back_from_json_as_they_went_in(
            steps in prop::collection::vec((0..3u64, 0..3usize, prop::option::of(0..3u32)), 0..60),
        ) {
            let kinds = [ChunkKind::Answer, ChunkKind::Reasoning, ChunkKind::Empty];
            let mut at_ns = 0;
            let chunks: Vec<_> = steps.into_iter().map(|(gap, kind, tokens)| {
                at_ns += gap;
                Chunk { at_ns, kind: kinds[kind], tokens }
            }).collect();
            let mut timeline = Timeline::default();
            chunks.iter().for_each(|&chunk| timeline.push(chunk));
            let stored = serde_json::to_string(&timeline).unwrap();
            let loaded: Timeline = serde_json::from_str(&stored).unwrap();
            let outputs = chunks.iter().filter(|chunk| chunk.kind.is_output());
            let by_read = loaded.output_reads().flat_map(|(at_ns, n)| repeat_n(at_ns, n as usize));
            prop_assert!(by_read.eq(outputs.map(|chunk| chunk.at_ns)));
            prop_assert_eq!(loaded.chunks().collect::<Vec<_>>(), chunks);
        }
    }
}
