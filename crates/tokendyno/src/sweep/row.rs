//! One point's outcome, and its cells in the summary.

use serde::Serialize;
use serde_json::{Map, Value, json};
use tokendyno_analysis::{Distribution, Summary};

use tokendyno_record::Ending;

use super::Point;
use super::file::Variant;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pending,
    Passed,
    /// It has figures, and failed its verdict or was cut short.
    Failed,
    NoData,
    Skipped,
    Interrupted,
}

#[derive(Clone)]
pub struct Row {
    pub point: Point,
    pub status: Status,
    pub cause: String,
    pub summary: Option<Box<Summary>>,
}

impl Row {
    pub fn new(point: Point, status: Status, cause: impl Into<String>) -> Self {
        Self { point, status, cause: cause.into(), summary: None }
    }

    /// `trouble` is what cut the point short, apart from its requests.
    pub fn measured(point: Point, mut summary: Summary, trouble: Option<&str>) -> Self {
        let status = match summary.ending {
            None | Some(Ending::Interrupted) if trouble.is_none() => Status::Interrupted,
            _ if summary.requests.succeeded == 0 => Status::NoData,
            _ if summary.verdict.passed && trouble.is_none() => Status::Passed,
            _ => Status::Failed,
        };
        let said =
            summary.failures.first().map(|group| group.first_message.chars().take(200).collect());
        let cause = match (trouble, status) {
            (Some(trouble), _) => trouble.into(),
            (None, Status::Passed) if summary.verdict.caveats.is_empty() => String::new(),
            (None, Status::Passed) => format!("but {}", summary.verdict.caveats.join("; ")),
            (None, _) => {
                Vec::from_iter(summary.verdict.reasons.iter().cloned().chain(said)).join("; ")
            }
        };
        summary.details = Default::default();
        Self { point, status, cause, summary: Some(summary.into()) }
    }

    /// Every row of a sweep has the same keys.
    pub fn cells(&self, variant: &Variant) -> Map<String, Value> {
        let (point, summary) = (&self.point, self.summary.as_deref());
        let cost = summary.and_then(|own| own.cost);
        let (rates, gpus) = (
            summary.and_then(|own| own.throughput),
            variant.gpus().or(cost.and_then(|own| own.gpus)),
        );
        let whole = |number: Option<f64>| json!(number.map(|number| number as u64));
        let per_gpu = |rate: Option<f64>| json!(rate.zip(gpus).map(|(rate, gpus)| rate / gpus));
        let (output, total) =
            (rates.map(|own| own.output_tokens_per_s), rates.map(|own| own.total_tokens_per_s));
        let latency = |pick: fn(&Summary) -> &Option<Distribution>| {
            summary.and_then(|own| pick(own).as_ref())
        };
        let (ttft, tpot, e2e) = (
            latency(|own| &own.latency_ms.ttft),
            latency(|own| &own.latency_ms.tpot),
            latency(|own| &own.latency_ms.e2e),
        );
        let fixed = [
            ("concurrency", whole(point.concurrency)),
            ("rate", json!(point.rate)),
            ("input_tokens", whole(point.input_tokens)),
            ("output_tokens", whole(point.output_tokens)),
            ("repeat", json!(point.repeat)),
            ("status", json!(self.status)),
            ("cause", json!(self.cause)),
            ("succeeded", json!(summary.map(|own| own.requests.succeeded))),
            ("failed", json!(summary.map(|own| own.requests.failed))),
            ("requests_per_s", json!(rates.map(|own| own.requests_per_s))),
            ("output_tokens_per_s", json!(output)),
            ("total_tokens_per_s", json!(total)),
            ("gpus", json!(gpus)),
            ("output_tokens_per_s_per_gpu", per_gpu(output)),
            ("total_tokens_per_s_per_gpu", per_gpu(total)),
            ("interactivity_p50", json!(tpot.map(|own| 1e3 / own.p50))),
            ("interactivity_p90", json!(tpot.map(|own| 1e3 / own.p90))),
            ("cache_hit_rate", json!(summary.and_then(|own| own.cache.observed_hit_rate))),
            ("goodput_share", json!(summary.and_then(|own| own.goodput).map(|own| own.share))),
            (
                "submission_valid",
                json!(
                    summary.and_then(|own| own.validity.as_ref()).map(|own| own.reasons.is_empty())
                ),
            ),
        ];
        let mut cells = Map::from_iter([("point".into(), json!(point.name(variant)))]);
        cells.extend(variant.labels.iter().map(|(dimension, value)| {
            let is_taken = dimension == "point" || fixed.iter().any(|(name, _)| name == dimension);
            (format!("{}{dimension}", if is_taken { "variant_" } else { "" }), json!(value))
        }));
        cells.extend(fixed.map(|(name, value)| (name.into(), value)));
        for (name, times) in [("ttft", ttft), ("tpot", tpot), ("e2e", e2e)] {
            let stats = ["mean", "p50", "p90", "p99"].into_iter().zip(
                times.map_or([None; 4], |own| [own.mean, own.p50, own.p90, own.p99].map(Some)),
            );
            cells.extend(stats.map(|(stat, time)| (format!("{name}_{stat}_ms"), json!(time))));
        }
        let (estimate, per_token) = (
            summary.and_then(|own| own.confidence.get("output_tokens_per_s")),
            latency(|own| &own.latency_ms.per_output_token),
        );
        let without_load = Point {
            repeat: 1,
            rate: None,
            concurrency: point.concurrency.filter(|_| point.rate.is_some()),
            ..*point
        };
        let later = [
            (
                "output_tokens_per_s_error",
                json!(estimate.and_then(|own| Some(own.interval?[1] - own.value))),
            ),
            ("e2e_interactivity_p90", json!(per_token.map(|own| 1e3 / own.p90))),
            (
                "price_per_million_output_tokens",
                json!(cost.and_then(|own| own.price_per_million_output_tokens)),
            ),
            ("joules_per_output_token", json!(cost.and_then(|own| own.joules_per_output_token))),
            ("series", json!(without_load.name(variant))),
            ("hung", json!(summary.map(|run| run.requests.hung))),
            ("cancelled", json!(summary.map(|run| run.requests.cancelled))),
            ("unsent", json!(summary.map(|run| run.requests.unsent))),
            ("slo_met", json!(summary.and_then(|run| run.slo.as_ref()).map(|slo| slo.met))),
        ];
        cells.extend(later.map(|(name, value)| (name.into(), value)));
        cells
    }
}
