//! Doubts about a measurement, each with its remedy. A warning never fails a run.

use serde::{Deserialize, Serialize};

/// A reason to doubt a run's figures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Warning {
    /// What code should match on, since the words may change.
    pub kind: WarningKind,
    /// What was observed, in whole sentences.
    pub message: String,
    /// What the user can do about it, in whole sentences.
    pub remedy: String,
    /// Nearly every short run has it, so the console and the pages show it as a footnote at most.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_routine: bool,
}

/// What a warning is about. Its name is stored in `summary.json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    /// The run, or one of its ranks, stopped early or is still going.
    Incomplete,
    /// The last line of `records.jsonl` is incomplete.
    TornRecord,
    /// The client was too slow, or ran out of resources.
    ClientBound,
    /// The server and the client disagree on the length of prompts.
    InputMismatch,
    /// Some requests hung.
    Stalled,
    /// Replies ended early in spite of `ignore_eos`.
    ShortOutputs,
    /// Replies exceeded their `max_tokens`.
    LongOutputs,
    /// Streaming was requested, but some replies had no chunks of output.
    NotStreamed,
    /// The prefix cache hit far more than the workload explains.
    UnexpectedHits,
    /// The server counted reasoning tokens that it did not stream.
    HiddenReasoning,
    /// Chunks hold several tokens, and TPOT does not know how many the first one had.
    BundledTokens,
    /// Some replies had no `usage`, so the client tokenized their text.
    CountedByClient,
    /// Traces or prompts were sent again unchanged, and could hit the prefix cache.
    RepeatedTraces,
    /// Requests exceeded the model's context length.
    ContextOverflow,
    /// Scrapes failed, the server's counters were reset, or they count other clients' requests.
    ServerMetrics,
    /// An open loop fell behind its schedule.
    Backlog,
    /// Too few requests succeeded to support a p99.
    FewSamples,
    /// The run was too short to settle, or a figure kept drifting.
    NoSteadyState,
    /// Something between the engine and the client buffers the stream.
    Buffered,
    /// Opening connections noticeably delayed requests.
    SlowConnections,
    /// `records.jsonl` has more or fewer records than the run wrote.
    RecordCount,
    /// Many requests were cut off before they had met or missed the SLOs.
    Undecided,
}
