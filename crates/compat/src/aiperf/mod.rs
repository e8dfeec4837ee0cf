//! Stands in for `aiperf profile`. docs/aiperf.md lists every difference.

mod aggregate;
mod artifacts;
mod command_line;
mod config;
mod environment;
mod errors;
mod export;
mod figures;
mod flags;
mod in_flight;
mod metrics;
mod modalities;
mod phases;
mod records;
mod refusals;
mod resolve;
mod server;
mod shaping;
mod slices;
mod summary;

pub use artifacts::Artifacts;
pub use environment::Environment;
pub use flags::Flags;
pub use resolve::{Profile, Verbosity};
use tokendyno_analysis::{InvalidReason, Summary};
use tokendyno_record::Ending;

/// What the files give as `aiperf_version`.
const VERSION: &str = concat!("tokendyno-", env!("CARGO_PKG_VERSION"));
const PERCENTILES: [u8; 9] = [1, 5, 10, 25, 50, 75, 90, 95, 99];

/// Whether aiperf would exit 0. Unlike in aiperf, a run in which nothing succeeded never passes.
pub fn has_passed(summary: &Summary) -> bool {
    let mut reasons = summary.validity.iter().flat_map(|validity| &validity.reasons);
    matches!(summary.ending, Some(Ending::Completed | Ending::Interrupted))
        && summary.requests.succeeded > 0
        && !reasons.any(|reason| *reason == InvalidReason::InsufficientProfileMetricCoverage)
}
