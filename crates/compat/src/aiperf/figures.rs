//! One figure of aiperf's files, in each of the forms that it can have.

use serde_json::{Map, Value, json};

use super::PERCENTILES;
use super::metrics::{Metric, Unit};
use crate::stats::Sorted;

pub struct Figure {
    pub name: String,
    pub label: String,
    pub unit: Unit,
    /// In aiperf's order.
    pub stats: Vec<(String, f64)>,
}

impl Figure {
    /// Statistics that are not finite are left out.
    pub fn new(
        [name, label]: [&str; 2],
        unit: Unit,
        stats: impl IntoIterator<Item = (impl Into<String>, f64)>,
    ) -> Self {
        let finite = stats.into_iter().filter(|(_, value)| value.is_finite());
        let stats = finite.map(|(stat, value)| (stat.into(), value)).collect();
        Self { name: name.into(), label: label.into(), unit, stats }
    }

    pub fn scalar(name: &str, label: &str, unit: Unit, value: Option<f64>) -> Option<Self> {
        let value = value.filter(|value| value.is_finite())?;
        Some(Self::new([name, label], unit, [("avg", value)]))
    }

    pub fn distribution(
        metric: &Metric,
        totals: [f64; 3],
        percentile: impl FnMut(f64) -> f64,
    ) -> Self {
        Self::new([metric.name, metric.label], metric.unit, statistics(totals, percentile))
    }

    pub fn of_values(metric: &Metric, all: &Sorted) -> Self {
        let totals = [all.count() as f64, all.sum(), all.deviation(0)];
        Self::distribution(metric, totals, |percent| all.percentile(percent))
    }

    /// The distribution in which each failed request took for ever. Percentiles go by the nearest
    /// rank.
    pub fn error_adjusted(metric: &Metric, successes: &Sorted, errors: u64) -> Self {
        let count = successes.count() as f64 + errors as f64;
        let stats = statistics([count, f64::INFINITY, f64::INFINITY], |percent| {
            let index = (percent / 100.0 * (count - 1.0)).round_ties_even();
            successes.get(index as usize).unwrap_or(f64::INFINITY)
        });
        let names = [format!("adj_{}", metric.name), format!("{} (error-adjusted)", metric.label)];
        Self::new(names.each_ref().map(String::as_str), metric.unit, stats)
    }

    pub fn stat(&self, name: &str) -> Option<f64> {
        self.stats.iter().find(|(stat, _)| stat == name).map(|(_, value)| *value)
    }

    pub fn is_distribution(&self) -> bool {
        self.stat("min").is_some()
    }
}

fn statistics(
    [count, sum, deviation]: [f64; 3],
    mut percentile: impl FnMut(f64) -> f64,
) -> Vec<(String, f64)> {
    let mut stats = vec![("avg".to_owned(), sum / count)];
    stats.extend(PERCENTILES.map(|percent| (format!("p{percent}"), percentile(percent.into()))));
    let rest = [
        ("min", percentile(0.0)),
        ("max", percentile(100.0)),
        ("std", deviation),
        ("count", count),
        ("sum", sum),
    ];
    stats.extend(rest.map(|(name, value)| (name.into(), value)));
    stats
}

pub fn to_json(figures: &[Figure]) -> Map<String, Value> {
    let entry = |figure: &Figure| {
        let is_integer =
            |stat: &str| stat == "count" || (stat == "sum" && !figure.is_distribution());
        let stats = figure.stats.iter().map(|(stat, value)| {
            (stat.clone(), if is_integer(stat) { json!(*value as u64) } else { json!(value) })
        });
        (
            figure.name.clone(),
            [("unit".into(), figure.unit.name().into())].into_iter().chain(stats).collect(),
        )
    };
    figures.iter().map(entry).collect()
}
