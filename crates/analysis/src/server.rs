//! What the server's own metrics say of the measured window, for vLLM, SGLang and TensorRT-LLM.

use serde::Serialize;
use tokendyno_plan::Plan;
use tokendyno_record::{Error, MetricKind, RunDirectory, SeriesName};

use crate::terms::{NAMES, Term};
use crate::{Details, History, Series, Warning, WarningKind, Window};

/// Counters are summed over endpoints and labels. What no endpoint reports is null.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ServerFigures {
    /// Those that answered.
    pub endpoints: u32,
    /// From 0 to 1: the mean over engines, and the peak of any one.
    pub kv_use: Option<Level>,
    /// Requests: the mean of the sum over engines, and the peak of any one.
    pub running: Option<Level>,
    pub waiting: Option<Level>,
    pub prefix_hit_rate: Option<f64>,
    /// Of what the GPU missed, the share that another tier had.
    pub offload_hit_rate: Option<f64>,
    pub offload_stored_bytes: Option<f64>,
    pub offload_loaded_bytes: Option<f64>,
    pub offload_loaded_tokens: Option<f64>,
    pub preemptions: Option<f64>,
    /// TensorRT-LLM reports this in place of preemptions.
    pub paused: Option<Level>,
    pub speculative_acceptance_rate: Option<f64>,
    pub speculative_acceptance_length: Option<f64>,
    /// The mean of the sum over GPUs, and the peak of any one.
    pub power_w: Option<Level>,
    pub time_ms: EngineTime,
}

/// Means over the requests that ended.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct EngineTime {
    pub queue: Option<f64>,
    pub prefill: Option<f64>,
    pub decode: Option<f64>,
    pub whole: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Level {
    pub mean: f64,
    pub peak: f64,
}

/// The increases of counters, or the means of gauges, over some series.
#[derive(Clone, Copy, Default)]
struct Sum {
    total: f64,
    peak: f64,
    series: u32,
    /// A histogram's count, where `total` is its sum.
    observations: f64,
}

/// The gauges that are charted, and how many times are taken of each.
const CHARTED: [(Term, &str); 4] = [
    (Term::KvUse, "KV use"),
    (Term::Running, "running"),
    (Term::Waiting, "waiting"),
    (Term::Power, "power"),
];
const MOMENTS: usize = 240;

/// Adds an endpoint's series to the sum of those so far.
fn add_trends(history: &History, details: &mut Details) {
    for (term, label) in CHARTED {
        for series in series_of(history, NAMES[term as usize].1) {
            let moments = (1..=MOMENTS)
                .map(|index| [details.end_s * index as f64 / MOMENTS as f64, f64::NAN]);
            for [time, sum] in details.trends.entry(label).or_insert_with(|| moments.collect()) {
                let known = history
                    .times
                    .partition_point(|&own| own <= details.origin_unix_ns + (*time * 1e9) as u64);
                let level = known.checked_sub(1).map_or(f64::NAN, |last| series.at(last));
                *sum = if sum.is_nan() { level } else { *sum + level.max(0.0) };
            }
        }
    }
}

fn series_of<'a>(history: &'a History, names: &[&'a str]) -> impl Iterator<Item = &'a Series> {
    let present = names
        .iter()
        .copied()
        .find(|name| history.series.iter().any(|series| series.name.family() == *name));
    history.series.iter().filter(move |series| Some(series.name.family()) == present)
}

pub(crate) fn derive(
    run: &RunDirectory,
    plan: &Plan,
    window: Window,
    warnings: &mut Vec<Warning>,
    details: &mut Details,
) -> Result<Option<ServerFigures>, Error> {
    let is_wanted = |name: &SeriesName| {
        !name.name.ends_with("_bucket")
            && NAMES.iter().any(|(_, names)| names.contains(&name.family()))
    };
    let (mut sums, mut endpoints, mut troubles) = ([Sum::default(); NAMES.len()], 0, Vec::new());
    for (index, url) in plan.metrics_urls().iter().enumerate() {
        let history = History::read(run, index, is_wanted)?;
        let was_named = plan.scraping.urls.iter().any(|named| url.starts_with(&named.to_string()));
        if let Some(error) =
            history.last_error.as_ref().filter(|_| was_named || !history.times.is_empty())
        {
            let (failed, all) = (history.failures, history.failures + history.times.len() as u64);
            troubles.push(format!("{failed} of {all} scrapes of {url} failed ({error})"));
        }
        troubles
            .extend((history.resets > 0).then(|| format!("the counters of {url} started again")));
        endpoints += u32::from(!history.times.is_empty());
        add_trends(&history, details);
        NAMES.iter().for_each(|(term, names)| sums[*term as usize].add(&history, names, window));
    }
    let engines = f64::from(sums[Term::KvUse as usize].series.max(1));
    details
        .trends
        .get_mut("KV use")
        .into_iter()
        .flatten()
        .for_each(|[_, sum]| *sum *= 100.0 / engines);
    if !troubles.is_empty() {
        warnings.push(Warning {
            kind: WarningKind::ServerMetrics,
            message: format!("The server's own figures have gaps: {}.", troubles.join("; ")),
            remedy: "Check the addresses, and whether a worker restarted.".into(),
        });
    }
    Ok((endpoints > 0).then(|| figures(&sums, endpoints)))
}

impl Sum {
    fn add(&mut self, history: &History, names: &[&str], window: Window) {
        let scrapes = history.within(window);
        for series in series_of(history, names) {
            if series.name.kind == MetricKind::Histogram && series.name.name.ends_with("_count") {
                self.observations += series.increase(scrapes.clone());
            } else if series.name.kind != MetricKind::Gauge {
                (self.total, self.series) =
                    (self.total + series.increase(scrapes.clone()), self.series + 1);
            } else if let levels @ [_, ..] = &series.levels(scrapes.clone()).collect::<Vec<_>>()[..]
            {
                self.total += levels.iter().sum::<f64>() / levels.len() as f64;
                (self.peak, self.series) =
                    (levels.iter().copied().fold(self.peak, f64::max), self.series + 1);
            }
        }
    }
}

fn figures(sums: &[Sum], endpoints: u32) -> ServerFigures {
    let known = |term: Term| Some(sums[term as usize]).filter(|sum| sum.series > 0);
    let total = |term| known(term).map(|sum| sum.total);
    let summed = |term| known(term).map(|sum| Level { mean: sum.total, peak: sum.peak });
    let averaged = |term| {
        known(term).map(|sum| Level { mean: sum.total / f64::from(sum.series), peak: sum.peak })
    };
    let ratio = |part, whole: Option<f64>| Some(total(part)? / whole.filter(|&whole| whole > 0.0)?);
    // SGLang shows these gauges as 0 when it does not speculate.
    let gauge = |term| averaged(term).map(|level| level.mean).filter(|&mean| mean > 0.0);
    let queries = total(Term::Queries).map(|queries| queries + total(Term::Misses).unwrap_or(0.0));
    let time = |term| ratio(term, known(term).map(|sum| sum.observations / 1e3));
    ServerFigures {
        endpoints,
        power_w: summed(Term::Power).filter(|own| own.mean > 0.0),
        time_ms: EngineTime {
            queue: time(Term::QueueTime),
            prefill: time(Term::PrefillTime),
            decode: time(Term::DecodeTime),
            whole: time(Term::WholeTime),
        },
        kv_use: averaged(Term::KvUse),
        running: summed(Term::Running),
        waiting: summed(Term::Waiting),
        prefix_hit_rate: ratio(Term::Hits, queries),
        offload_hit_rate: ratio(Term::OffloadHits, total(Term::OffloadQueries)),
        offload_stored_bytes: total(Term::StoredBytes),
        offload_loaded_bytes: total(Term::LoadedBytes),
        offload_loaded_tokens: total(Term::LoadedTokens),
        preemptions: total(Term::Preemptions),
        paused: summed(Term::Paused),
        speculative_acceptance_rate: ratio(Term::AcceptedTokens, total(Term::DraftTokens))
            .or(gauge(Term::AcceptanceRate)),
        speculative_acceptance_length: ratio(Term::AcceptedTokens, total(Term::Drafts))
            .map(|extra| 1.0 + extra)
            .or(gauge(Term::AcceptanceLength)),
    }
}
