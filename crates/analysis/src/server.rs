//! Computes figures for the measured window from the server's Prometheus metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Serialize;
use tokendyno_plan::Plan;
use tokendyno_record::{Error, MetricKind, RunDirectory};

use crate::engine_load::EngineLoad;
use crate::engines::{engines_of, is_known};
use crate::gauge::{Gauge, GaugeSample};
use crate::metric_names::{Quantity, SOURCES};
use crate::{Details, GaugeStats, ScrapeHistory, Series, Warning, WarningKind, Window};

/// What the server reported, for all its engines together. A figure that no endpoint has is `None`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ServerFigures {
    /// The number of metrics endpoints that answered.
    pub endpoints: u32,
    /// The share of the KV cache in use, from 0 to 1, averaged over engines.
    pub kv_use: Option<GaugeStats>,
    /// Requests in the engines' batches.
    pub running: Option<GaugeStats>,
    /// Requests in the engines' queues.
    pub waiting: Option<GaugeStats>,
    /// The hit rate of the prefix cache on the GPU, from 0 to 1.
    pub prefix_hit_rate: Option<f64>,
    /// Of the misses on the GPU, the share that hit another tier, such as CPU memory.
    pub offload_hit_rate: Option<f64>,
    /// The share of images that the server had cached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_hit_rate: Option<f64>,
    /// KV cache that was copied from the GPU to another tier.
    pub offload_stored_bytes: Option<f64>,
    /// KV cache that was copied back to the GPU.
    pub offload_loaded_bytes: Option<f64>,
    /// The tokens whose KV cache was copied back to the GPU.
    pub offload_loaded_tokens: Option<f64>,
    /// How many times an engine evicted a running request.
    pub preemptions: Option<f64>,
    /// Paused requests, which TensorRT-LLM reports in place of preemptions.
    pub paused: Option<GaugeStats>,
    /// The share of draft tokens that were accepted, from 0 to 1.
    pub speculative_acceptance_rate: Option<f64>,
    /// The mean tokens per speculative step: the accepted draft tokens, plus one.
    pub speculative_acceptance_length: Option<f64>,
    /// The power of all GPUs together, in watts.
    pub power_w: Option<GaugeStats>,
    /// Where the mean request's time went.
    pub time_ms: EngineTime,
}

impl ServerFigures {
    /// A warning if they are of far more requests than the run has `issued`.
    pub(crate) fn other_clients(&self, issued: u64) -> Option<Warning> {
        let counted = self.time_ms.requests;
        // The margin is for the probes of --check-replies.
        (counted > 1.5 * issued as f64 + 50.0).then(|| Warning {
            is_routine: false,
            kind: WarningKind::ServerMetrics,
            message: format!("The server's metrics count {counted:.0} requests, and this run sent {issued}."),
            remedy: "Stop the server's other clients, unless each request passes two servers, as with separate prefill.".into(),
        })
    }
}

/// Mean times in milliseconds, as the server measured them for the requests that ended.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct EngineTime {
    /// Waiting to be scheduled.
    pub queue: Option<f64>,
    /// Processing the prompt.
    pub prefill: Option<f64>,
    /// Generating the output.
    pub decode: Option<f64>,
    /// From the request's arrival at the server to its end.
    #[serde(rename = "whole")]
    pub e2e: Option<f64>,
    /// How many requests these are the means of.
    #[serde(skip)]
    pub(crate) requests: f64,
}

/// The increase of a counter, or of a histogram's sum and count.
#[derive(Clone, Copy, Default)]
struct Increase {
    total: f64,
    observations: f64,
}

/// The counters and gauges of one endpoint, or of all endpoints together.
#[derive(Default)]
struct Totals {
    counters: BTreeMap<Quantity, Increase>,
    gauges: BTreeMap<Quantity, Gauge>,
}

/// The gauges that are charted, each at `MOMENTS` evenly spaced times.
const CHARTED: [(Quantity, &str); 4] = [
    (Quantity::KvUse, "KV use"),
    (Quantity::Running, "running"),
    (Quantity::Waiting, "waiting"),
    (Quantity::Power, "power"),
];
const MOMENTS: usize = 240;

pub(crate) fn read_figures(
    run: &RunDirectory,
    plan: &Plan,
    window: Window,
    warnings: &mut Vec<Warning>,
    details: &mut Details,
) -> Result<(Option<ServerFigures>, Vec<EngineLoad>), Error> {
    let mut engines = Vec::new();
    let same_round_ns = plan.scraping.interval.get().as_nanos() as u64 / 2;
    let (mut totals, mut endpoints, mut gaps) = (Totals::default(), 0, Vec::new());
    for (index, url) in plan.metrics_urls().iter().enumerate() {
        let history = ScrapeHistory::read(run, index, is_known)?;
        let was_named = plan.scraping.urls.iter().any(|named| url.starts_with(&named.to_string()));
        if let Some(error) =
            history.last_error.as_ref().filter(|_| was_named || !history.times.is_empty())
        {
            let (failed, all) = (history.failures, history.failures + history.times.len() as u64);
            gaps.push(format!("{failed} of {all} scrapes of {url} failed ({error})"));
        }
        gaps.extend((history.resets > 0).then(|| format!("the counters of {url} were reset")));
        endpoints += u32::from(!history.times.is_empty());
        let of_endpoint = Totals::of(&history, window);
        engines.extend(EngineLoad::all_of(
            url,
            &history,
            window,
            of_endpoint.milliseconds(Quantity::E2eTime),
        ));
        totals.add(of_endpoint, same_round_ns);
    }
    totals.add_trends(details);
    if !gaps.is_empty() {
        warnings.push(Warning {
            is_routine: false,
            kind: WarningKind::ServerMetrics,
            message: format!("The server's metrics have gaps: {}.", gaps.join("; ")),
            remedy: "Check the addresses, and whether a worker restarted.".into(),
        });
    }
    Ok(((endpoints > 0).then(|| totals.figures(window, endpoints)), engines))
}

impl Totals {
    fn of(history: &ScrapeHistory, window: Window) -> Self {
        let names = Vec::from_iter(history.series.iter().map(|series| &series.name));
        let mut totals = Self::default();
        for quantity in BTreeSet::from_iter(SOURCES.iter().map(|source| source.quantity)) {
            let Some(engines) = engines_of(quantity, &names) else { continue };
            let engines =
                Vec::from_iter(engines.iter().map(|copies| {
                    Vec::from_iter(copies.iter().map(|&index| &history.series[index]))
                }));
            if quantity.is_gauge() {
                totals.gauges.insert(quantity, gauge(quantity, history, &engines));
            } else if !engines.is_empty() || quantity == Quantity::Hits {
                // A page that shows hits only in other tiers has had none on the GPU.
                let sum = totals.counters.entry(quantity).or_default();
                engines.iter().for_each(|copies| sum.add(increase(copies, history.within(window))));
            }
        }
        totals.derive_queries();
        totals
    }

    /// Servers count either queries or misses, and few count the queries of their other tiers.
    fn derive_queries(&mut self) {
        let hits = self.total(Quantity::Hits).unwrap_or(0.0);
        let queries =
            self.total(Quantity::Queries).or(self.total(Quantity::Misses).map(|n| hits + n));
        let Some(queries) = queries else { return };
        for (quantity, total) in
            [(Quantity::Queries, queries), (Quantity::OffloadQueries, queries - hits)]
        {
            self.counters.entry(quantity).or_insert(Increase { total, observations: 0.0 });
        }
    }

    fn add(&mut self, other: Self, same_round_ns: u64) {
        for (quantity, increase) in other.counters {
            self.counters.entry(quantity).or_default().add(increase);
        }
        for (quantity, gauge) in other.gauges {
            self.gauges.entry(quantity).or_default().add(&gauge, same_round_ns);
        }
    }

    fn total(&self, quantity: Quantity) -> Option<f64> {
        self.counters.get(&quantity).map(|increase| increase.total)
    }

    fn milliseconds(&self, quantity: Quantity) -> Option<f64> {
        let Increase { total, observations } = self.counters.get(&quantity)?;
        (*observations > 0.0).then(|| total / (observations / 1e3))
    }

    fn add_trends(&self, details: &mut Details) {
        for (quantity, label) in CHARTED {
            let Some(gauge) = self.gauges.get(&quantity) else { continue };
            let scale = if quantity == Quantity::KvUse { 100.0 } else { 1.0 };
            let point = |index| {
                let time = details.end_s * index as f64 / MOMENTS as f64;
                let sample = gauge.at(details.origin_unix_ns + (time * 1e9) as u64);
                [time, scale * sample.and_then(across_engines(quantity)).unwrap_or(f64::NAN)]
            };
            details.trends.insert(label, (1..=MOMENTS).map(point).collect());
        }
    }

    fn figures(&self, window: Window, endpoints: u32) -> ServerFigures {
        let level = |quantity| self.gauges.get(&quantity)?.level(window, across_engines(quantity));
        let ratio = |part, whole| Some(self.total(part)? / self.total(whole).filter(|&n| n > 0.0)?);
        let milliseconds = |quantity| self.milliseconds(quantity);
        let ended = [Quantity::DecodeTime, Quantity::E2eTime]
            .iter()
            .find_map(|quantity| self.counters.get(quantity));
        ServerFigures {
            endpoints,
            power_w: level(Quantity::Power).filter(|power| power.mean > 0.0),
            time_ms: EngineTime {
                queue: milliseconds(Quantity::QueueTime),
                prefill: milliseconds(Quantity::PrefillTime),
                decode: milliseconds(Quantity::DecodeTime),
                e2e: milliseconds(Quantity::E2eTime),
                requests: ended.map_or(0.0, |increase| increase.observations),
            },
            kv_use: level(Quantity::KvUse),
            running: level(Quantity::Running),
            waiting: level(Quantity::Waiting),
            prefix_hit_rate: ratio(Quantity::Hits, Quantity::Queries),
            offload_hit_rate: ratio(Quantity::OffloadHits, Quantity::OffloadQueries),
            image_hit_rate: ratio(Quantity::ImageHits, Quantity::ImageQueries),
            offload_stored_bytes: self.total(Quantity::StoredBytes),
            offload_loaded_bytes: self.total(Quantity::LoadedBytes),
            offload_loaded_tokens: self.total(Quantity::LoadedTokens),
            preemptions: self.total(Quantity::Preemptions),
            paused: level(Quantity::Paused),
            speculative_acceptance_rate: ratio(Quantity::AcceptedTokens, Quantity::DraftTokens)
                .or(level(Quantity::AcceptanceRate).map(|rate| rate.mean)),
            speculative_acceptance_length: ratio(Quantity::AcceptedTokens, Quantity::Drafts)
                .map(|extra| 1.0 + extra)
                .or(level(Quantity::AcceptanceLength).map(|length| length.mean)),
        }
    }
}

impl Increase {
    fn add(&mut self, other: Self) {
        self.total += other.total;
        self.observations += other.observations;
    }
}

/// Shares and ratios are averaged over engines, and amounts are added.
fn across_engines(quantity: Quantity) -> fn(GaugeSample) -> Option<f64> {
    match quantity {
        Quantity::KvUse | Quantity::AcceptanceRate | Quantity::AcceptanceLength => {
            GaugeSample::mean
        }
        _ => GaugeSample::sum,
    }
}

/// Where several ranks report one engine, the largest value counts, since a rank that does not
/// update the gauge may show 0.
fn gauge(quantity: Quantity, history: &ScrapeHistory, engines: &[Vec<&Series>]) -> Gauge {
    // These show 0 while an engine does not speculate.
    let hides_zero = matches!(quantity, Quantity::AcceptanceRate | Quantity::AcceptanceLength);
    // GPUs go on drawing power when their exporter is down.
    let answering = if quantity == Quantity::Power {
        Window { start: 0, end: u64::MAX }
    } else {
        history.answering()
    };
    Gauge::of(history, answering, |scrape| {
        let largest = move |copies: &Vec<&Series>| {
            copies.iter().map(|series| series.at(scrape)).fold(f64::NAN, f64::max)
        };
        engines.iter().map(largest).filter(|&level| level > 0.0 || level == 0.0 && !hides_zero)
    })
}

/// The increase of whichever copy of a series grew most. A histogram's sum stays with its count.
fn increase(copies: &[&Series], scrapes: Range<usize>) -> Increase {
    let mut by_labels = BTreeMap::<_, Increase>::new();
    for series in copies {
        let copy = by_labels.entry(&series.name.labels).or_default();
        if series.name.kind == MetricKind::Histogram && series.name.name.ends_with("_count") {
            copy.observations = series.increase(scrapes.clone());
        } else {
            // A counter on a page with no types reads as a gauge, which is NaN while absent.
            copy.total = series.increase(scrapes.clone()).max(0.0);
        }
    }
    let by_size = |a: &Increase, b: &Increase| {
        a.observations.total_cmp(&b.observations).then(a.total.total_cmp(&b.total))
    };
    by_labels.into_values().max_by(by_size).unwrap_or_default()
}
