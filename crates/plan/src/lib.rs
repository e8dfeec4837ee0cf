//! The resolved description of one measurement. It holds no secrets, and is stored with the run.

mod seconds;
mod target;
mod workload;

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use seconds::Seconds;
pub use target::{Api, ApiKey, BaseUrl, HeaderName, SessionHeaders, Target, UsageReports};
pub use workload::{CacheBust, Replay, Role, TraceSource, Workload};

/// A value that a plan cannot hold. The message says what it can.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidValue(String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub target: Target,
    /// A folder, or [`BUILTIN_TOKENIZER`].
    pub tokenizer: String,
    pub workload: Workload,
    /// The user's own text for prompts, in place of generated text.
    pub corpus: Option<PathBuf>,
    pub seed: u64,
    pub pacing: Pacing,
    pub stop: Stop,
    pub client: Client,
    /// The largest share of finished requests that may fail in a run that passes.
    pub max_failure_rate: f64,
}

/// The name of the tokenizer that needs no files.
pub const BUILTIN_TOKENIZER: &str = "builtin";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Pacing {
    /// Each lane holds one play, and starts the next when it is over.
    ClosedLoop { lanes: NonZeroU32 },
}

/// Sending stops at the first of these limits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    pub duration: Option<Seconds>,
    /// How long after `duration` replies may still end before they are cancelled.
    pub grace: Seconds,
    pub requests: Option<NonZeroU64>,
    pub plays: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    /// Absent: chosen from the machine's cores.
    pub io_threads: Option<NonZeroU32>,
    /// A request fails after this long without a byte in either direction.
    pub stall_timeout: Seconds,
    pub save_replies: bool,
}

impl Plan {
    /// A plan with every optional setting at its default, and no limit yet.
    pub fn new(target: Target, tokenizer: String, workload: Workload, seed: u64) -> Self {
        Self {
            target,
            tokenizer,
            workload,
            corpus: None,
            seed,
            pacing: Pacing::ClosedLoop { lanes: NonZeroU32::MIN },
            stop: Stop { duration: None, grace: Seconds::whole(30), requests: None, plays: None },
            client: Client {
                io_threads: None,
                stall_timeout: Seconds::whole(1800),
                save_replies: false,
            },
            max_failure_rate: 0.05,
        }
    }

    pub fn lanes(&self) -> u32 {
        let Pacing::ClosedLoop { lanes } = self.pacing;
        lanes.get()
    }
}
