//! The summary, as JSON and as CSV.

use anyhow::Result;
use serde_json::{Map, Value, json};
use tokendyno_analysis::{InvalidReason, Summary, Validity};
use tokendyno_plan::{TraceSource, Workload};
use tokendyno_record::files::{csv_rows, write_file};

use super::VERSION;
use super::artifacts::{ArtifactFile, ExportContext};
use super::figures::{Figure, to_json};
use super::metrics::Unit;
use super::records::Totals;

const COLUMNS: [&str; 14] = [
    "avg", "min", "max", "sum", "p1", "p5", "p10", "p25", "p50", "p75", "p90", "p95", "p99", "std",
];

pub fn export(context: &ExportContext, summary: &Summary, totals: Totals) -> Result<()> {
    let is_complete = context.is_complete;
    let (start, end) = (context.window.start, context.window.end);
    let Totals { phases, errors } = totals;
    let figures = phases.profiling.figures()?;
    let reasons = summary.validity.iter().flat_map(|validity| &validity.reasons);
    let late_reasons: Vec<_> = reasons
        .filter(|reason| **reason == InvalidReason::InsufficientProfileMetricCoverage)
        .collect();
    let mut file = json!({
        "schema_version": "1.5",
        "aiperf_version": VERSION,
        "benchmark_id": context.benchmark_id(),
        "start_time": context.time_label(start),
        "end_time": context.time_label(end),
        "was_cancelled": !is_complete,
        "is_complete": is_complete,
        "runtime_submission_invalid_reasons": late_reasons,
        "error_summary": errors.to_json(),
        "metadata": metadata(context, summary.validity.as_ref()),
        "run_info": {
            "benchmark_id": context.benchmark_id(),
            "random_seed": context.stored.plan.seed,
            "trial": 0,
            "cli_command": context.artifacts.command_line,
        },
        "input_config": context.input_config(),
    });
    if !is_complete {
        file["incomplete_reason"] = "The run was cancelled before its end.".into();
    }
    to_json(&figures).into_iter().for_each(|(name, figure)| file[name] = figure);
    if !phases.warmup.aggregate.is_empty() {
        file["warmup_metrics"] = to_json(&phases.warmup.figures()?).into();
    }
    write_file(context.artifacts.path(ArtifactFile::SummaryCsv), table(figures)?)?;
    write_file(context.artifacts.path(ArtifactFile::SummaryJson), format!("{file:#}\n"))
}

fn metadata(context: &ExportContext, validity: Option<&Validity>) -> Value {
    let mut metadata = Value::from(Map::new());
    if let (Some(loader), Workload::Traces { source: TraceSource::File { path, .. }, replay }) =
        (&context.artifacts.hub_loader, &context.stored.plan.workload)
    {
        let name = path.to_string_lossy();
        metadata["dataset"] = json!({
            "source_type": "public_dataset",
            "loader": loader,
            "hf_dataset_name": name.trim_start_matches("hf:"),
            "hf_split": "train",
        });
        if let Some(entries) = replay.selection.max_traces {
            metadata["dataset"]["num_dataset_entries"] = entries.get().into();
        }
    }
    let Some(Validity { scenario, reasons, coverage }) = validity else { return metadata };
    (metadata["scenario"], metadata["submission_valid"]) =
        (scenario.as_str().into(), reasons.is_empty().into());
    if !reasons.is_empty() {
        metadata["submission_invalid_reasons"] = json!(reasons);
    }
    if let Some(coverage) = coverage {
        metadata["metric_duration_coverage"] = json!([{
            "phase_name": "profiling",
            "expected_duration_seconds": coverage.duration_s,
            "required_ratio": coverage.required,
            "ttft_ratio": coverage.first_token,
            "inter_token_latency_ratio": coverage.decoding,
        }]);
    }
    metadata
}

fn table(mut figures: Vec<Figure>) -> Result<Vec<u8>> {
    figures.sort_by_key(|figure| figure.label.to_lowercase());
    let section = |heads: &[&str], stats: &[&str], is_distribution: bool| {
        let head = ["Metric"].iter().chain(heads).map(|cell| cell.to_string()).collect();
        let rows = figures.iter().filter(|figure| figure.is_distribution() == is_distribution).map(
            |figure| {
                let title = if matches!(figure.unit, Unit::Requests | Unit::Count) {
                    figure.label.clone()
                } else {
                    format!("{} ({})", figure.label, figure.unit.name())
                };
                let cells = stats.iter().map(|stat| {
                    figure.stat(stat).map(|value| format!("{value:.2}")).unwrap_or_default()
                });
                [title].into_iter().chain(cells).collect::<Vec<_>>()
            },
        );
        csv_rows([head].into_iter().chain(rows))
    };
    Ok([section(&COLUMNS, &COLUMNS, true)?, section(&["Value"], &["avg"], false)?].join(&b'\n'))
}
