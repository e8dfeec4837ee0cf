//! `server_metrics.jsonl`. A scrape holds only what has changed since the one before it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scrape {
    /// Index into the plan's endpoints. It comes first, so that a reader can skip the others.
    pub endpoint: u32,
    /// When it was asked for.
    pub unix_ns: u64,
    pub took_ns: u64,
    /// Series not seen before. An endpoint's series are numbered from 0 as they appear.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub new: Vec<SeriesName>,
    /// A series' number and its value, or null if it has gone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<(u32, Option<f64>)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeriesName {
    /// As on the page, with any `_total`, `_sum`, `_count` or `_bucket`.
    pub name: String,
    pub kind: MetricKind,
    /// In the order of their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub help: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MetricKind {
    Counter,
    Gauge,
    Histogram,
}

impl SeriesName {
    /// The name without the suffix that its kind adds.
    pub fn family(&self) -> &str {
        let suffixes: &[&str] = match self.kind {
            MetricKind::Counter => &["_total"],
            MetricKind::Gauge => &[],
            MetricKind::Histogram => &["_bucket", "_sum", "_count"],
        };
        suffixes.iter().find_map(|suffix| self.name.strip_suffix(suffix)).unwrap_or(&self.name)
    }
}
