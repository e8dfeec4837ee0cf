//! How long a run bears with a server that fails.

use std::time::Duration;

use tokendyno_record::{Cause, Outcome, Record};

const MIN_FAILURES: u32 = 10;
/// Refusals that come at once would otherwise fill the disk before the time is up.
const MAX_QUICK_FAILURES: u32 = 1000;
/// A server that sheds load is alive, and may be what is being measured.
const OVERLOAD_FACTOR: u32 = 10;
const USUAL_REST: Duration = Duration::from_millis(250);
const MAX_REST: Duration = Duration::from_secs(30);

/// The failures since the last success.
#[derive(Default)]
pub(crate) struct Streak {
    since_ns: Option<u64>,
    failures: u32,
    quick_failures: u32,
}

impl Streak {
    /// Returns whether nothing can be expected to succeed any more.
    pub fn add(&mut self, Record { outcome, times, .. }: &Record, patience: Duration) -> bool {
        let Outcome::Failed(failure) = outcome else {
            *self = Self::default();
            return false;
        };
        self.failures += 1;
        self.quick_failures += u32::from(!is_passing(failure.cause));
        let lasted = Duration::from_nanos(
            times.ended_ns.saturating_sub(*self.since_ns.get_or_insert(times.ended_ns)),
        );
        let patience =
            patience * if failure.cause == Cause::Overloaded { OVERLOAD_FACTOR } else { 1 };
        self.quick_failures >= MAX_QUICK_FAILURES
            || (self.failures >= MIN_FAILURES && lasted >= patience)
    }
}

/// As when a server is restarting or full.
fn is_passing(cause: Cause) -> bool {
    matches!(cause, Cause::Connect | Cause::Overloaded | Cause::ClientResources)
}

pub(crate) fn rest_after(Record { outcome, reply, .. }: &Record) -> Duration {
    match outcome {
        Outcome::Failed(failure) if is_passing(failure.cause) => reply
            .retry_after_ms
            .map_or(USUAL_REST, |asked| Duration::from_millis(asked.into()).min(MAX_REST)),
        _ => Duration::ZERO,
    }
}
