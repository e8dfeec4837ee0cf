//! Data for charts, in memory that does not grow with the run.

use std::collections::{BTreeMap, HashSet};

use tokendyno_record::{Outcome, Phase, Record};

use crate::request::send_lag_ns;
use crate::{Curve, RequestMetrics, Step, TimeSeries};

const MAX_POINTS: usize = 1 << 18;
const SHOWN_POINTS: usize = 2000;
const MAX_BARS: usize = 2000;
const MAX_SESSIONS: usize = 16;
const BUCKETS: usize = 300;

/// What charts and exports need beyond `summary.json`. It is never stored.
#[derive(Clone, Debug, Default)]
pub struct Details {
    /// For each latency by name, pairs of a quantile and its milliseconds.
    pub tails: Vec<(&'static str, Curve)>,
    /// Quantities over time by name, such as `output` or `in flight`. The x values are seconds from
    /// time 0 of the records.
    pub trends: BTreeMap<&'static str, Curve>,
    /// An even sample of at most 2,000 successful requests.
    pub points: Vec<RequestPoint>,
    /// The requests of the first few sessions.
    pub bars: Vec<RequestBar>,
    /// The ids of the requests that hung. Their records say only that they were cancelled.
    pub hung: HashSet<String>,
    /// When each of those fell silent and when the run ended, in seconds from time 0 of the records.
    pub hung_spans: Vec<[f64; 2]>,
    /// When the warm-up ended, in seconds from time 0 of the records.
    pub measuring_s: f64,
    /// When the last request ended, on the same clock.
    pub end_s: f64,
    /// The Unix time of time 0 of the records.
    pub origin_unix_ns: u64,
    /// How many successes arrived in one piece.
    pub(crate) buffered: u64,
}

/// One successful request, for scatter plots.
#[derive(Clone, Copy, Debug)]
pub struct RequestPoint {
    /// Seconds from time 0 of the records.
    pub sent_s: f64,
    /// `None` if the reply streamed no output.
    pub ttft_ms: Option<f32>,
    /// `None` if the reply does not show a time between tokens.
    pub tpot_ms: Option<f32>,
    /// From the send to the end of the reply.
    pub e2e_ms: f32,
    /// The server's count, or the client's if the server gave none.
    pub input_tokens: u32,
    /// The share of the prompt that hit the server's cache, from 0 to 1, if the reply tells.
    pub cached_share: Option<f32>,
    /// How late the client sent it.
    pub send_lag_ms: f32,
    /// The longest that bytes of its reply waited for the client to read them.
    pub read_lag_ms: f32,
    /// Decides whether it stays when the sample is thinned.
    sample_key: u64,
}

/// One request, for the timeline of sessions.
#[derive(Clone, Copy, Debug)]
pub struct RequestBar {
    /// Its session's number within the run.
    pub session: u64,
    /// 0 for the main conversation, and higher for subagents.
    pub branch: u32,
    /// Its position within the branch, from 0.
    pub turn: u32,
    /// When it was sent and when it ended, from time 0 of the records.
    pub seconds: [f64; 2],
    /// It failed or hung.
    pub has_failed: bool,
}

#[derive(Default)]
pub(crate) struct DetailsBuilder {
    pub points: Vec<RequestPoint>,
    seen: u64,
    /// How many times the sample was halved.
    halvings: u32,
    pub hung: HashSet<String>,
    pub hung_spans: Vec<[f64; 2]>,
    /// With the id of each one's request.
    bars: Vec<(String, RequestBar)>,
    sessions: Vec<u64>,
    warmup: TimeSeries,
    /// For each second: cached and input tokens, then what could have hit and its whole.
    hits: BTreeMap<u64, [u64; 4]>,
}

impl DetailsBuilder {
    pub fn add(&mut self, record @ Record { request, times, outcome, .. }: &Record) {
        if request.phase == Phase::Warmup {
            return self.warmup.add(record, &RequestMetrics::without_gaps(record));
        }
        if self.sessions.len() < MAX_SESSIONS && !self.sessions.contains(&request.session) {
            self.sessions.push(request.session);
        }
        if let Some(sent) = times
            .sent_ns
            .filter(|_| self.bars.len() < MAX_BARS && self.sessions.contains(&request.session))
        {
            let seconds = [sent, times.ended_ns].map(|time| time as f64 / 1e9);
            let bar = RequestBar {
                session: request.session,
                branch: request.branch,
                turn: request.turn,
                seconds,
                has_failed: matches!(outcome, Outcome::Failed(_)),
            };
            self.bars.push((request.id.clone(), bar));
        }
    }

    pub fn add_success(
        &mut self,
        record @ Record { request, times, reply, transport, .. }: &Record,
        metrics: &RequestMetrics,
        [reusable, whole]: [u32; 2],
    ) {
        let (sent, usage, ms) = (times.start_ns(), reply.usage, |ns: u64| (ns as f64 / 1e6) as f32);
        let counts = [usage.cached.unwrap_or(0), usage.input.unwrap_or(0), reusable, whole];
        self.hits
            .entry(times.ended_ns / 1_000_000_000)
            .or_default()
            .iter_mut()
            .zip(counts)
            .for_each(|(sum, count)| *sum += u64::from(count));

        // Multiples of the golden ratio spread evenly, and follow no period of the load.
        self.seen += 1;
        let sample_key = self.seen.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        if sample_key.leading_zeros() >= self.halvings {
            self.points.push(RequestPoint {
                sent_s: sent as f64 / 1e9,
                ttft_ms: metrics.ttft_ns.map(ms),
                tpot_ms: metrics.tpot_ns.map(ms),
                e2e_ms: ms(metrics.e2e_ns.unwrap_or(0)),
                input_tokens: usage.input.unwrap_or(request.input_tokens),
                cached_share: usage
                    .input
                    .zip(usage.cached)
                    .map(|(input, cached)| cached as f32 / input.max(1) as f32),
                send_lag_ms: ms(send_lag_ns(record).unwrap_or(0)),
                read_lag_ms: ms(transport.read_lag.max_ns),
                sample_key,
            });
        }
        if self.points.len() == MAX_POINTS {
            self.halvings += 1;
            self.points.retain(|point| point.sample_key.leading_zeros() >= self.halvings);
        }
    }

    pub fn finish(mut self, measured: &TimeSeries) -> Details {
        self.points.sort_unstable_by_key(|point| point.sample_key);
        self.points.truncate(SHOWN_POINTS);
        self.points.shrink_to_fit();
        let with_hang = |(id, bar): (String, RequestBar)| RequestBar {
            has_failed: bar.has_failed || self.hung.contains(&id),
            ..bar
        };
        let bars = self.bars.into_iter().map(with_hang).collect();
        let mut details = Details {
            points: self.points,
            bars,
            hung: self.hung,
            hung_spans: self.hung_spans,
            ..Details::default()
        };
        add_trends(&self.warmup, measured, &mut details);
        let (mut sums, every) = ([0; 4], self.hits.len().div_ceil(BUCKETS));
        for (index, (second, counts)) in self.hits.iter().enumerate() {
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
            for (name, part, whole) in
                [("observed hits", sums[0], sums[1]), ("theoretical hits", sums[2], sums[3])]
            {
                let rate = crate::share(part, whole)
                    .filter(|_| (self.hits.len() - 1 - index).is_multiple_of(every));
                details.trends.entry(name).or_default().extend(
                    rate.map(|rate| [(*second as f64 + 1.0).min(details.end_s), 100.0 * rate]),
                );
            }
        }
        details
    }
}

fn add_trends(warmup: &TimeSeries, measured: &TimeSeries, details: &mut Details) {
    let end_ns = [warmup, measured]
        .map(|series| series.steps.len() as u64 * series.step_ns)
        .into_iter()
        .max()
        .unwrap_or(0);
    let step_ns = warmup.step_ns.max(measured.step_ns);
    let bucket_ns = step_ns
        * (end_ns / step_ns)
            .div_ceil(BUCKETS as u64)
            .max(if end_ns > 10_000_000_000 { 500_000_000 / step_ns } else { 1 })
            .max(1);
    let (mut total, mut busy_before) = (Step::default(), 0.0);
    for start in (0..end_ns).step_by(bucket_ns as usize) {
        let end = end_ns.min(start + bucket_ns);
        let within = |series: &TimeSeries| {
            Step::sum(
                &series.steps[((start / series.step_ns) as usize).min(series.steps.len())
                    ..(end.div_ceil(series.step_ns) as usize).min(series.steps.len())],
            )
        };
        let (bucket, seconds) =
            (Step::sum(&[within(warmup), within(measured)]), (end - start) as f64 / 1e9);
        total = Step::sum(&[total, bucket]);
        let busy =
            total.ends_minus_sends_s + (total.sent as f64 - total.ended as f64) * end as f64 / 1e9;
        let amounts = [
            ("output", bucket.output_tokens),
            ("input", bucket.input_tokens),
            ("succeeded", bucket.succeeded as f64),
            ("failed", bucket.failed as f64),
            ("hung", bucket.hung as f64),
            ("in flight", busy - busy_before),
        ];
        amounts.into_iter().for_each(|(name, amount)| {
            details
                .trends
                .entry(name)
                .or_default()
                .push([(start + end) as f64 / 2e9, amount.max(0.0) / seconds])
        });
        busy_before = busy;
    }
    details.end_s = end_ns as f64 / 1e9;
}
