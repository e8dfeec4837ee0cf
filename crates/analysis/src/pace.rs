//! Whether the server kept up: latency from when a request was due, and goodput.

use tokendyno_plan::{Goals, Plan, Seconds};
use tokendyno_record::{Record, Times};

use crate::{Goodput, OpenLoop, RequestCounts, RequestMetrics, Samples, share};

#[derive(Default)]
pub(crate) struct PaceTally {
    goals: Goals,
    is_open_loop: bool,
    good: u64,
    arrived: Spread,
    sent: Spread,
    wait: Samples,
    ttft: Samples,
    e2e: Samples,
}

/// How many moments, and the first and the last.
#[derive(Default)]
struct Spread(u64, Option<(u64, u64)>);

impl Spread {
    fn add(&mut self, at: u64) {
        *self = Self(
            self.0 + 1,
            Some(self.1.map_or((at, at), |(first, last)| (first.min(at), last.max(at)))),
        );
    }

    fn per_second(&self) -> Option<f64> {
        self.1.and_then(|(first, last)| share(self.0 - 1, last - first)).map(|per_ns| per_ns * 1e9)
    }
}

fn arrival(times: &Times) -> u64 {
    times.due_ns.saturating_sub(times.queued_ns.unwrap_or(0))
}

impl PaceTally {
    pub fn new(plan: &Plan) -> Self {
        Self { goals: plan.goals, is_open_loop: plan.is_open_loop(), ..Self::default() }
    }

    pub fn add(&mut self, Record { times, .. }: &Record) {
        self.arrived.add(arrival(times));
        times.sent_ns.into_iter().for_each(|sent| self.sent.add(sent));
    }

    pub fn add_success(&mut self, Record { times, .. }: &Record, metrics: &RequestMetrics) {
        let late = times
            .sent_ns
            .filter(|_| self.is_open_loop)
            .map_or(0, |sent| sent.saturating_sub(arrival(times)));
        let [ttft, e2e] =
            [metrics.ttft_ns, metrics.e2e_ns].map(|time| Some(time?.saturating_add(late)));
        if self.is_open_loop {
            self.wait.add(times.queued_ns.unwrap_or(0));
            self.ttft.add_some(ttft);
            self.e2e.add_some(e2e);
        }
        let meets = |goal: Option<Seconds>, time: Option<u64>| {
            goal.is_none_or(|goal| u128::from(time.unwrap_or(0)) <= goal.get().as_nanos())
        };
        let Goals { ttft: first, tpot: each, e2e: whole } = self.goals;
        self.good += u64::from(
            meets(first, ttft.or(e2e)) && meets(each, metrics.tpot_ns) && meets(whole, e2e),
        );
    }

    pub fn goodput(&self, counts: &RequestCounts, window_s: Option<f64>) -> Option<Goodput> {
        let share = share(self.good, counts.succeeded + counts.failed)
            .filter(|_| self.goals != Goals::default())?;
        Some(Goodput { requests_per_s: self.good as f64 / window_s?, share })
    }

    pub fn open_loop(&mut self) -> Option<OpenLoop> {
        self.is_open_loop.then(|| OpenLoop {
            offered_per_s: self.arrived.per_second(),
            sent_per_s: self.sent.per_second(),
            wait_for_lane_ms: self.wait.milliseconds(),
            ttft_from_due_ms: self.ttft.milliseconds(),
            e2e_from_due_ms: self.e2e.milliseconds(),
        })
    }
}
