use serde::Serialize;
use tokendyno_record::Ending;

use crate::{RequestCounts, WarmupCounts, share};

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub passed: bool,
    /// Why it did not pass.
    pub reasons: Vec<String>,
}

impl Verdict {
    pub(crate) fn of(
        counts: &RequestCounts,
        warmup: &WarmupCounts,
        ending: Option<Ending>,
        max_failure_rate: f64,
    ) -> Self {
        let mut reasons = Vec::new();
        // A cancelled request had no chance to fail, so it must not dilute the rate.
        let failure_rate = share(counts.failed, counts.succeeded + counts.failed).unwrap_or(0.0);
        if counts.succeeded == 0 {
            reasons.push("no request succeeded".into());
        } else if failure_rate > max_failure_rate {
            let (rate, limit) = (failure_rate * 100.0, max_failure_rate * 100.0);
            reasons.push(format!("{rate:.1}% of requests failed, and the limit is {limit:.1}%"));
        }
        let said = warmup.first_failure.as_deref().unwrap_or_default();
        match ending {
            Some(Ending::GaveUp) => {
                reasons.push("the run gave up after a long series of failures".into())
            }
            Some(Ending::TooManyFailures) => {
                reasons.push("the run was cancelled at its threshold of failures".into())
            }
            Some(Ending::WarmupFailed) => {
                reasons = vec![format!("a warm-up request failed: {said}")]
            }
            Some(Ending::WarmupTimedOut) => {
                reasons = vec!["warm-up replies were missing when its grace ran out".into()]
            }
            Some(Ending::Completed | Ending::Interrupted) | None => {}
        }
        Self { passed: reasons.is_empty(), reasons }
    }
}
