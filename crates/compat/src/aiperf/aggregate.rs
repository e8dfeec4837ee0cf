//! aiperf's figures over many requests: a phase, or a slice of one.

use tokendyno_analysis::Samples;
use tokendyno_record::{Outcome, Record};

use super::errors::has_overflowed;
use super::figures::Figure;
use super::metrics::{ERROR_INPUT, INTER_CHUNK, METRICS, RequestValues, Unit};
use crate::stats::Sorted;

/// Each total's name and label, and the metric that it sums.
const TOTALS: [(&str, &str, &str); 9] = [
    ("total_isl", "Total Input Sequence Length", "input_sequence_length"),
    ("total_osl", "Total Output Sequence Length", "output_sequence_length"),
    ("total_output_tokens", "Total Output Tokens", "output_token_count"),
    ("total_reasoning_tokens", "Total Reasoning Tokens", "reasoning_token_count"),
    ("total_usage_prompt_tokens", "Total Usage Prompt Tokens", "usage_prompt_tokens"),
    ("total_usage_completion_tokens", "Total Usage Completion Tokens", "usage_completion_tokens"),
    ("total_usage_total_tokens", "Total Usage Total Tokens", "usage_total_tokens"),
    (
        "total_usage_prompt_cache_read_tokens",
        "Total Usage Prompt Cache Read Tokens",
        "usage_prompt_cache_read_tokens",
    ),
    ("total_usage_reasoning_tokens", "Total Usage Reasoning Tokens", "usage_reasoning_tokens"),
];

/// The metrics that are also given with the failed requests counted in.
const ERROR_ADJUSTED: [&str; 7] = [
    "request_latency",
    "time_to_first_token",
    "inter_token_latency",
    "full_response_inter_token_latency",
    "decode_duration",
    "full_decode_duration",
    "effective_latency",
];

/// The values of each of `METRICS`, in its order.
struct Columns([Vec<f64>; METRICS.len()]);

impl Default for Columns {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Vec::new()))
    }
}

fn column_of(name: &str) -> usize {
    METRICS.iter().position(|metric| metric.name == name).expect("the name is in the table")
}

#[derive(Default)]
pub struct Aggregate {
    columns: Columns,
    gaps_ns: Samples,
    seconds_per_token: Vec<f64>,
    successes: u64,
    errors: u64,
    error_inputs: Vec<f64>,
    /// Overflows among the errors.
    overflows: u64,
    /// Overflows that a scenario keeps out of the errors.
    pub skipped_overflows: u64,
    mismatches: Option<u64>,
    discrepancies: Option<u64>,
    good: Option<u64>,
    hit_blocks: u64,
    total_blocks: u64,
    /// The first send and the last output of a success.
    span_ns: Option<(u64, u64)>,
}

impl Aggregate {
    pub fn add(&mut self, record: &Record, values: &RequestValues) {
        if record.outcome == Outcome::Succeeded {
            return self.add_success(record, values);
        }
        self.errors += 1;
        self.overflows += u64::from(has_overflowed(record));
        self.error_inputs.extend(ERROR_INPUT.of(values));
        self.columns.0[column_of("credit_to_start_latency")].extend(values.send_lag());
    }

    fn add_success(&mut self, record: &Record, values: &RequestValues) {
        self.successes += 1;
        self.columns
            .0
            .iter_mut()
            .zip(&METRICS)
            .for_each(|(column, metric)| column.extend(metric.of(values)));
        values.gaps_ns.iter().for_each(|&gap| self.gaps_ns.add(gap));
        self.seconds_per_token.extend(values.seconds_per_output_token());
        if let Some(is_good) = values.is_good() {
            *self.good.get_or_insert(0) += u64::from(is_good);
        }
        if let Some(misses) = values.has_osl_mismatch() {
            *self.mismatches.get_or_insert(0) += u64::from(misses);
        }
        if let Some(differs) = values.has_usage_discrepancy() {
            *self.discrepancies.get_or_insert(0) += u64::from(differs);
        }
        if let Some(trace) = &record.request.trace {
            self.hit_blocks += u64::from(trace.hit_blocks);
            self.total_blocks += u64::from(trace.total_blocks);
        }
        let start = record.times.start_ns();
        let end =
            start + (self.column("request_latency").last().unwrap_or(&0.0) * 1e6).round() as u64;
        self.span_ns = Some(
            self.span_ns.map_or((start, end), |(first, last)| (first.min(start), last.max(end))),
        );
    }

    pub fn is_empty(&self) -> bool {
        self.successes + self.errors + self.skipped_overflows == 0
    }

    fn column(&self, name: &str) -> &[f64] {
        &self.columns.0[column_of(name)]
    }

    fn sum(&self, name: &str) -> Option<f64> {
        self.column(name).iter().copied().reduce(|sum, value| sum + value)
    }

    /// Rates are over `window_s`, or else over the requests' own span.
    pub fn figures(mut self, window_s: Option<f64>) -> Vec<Figure> {
        let mut figures = self.scalars(window_s);
        for (metric, column) in METRICS.iter().zip(self.columns.0) {
            let Some(all) = Sorted::new(column) else { continue };
            figures.push(Figure::of_values(metric, &all));
            if self.errors > 0 && ERROR_ADJUSTED.contains(&metric.name) {
                figures.push(Figure::error_adjusted(metric, &all, self.errors));
            }
        }
        if let Some(all) = Sorted::new(self.error_inputs) {
            let label = "Total Error Input Sequence Length";
            figures.push(Figure::of_values(&ERROR_INPUT, &all));
            figures.extend(Figure::scalar("total_error_isl", label, Unit::Tokens, Some(all.sum())));
        }
        let gaps = &mut self.gaps_ns;
        if gaps.count() > 0 {
            let totals = [gaps.count() as f64, gaps.sum() as f64 / 1e6, gaps.deviation() / 1e6];
            figures.push(Figure::distribution(&INTER_CHUNK, totals, |percent| {
                gaps.quantile(percent / 100.0) / 1e6
            }));
        }
        figures
    }

    #[rustfmt::skip]
    fn scalars(&self, window_s: Option<f64>) -> Vec<Figure> {
        let span_s = self.span_ns.map(|(first, last)| (last - first) as f64 / 1e9);
        let rate = |total: Option<f64>| Some(total? / window_s.or(span_s)?);
        let percent = |part: Option<f64>, whole: Option<f64>| Some(100.0 * part? / whole?);
        let (successes, errors) = (self.successes as f64, self.errors as f64);
        let (input, output) = (self.sum("input_sequence_length"), self.sum("output_sequence_length"));
        let skipped = self.skipped_overflows as f64;
        let overflows = Some(self.overflows as f64 + skipped).filter(|_| errors + skipped > 0.0);
        let paces = Sorted::new(self.seconds_per_token.iter().copied());
        let interactivity = |percent| Some(1.0 / paces.as_ref()?.percentile(percent));
        let cache_reads = percent(self.sum("usage_prompt_cache_read_tokens"), self.sum("usage_prompt_tokens"));
        let scalars = [
            ("request_count", "Request Count", Unit::Requests, Some(successes)),
            ("error_request_count", "Error Request Count", Unit::Requests, Some(errors).filter(|&count| count > 0.0)),
            ("completed_request_count", "Completed Requests (Success + Error)", Unit::Requests, Some(successes + errors)),
            ("request_error_rate", "Request Error Rate", Unit::Percent, percent(Some(errors), Some(successes + errors))),
            ("context_overflow_count", "Context Overflow Count", Unit::Requests, overflows),
            ("skipped_context_overflow_count", "Skipped Context Overflow Count", Unit::Requests, Some(skipped).filter(|&count| count > 0.0)),
            ("osl_mismatch_count", "OSL Mismatch Count", Unit::Requests, self.mismatches.map(|count| count as f64)),
            ("usage_discrepancy_count", "Usage Discrepancy Count", Unit::Requests, self.discrepancies.map(|count| count as f64)),
            ("benchmark_duration", "Benchmark Duration", Unit::Seconds, span_s),
            ("request_throughput", "Request Throughput", Unit::RequestsPerSecond, rate(Some(successes))),
            ("good_request_count", "GoodRequestCount", Unit::Requests, self.good.map(|count| count as f64)),
            ("goodput", "Goodput", Unit::RequestsPerSecond, rate(self.good.map(|count| count as f64))),
            ("input_token_throughput", "Input Token Throughput", Unit::TokensPerSecond, rate(input)),
            ("output_token_throughput", "Output Token Throughput", Unit::TokensPerSecond, rate(output)),
            ("total_token_throughput", "Total Token Throughput", Unit::TokensPerSecond, rate(input.zip(output).map(|(input, output)| input + output))),
            ("overall_usage_prompt_cache_read_pct", "Overall Usage Prompt Cache Read %", Unit::Percent, cache_reads),
            ("e2e_normalized_interactivity_p75", "E2E Normalized Interactivity p75", Unit::TokensPerSecondPerUser, interactivity(75.0)),
            ("e2e_normalized_interactivity_p90", "E2E Normalized Interactivity p90", Unit::TokensPerSecondPerUser, interactivity(90.0)),
        ];
        let totals = TOTALS.map(|(name, label, source)| (name, label, Unit::Tokens, self.sum(source)));
        let all = scalars.into_iter().chain(totals);
        all.filter_map(|(name, label, unit, value)| Figure::scalar(name, label, unit, value))
            .chain(self.theoretical_hits()).collect()
    }

    fn theoretical_hits(&self) -> Option<Figure> {
        let (hits, blocks) = (self.hit_blocks as f64, self.total_blocks as f64);
        let mut figure = Figure::scalar(
            "theoretical_prefix_cache_hit",
            "Theoretical Prefix Cache Hit",
            Unit::Percent,
            Some(100.0 * hits / blocks),
        )?;
        figure.stats.extend([("count".into(), blocks), ("sum".into(), hits)]);
        Some(figure)
    }
}
