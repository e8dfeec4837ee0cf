//! Turns a run's records into metrics, warnings, findings and a verdict.
//!
//! Start at [`summarize`], which reads a run directory and returns its [`Summary`]. Every figure
//! depends only on that directory. [`Comparison`] judges the change between two runs or sweeps.

#![warn(missing_docs)]

mod calibration;
mod capacity;
mod checks;
mod classes;
mod client;
mod compare;
mod conclusion;
mod confidence;
mod cost;
mod cut_off;
mod details;
mod engine_load;
mod engines;
mod estimate;
mod findings;
mod gauge;
mod history;
mod metric_names;
mod modalities;
mod models;
pub mod nightly;
mod open_loop;
mod outcomes;
mod percent;
mod precision;
pub mod profile;
mod ranks;
mod reply_checks;
mod request;
mod reuse;
mod rolling;
mod samples;
mod server;
mod slo;
mod summary;
mod summary_builder;
mod sweep;
mod time_series;
mod validity;
mod verdict;
mod warning;
pub mod words;

pub use sweep::{
    ClassPoint, Fleet, Load, PointStatus, Purpose, RepeatedPoint, SearchResult, SweepPoint,
    SweepSummary, SweepWarning,
};
use tokendyno_record::RunDirectory;

pub use calibration::TimingError;
pub use capacity::{Binding, LimitEstimate, LoadSample, Standing, estimate_limit};
pub use classes::Named;
pub use compare::{
    Change, Comparison, Condition, Judgement, PointChanges, Side, Tolerance, load_settings,
};
pub use conclusion::{Conclusion, Ranking, VariantResult};
pub use confidence::{FigureKind, METRICS, Metric};
pub use details::{Details, RequestBar, RequestPoint};
pub use engines::active_requests;
pub use estimate::{Estimate, Estimates};
pub use findings::{Explanation, Finding, FindingKind, ServerShare};
pub use gauge::GaugeStats;
pub use history::{ScrapeHistory, Series, Window};
pub use modalities::{ImageFigures, InputFigures};
pub use models::ModelFigures;
pub use percent::{Rounding, percent};
pub use precision::{FigurePrecision, Precision, PrecisionRule};
pub use reply_checks::{ProbeCounts, ProbeFigures, ReplyChecks, ReplyGroup};
pub use request::{RequestMetrics, TokenSource};
pub use rolling::RollingLatencies;
pub use samples::{Curve, Distribution, PercentileMethod, Samples, percentile};
pub use server::{EngineTime, ServerFigures};
pub use slo::{LimitResult, SloResult, reaches};
pub use summary::{
    CacheRates, ClientAudit, Cost, Coverage, CutOffFigures, FailureGroup, Goodput, Identity,
    InvalidReason, Latencies, LoadFacts, OpenLoop, RequestCounts, Summary, Throughput, TimePart,
    TokenCounts, Validity, Verdict, WarmupCounts,
};
pub use summary_builder::SummaryBuilder;
pub use time_series::{SteadyState, Step, TimeSeries};
pub use warning::{Warning, WarningKind};

use self::classes::ClassBuilders;
use self::models::ModelBuilders;

/// Summarizes a run. It reads the records once, in memory that does not grow with their number.
pub fn summarize(run: &RunDirectory) -> Result<Summary, tokendyno_record::Error> {
    let (plan, facts, mut records) = (run.plan()?, run.facts()?, run.records()?);
    let (mut classes, mut models) = (ClassBuilders::new(&plan), ModelBuilders::new(&plan));
    let plan = plan.pooled();
    let mut builder = SummaryBuilder::new(&plan.plan);
    while let Some(record) = records.read()? {
        builder.add(&record);
        classes.add(&record);
        models.add(&record);
    }
    classes.share_window(builder.window_ns);
    let record_count = builder.records;
    let (traffic, mut engines) = (builder.take_traffic(), Vec::new());
    let mut summary = builder.summarize(&plan, facts.as_ref(), records.skipped_torn_line());
    summary.models = models.finish(&summary);
    classes.finish(&mut summary, facts.as_ref(), &traffic);
    if let Some(window) = facts.as_ref().and_then(Window::measured) {
        (summary.server, engines) = server::read_figures(
            run,
            &plan.plan,
            window,
            &mut summary.warnings,
            &mut summary.details,
        )?;
        let issued = summary.requests.issued;
        summary.warnings.extend(summary.server.as_ref().and_then(|all| all.other_clients(issued)));
    }
    if let Some(ranks) = &plan.ranks {
        ranks::check_ranks(run, ranks, &plan.salt, &mut summary)?;
    }
    if plan.plan.checks_any_replies() {
        summary.reply_checks = Some(ReplyChecks::read(run, record_count, &mut summary.verdict)?);
    }
    summary.cost = Cost::of(&summary, plan.plan.hardware);
    summary.explanation = findings::explain(&plan, &summary, &traffic, &engines);
    Ok(summary)
}

/// `part` divided by `whole`, or `None` if `whole` is 0.
fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}
