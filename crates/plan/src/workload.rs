use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Seconds;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Workload {
    /// Single prompts of one length, each unlike every other.
    Synthetic {
        input_tokens: NonZeroU32,
        output_tokens: NonZeroU32,
    },
    Traces {
        source: TraceSource,
        replay: Replay,
    },
}

impl Workload {
    pub fn replay(&self) -> Option<&Replay> {
        match self {
            Self::Synthetic { .. } => None,
            Self::Traces { replay, .. } => Some(replay),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum TraceSource {
    /// A Weka trace, a folder of them, or JSON Lines.
    Weka { path: PathBuf },
    /// Made from the seed. `scale` multiplies the lengths and times of real traces.
    Generated { traces: NonZeroU32, scale: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    pub cache_bust: CacheBust,
    /// Lets several lanes play one trace at once with no marker to tell them apart.
    pub allow_wrap: bool,
    /// Waits a request's recorded `think_time`, not the gap since the previous reply.
    pub think_time_only: bool,
    /// The longest wait between two turns of a stream.
    pub delay_cap: Option<Seconds>,
    /// The longest that one play may have nothing in flight.
    pub trace_idle_cap: Option<Seconds>,
    /// The longest that the whole run may have nothing in flight.
    pub system_idle_cap: Option<Seconds>,
}

impl Default for Replay {
    fn default() -> Self {
        Self {
            cache_bust: CacheBust::None,
            allow_wrap: false,
            think_time_only: false,
            delay_cap: None,
            trace_idle_cap: None,
            system_idle_cap: Some(Seconds::whole(10)),
        }
    }
}

/// Where each play's own marker goes, so that it cannot hit cache left by another play.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheBust {
    None,
    FirstTurnPrefix,
    FirstTurnSuffix,
    SystemPrefix,
    SystemSuffix,
}

impl CacheBust {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::FirstTurnPrefix => "first_turn_prefix",
            Self::FirstTurnSuffix => "first_turn_suffix",
            Self::SystemPrefix => "system_prefix",
            Self::SystemSuffix => "system_suffix",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
        }
    }
}
