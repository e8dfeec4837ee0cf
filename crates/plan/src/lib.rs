//! The resolved description of one measurement. It holds no secrets, and is stored with the run.

mod check;
pub mod parse;
mod seconds;
mod secrets;
mod target;
mod workload;

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use seconds::Seconds;
pub use secrets::Secrets;
pub use target::{Api, BaseUrl, HeaderName, Route, SessionHeaders, Target, UsageReports};
pub use workload::{
    CacheBust, NestedTimes, Replay, Role, Selection, StartRange, Synthetic, TraceFormat,
    TraceOrder, TraceSource, Workload,
};

/// A value that a plan cannot hold. The message says what it can.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidValue(String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub target: Target,
    /// A folder, a hub id, or [`BUILTIN_TOKENIZER`].
    pub tokenizer: String,
    pub workload: Workload,
    /// The user's own text for prompts, in place of generated text.
    pub corpus: Option<PathBuf>,
    pub seed: u64,
    pub pacing: Pacing,
    #[serde(default)]
    pub warmup: Warmup,
    pub stop: Stop,
    #[serde(default)]
    pub scraping: Scraping,
    pub client: Client,
    /// The largest share of finished requests that may fail in a run that passes.
    pub max_failure_rate: f64,
}

/// A seed that is small enough for every JSON reader to keep it exact.
pub fn draw_seed() -> u64 {
    rand::random::<u32>().into()
}

/// The name of the tokenizer that needs no files.
pub const BUILTIN_TOKENIZER: &str = "builtin";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Pacing {
    /// Each lane holds one play, and starts the next when it is over.
    ClosedLoop { lanes: NonZeroU32 },
    /// Each request leaves at its recorded time, or once its conversation and a lane are free.
    Timestamps { max_lanes: Option<NonZeroU32> },
}

/// Requests that are recorded but not measured. Those of traces ask for one token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Warmup {
    pub requests_per_lane: Option<NonZeroU32>,
    pub requests: Option<NonZeroU64>,
    pub duration: Option<Seconds>,
    /// The run fails if replies are still missing this long after the last request was sent.
    pub grace: Option<Seconds>,
}

/// The server's Prometheus metrics.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scraping {
    pub enabled: bool,
    /// Besides `/metrics` of each server.
    pub urls: Vec<BaseUrl>,
    pub interval: Seconds,
    /// How long after the last reply the last scrape is made, for counters that lag.
    pub settle: Seconds,
}

impl Default for Scraping {
    fn default() -> Self {
        Self {
            enabled: true,
            urls: Vec::new(),
            interval: Seconds::whole(1),
            settle: Seconds::whole(0),
        }
    }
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
    /// The run is cancelled once a larger share of its requests has failed. Overflows do not count.
    #[serde(default)]
    pub failure_share: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    /// Absent: chosen from the machine's cores.
    pub io_threads: Option<NonZeroU32>,
    /// A request fails after this long without a byte in either direction.
    pub stall_timeout: Seconds,
    /// A request fails after this long in all.
    #[serde(default)]
    pub request_timeout: Option<Seconds>,
    pub save_replies: bool,
    #[serde(default)]
    pub save_requests: bool,
    /// Each chat is also counted through the model's template.
    #[serde(default)]
    pub count_template: bool,
    /// What marks an error as a context overflow, in place of the usual phrases.
    #[serde(default)]
    pub overflow_phrases: Option<Vec<String>>,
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
            stop: Stop {
                duration: None,
                grace: Seconds::whole(30),
                requests: None,
                plays: None,
                failure_share: None,
            },
            warmup: Warmup::default(),
            scraping: Scraping::default(),
            client: Client {
                io_threads: None,
                stall_timeout: Seconds::whole(1800),
                request_timeout: None,
                save_replies: false,
                save_requests: false,
                count_template: false,
                overflow_phrases: None,
            },
            max_failure_rate: 0.05,
        }
    }

    /// How many plays may go on at once, if that is limited.
    pub fn lanes(&self) -> Option<u32> {
        match self.pacing {
            Pacing::ClosedLoop { lanes } => Some(lanes.get()),
            Pacing::Timestamps { max_lanes } => max_lanes.map(u32::from),
        }
    }

    pub fn is_on_schedule(&self) -> bool {
        matches!(self.pacing, Pacing::Timestamps { .. })
    }

    /// The pages to scrape: each server's own, then the others, without repeats.
    pub fn metrics_urls(&self) -> Vec<String> {
        let mut pages = Vec::new();
        for url in self.target.urls().chain(&self.scraping.urls).filter(|_| self.scraping.enabled) {
            let page =
                format!("{url}{}", if url.path().ends_with("/metrics") { "" } else { "/metrics" });
            if !pages.contains(&page) {
                pages.push(page);
            }
        }
        pages
    }
}
