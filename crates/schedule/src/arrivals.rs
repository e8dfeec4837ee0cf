//! What an open loop is given, and what it leaves over.

use std::time::Duration;

use crate::Arrivals;

/// Past this many, the arrivals that were never sent are estimated from the pace of the others.
const MAX_COUNTED: u64 = 5_000_000;

/// The arrivals of an open loop.
pub struct OpenLoop<'a> {
    pub arrivals: Arrivals<'a>,
    /// Counted from the start of the run. Absent: the warm-up is a closed loop.
    pub warmup_arrivals: Option<Arrivals<'a>>,
    /// An arrival waits while this many requests are in flight, since each needs a connection.
    pub max_in_flight: u64,
}

impl<'a> From<Arrivals<'a>> for OpenLoop<'a> {
    fn from(arrivals: Arrivals<'a>) -> Self {
        Self { arrivals, warmup_arrivals: None, max_in_flight: u64::MAX }
    }
}

/// The arrivals that were due when a run stopped sending, and never left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsent {
    /// Each counts as its first request, since the later ones never fell due.
    pub arrivals: u64,
    pub sending_ended: Duration,
}

/// How many of `times`, which are in order, come before `end`.
pub(crate) fn count_before(times: impl Iterator<Item = Duration>, end: Duration) -> u64 {
    let (mut count, mut first) = (0, None);
    for time in times.take_while(|&time| time < end) {
        let first = *first.get_or_insert(time);
        if count >= MAX_COUNTED && time > first {
            return (count as f64 * (end - first).div_duration_f64(time - first)) as u64;
        }
        count += 1;
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_too_long_to_count_is_estimated() {
        let count =
            |seconds| count_before((0..).map(Duration::from_micros), Duration::from_secs(seconds));
        assert_eq!((count(2), count(1_000_000)), (2_000_000, 1_000_000_000_000));
    }
}
