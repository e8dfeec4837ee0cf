//! Holds the account of requests against limits on latency: goodput, and the SLO.
//!
//! A request that failed, hung or was never sent misses every limit, and so does an unknown figure.
//! One that was cut off counts against each limit that it had already missed, and otherwise not at all.

mod reading;

use serde::Serialize;
use tokendyno_plan::{DEFAULT_ATTAINMENT, Latency, Limit, Plan};
use tokendyno_record::Record;

use self::reading::{Reading, Seen, nanos};
use crate::{RequestMetrics, Samples, share};

/// Shares that differ by less are equal, such as 0.95 and 19 / 20.
const ROUNDING: f64 = 1e-9;

/// Whether the limits that decide the verdict were met.
#[derive(Clone, Debug, Serialize)]
pub struct SloResult {
    pub met: bool,
    /// The share of requests that had to meet all the limits that have no percentile.
    pub attainment: f64,
    /// The share that did. Null if every limit has a percentile.
    pub share: Option<f64>,
    pub limits: Vec<LimitResult>,
}

/// One limit, and how the run stood against it.
#[derive(Clone, Debug, Serialize)]
pub struct LimitResult {
    #[serde(skip)]
    pub limit: Limit,
    pub metric: Latency,
    pub percentile: Option<f64>,
    pub limit_ms: f64,
    pub met: bool,
    /// The share that had to be within the limit: its percentile, or else the attainment.
    pub required_share: f64,
    /// The share that was. Null if no request has this figure.
    pub share: Option<f64>,
    /// The time that the required share stayed within. Null if fewer than that have a time.
    pub figure_ms: Option<f64>,
    /// The limit less the figure, so a miss is negative.
    pub margin_ms: Option<f64>,
    /// The requests that it was judged by.
    pub requests: u64,
    /// Of those, the successes whose figure is unknown.
    pub unknown: u64,
}

pub(crate) struct Attainment {
    /// For goodput: the requests within its limits, of those that were judged.
    pub good: Option<Count>,
    pub slo: Option<SloResult>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub within: u64,
    pub judged: u64,
    /// Cut off before they had missed a limit.
    pub undecided: u64,
}

/// A cut-off request's readings for the SLO, and whether it had missed a limit of goodput.
pub(crate) struct Readings {
    of_slo: Vec<Reading>,
    misses_goodput: bool,
}

#[derive(Default)]
pub(crate) struct Judge {
    is_open_loop: bool,
    attainment: f64,
    goodput: Joint,
    /// Of the SLO's limits that have no percentile.
    plain: Joint,
    limits: Vec<LimitTally>,
}

/// Requests against several limits at once.
#[derive(Default)]
struct Joint {
    limits: Vec<Limit>,
    count: Count,
}

struct LimitTally {
    limit: Limit,
    /// One for each request. A percentile of ITL is over all gaps, so there it is one for each gap.
    times: Samples,
    times_within: u64,
    measured: u64,
    exempt: u64,
    /// Of those, the ones that had several tokens.
    bundled: u64,
    unknown: u64,
}

impl Judge {
    pub fn new(plan: &Plan) -> Self {
        let (decisive, goals) = (plan.decisive_limits(), plan.goals.limits());
        // Half of the requests may be over a limit on p50, so only a latency's highest percentile counts for each.
        let reach = |limit: &Limit| limit.percentile.unwrap_or(100.0);
        let of_each = decisive.iter().filter(|limit| {
            decisive
                .iter()
                .all(|other| other.latency != limit.latency || reach(other) <= reach(limit))
        });
        let plain = decisive.iter().filter(|limit| limit.percentile.is_none());
        Self {
            is_open_loop: plan.is_open_loop(),
            attainment: plan.attainment.unwrap_or(DEFAULT_ATTAINMENT),
            goodput: Joint::new(if goals.is_empty() { of_each.copied().collect() } else { goals }),
            plain: Joint::new(plain.copied().collect()),
            limits: decisive.iter().copied().map(LimitTally::new).collect(),
        }
    }

    fn seen<'a>(&self, record: &'a Record, metrics: &'a RequestMetrics) -> Seen<'a> {
        let left_ns = record.times.sent_ns.unwrap_or(record.times.ended_ns);
        let late_ns = left_ns.saturating_sub(crate::pace::arrival(&record.times));
        Seen { record, metrics, late_ns: if self.is_open_loop { late_ns } else { 0 } }
    }

    pub fn add_success(&mut self, record: &Record, metrics: &RequestMetrics) {
        let seen = self.seen(record, metrics);
        for joint in [&mut self.goodput, &mut self.plain] {
            joint.count.judged += 1;
            joint.count.within +=
                u64::from(!joint.limits.iter().any(|limit| seen.read_success(limit).is_miss()));
        }
        for tally in &mut self.limits {
            let reading = seen.read_success(&tally.limit);
            tally.add(reading);
            tally.bundled += u64::from(reading == Reading::Exempt && metrics.is_one_bundle());
            if tally.pools_gaps() && reading != Reading::Unknown {
                metrics.gaps(record).for_each(|gap| tally.add_time(gap));
            }
        }
    }

    /// The readings count only once [`add_cut_off`](Self::add_cut_off) says that it had not hung.
    pub fn read_cut_off(&mut self, record: &Record, metrics: &RequestMetrics) -> Readings {
        let seen = self.seen(record, metrics);
        for tally in self.limits.iter_mut().filter(|tally| tally.pools_gaps()) {
            let limit = tally.limit;
            if seen.read_cut_off(&limit).is_miss() {
                seen.gaps_so_far(&limit).for_each(|gap| tally.add_time(gap));
            }
        }
        Readings {
            of_slo: self.limits.iter().map(|tally| seen.read_cut_off(&tally.limit)).collect(),
            misses_goodput: self
                .goodput
                .limits
                .iter()
                .any(|limit| seen.read_cut_off(limit).is_miss()),
        }
    }

    pub fn add_cut_off(&mut self, readings: &Readings) {
        let mut misses_plain = false;
        for (tally, &reading) in self.limits.iter_mut().zip(&readings.of_slo) {
            tally.add(reading);
            misses_plain |= reading.is_miss() && tally.limit.percentile.is_none();
        }
        for (joint, has_missed) in
            [(&mut self.goodput, readings.misses_goodput), (&mut self.plain, misses_plain)]
        {
            joint.count.judged += u64::from(has_missed);
            joint.count.undecided += u64::from(!has_missed);
        }
    }

    /// `lost` requests miss every limit. With `is_buffered`, no time between tokens is believed.
    pub fn finish(self, lost: u64, is_buffered: bool) -> Attainment {
        let attainment = self.attainment;
        let limits = Vec::from_iter(
            self.limits.into_iter().map(|tally| tally.finish(lost, attainment, is_buffered)),
        );
        let plain = self.plain.finish(lost, is_buffered);
        let share = plain.map(|count| share(count.within, count.judged).unwrap_or(0.0));
        let met = limits.iter().all(|limit| limit.met)
            && share.is_none_or(|share| reaches(share, attainment));
        Attainment {
            good: self.goodput.finish(lost, is_buffered),
            slo: (!limits.is_empty()).then_some(SloResult { met, attainment, share, limits }),
        }
    }
}

impl Joint {
    fn new(limits: Vec<Limit>) -> Self {
        Self { limits, count: Count::default() }
    }

    fn finish(self, lost: u64, is_buffered: bool) -> Option<Count> {
        let is_unknown = is_buffered && self.limits.iter().any(is_between_tokens);
        (!self.limits.is_empty()).then_some(Count {
            within: if is_unknown { 0 } else { self.count.within },
            judged: self.count.judged.saturating_add(lost),
            ..self.count
        })
    }
}

impl LimitTally {
    fn new(limit: Limit) -> Self {
        Self {
            limit,
            times: Samples::default(),
            times_within: 0,
            measured: 0,
            exempt: 0,
            bundled: 0,
            unknown: 0,
        }
    }

    fn pools_gaps(&self) -> bool {
        self.limit.latency == Latency::Itl && self.limit.percentile.is_some()
    }

    fn add(&mut self, reading: Reading) {
        match reading {
            Reading::Within(time_ns) | Reading::Over(time_ns) => {
                self.measured += 1;
                if !self.pools_gaps() {
                    self.add_time(time_ns);
                }
            }
            // Each request is held against such a limit, and this one is within it.
            Reading::Exempt if self.limit.percentile.is_none() => {
                self.exempt += 1;
                self.add_time(0);
            }
            Reading::Unknown => self.unknown += 1,
            Reading::Exempt | Reading::Undecided => {}
        }
    }

    fn add_time(&mut self, time_ns: u64) {
        self.times.add(time_ns);
        self.times_within += u64::from(time_ns <= nanos(&self.limit));
    }

    fn finish(mut self, lost: u64, attainment: f64, is_buffered: bool) -> LimitResult {
        let limit = self.limit;
        if is_buffered && is_between_tokens(&limit) {
            self =
                Self { unknown: self.unknown + self.measured + self.bundled, ..Self::new(limit) };
        }
        let timed = self.measured + self.exempt;
        let requests = (timed + self.unknown).saturating_add(lost);
        // Requests without a time rank above all others, and weigh as much as the mean request does.
        let weight = self.times.count() as f64 * requests as f64 / timed.max(1) as f64;
        let required_share = limit.percentile.map_or(attainment, |percentile| percentile / 100.0);
        let share = (self.measured + self.unknown + lost > 0)
            .then(|| self.times_within as f64 / weight.max(1.0));
        let figure_ms = self
            .times
            .at_rank(rank(required_share, weight))
            .filter(|_| self.measured > 0)
            .map(|ns| ns / 1e6);
        let limit_ms = nanos(&limit) as f64 / 1e6;
        LimitResult {
            limit,
            metric: limit.latency,
            percentile: limit.percentile,
            limit_ms,
            met: self.measured > 0 && share.is_some_and(|share| reaches(share, required_share)),
            required_share,
            share,
            figure_ms,
            margin_ms: figure_ms.map(|figure| limit_ms - figure),
            requests,
            unknown: self.unknown,
        }
    }
}

fn is_between_tokens(limit: &Limit) -> bool {
    matches!(limit.latency, Latency::Tpot | Latency::Itl)
}

/// Whether `share` is at least `required`, whatever rounding did to them.
pub fn reaches(share: f64, required: f64) -> bool {
    share >= required - ROUNDING
}

/// Counted from 1: how many of `count` it takes to reach `share`.
fn rank(share: f64, count: f64) -> u64 {
    (((share - ROUNDING) * count).ceil() as u64).max(1)
}
