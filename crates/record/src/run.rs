use serde::{Deserialize, Serialize};
use tokendyno_plan::Plan;

/// `plan.json`: what was asked for, and what it was applied to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredPlan {
    pub tokendyno_version: String,
    pub plan: Plan,
    pub tokenizer_fingerprint: String,
    /// Of the text that prompts are cut from.
    pub text_fingerprint: String,
    pub dataset: Option<DatasetFacts>,
    /// Unique to the run. Cache-bust markers and session ids derive from it.
    pub salt: String,
    /// The server said that it is `tokendyno sim`.
    pub simulated: bool,
    /// What was noticed before the load and did not stop it.
    pub findings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DatasetFacts {
    pub fingerprint: String,
    pub traces: u64,
    pub requests: u64,
    pub input_tokens: u64,
    /// The most that one request needs: its input and its output.
    pub longest_context: u64,
}

/// `run.json`: how the run went for the client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunFacts {
    /// The wall-clock time, in RFC 3339, of 0 in the records.
    pub started_at: String,
    /// From the start of the process to 0 in the records.
    pub startup_ns: u64,
    pub io_threads: u32,
    /// Absent while the run goes on, and after it was killed.
    pub end: Option<RunEnd>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunEnd {
    pub ending: Ending,
    pub elapsed_ns: u64,
    /// CPU time of the whole process during the load.
    pub cpu_ns: u64,
    /// CPU time of the busiest I/O thread.
    pub io_thread_cpu_ns: Option<u64>,
    pub peak_memory_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Completed,
    Interrupted,
    /// Stopped early, because nothing succeeded any more.
    GaveUp,
}
