//! Doubts about a measurement, each with its remedy. None of them fails a run.

use serde::Serialize;
use tokendyno_plan::{CacheBust, UsageReports};
use tokendyno_record::{Cause, Ending, Record, StoredPlan};

use crate::{RequestMetrics, Summary};

/// With fewer, even the slowest sample does not bound p99 at 95% confidence.
const SAMPLES_FOR_P99: u64 = 299;
/// What a chat template may add: this much for each message, and this much once.
const TEMPLATE_TOKENS_PER_MESSAGE: u32 = 12;
const TEMPLATE_TOKENS: u32 = 128;

#[derive(Clone, Debug, Serialize)]
pub struct Warning {
    pub kind: WarningKind,
    pub message: String,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    Incomplete,
    TornRecord,
    ClientBound,
    InputMismatch,
    ShortOutputs,
    HiddenReasoning,
    BundledTokens,
    CountedByClient,
    RepeatedTraces,
    FewSamples,
}

/// What the warnings need to know beyond the summary's own figures.
#[derive(Default)]
pub(crate) struct Evidence {
    pub torn_line: bool,
    miscounted_inputs: u64,
    /// Our count and the server's.
    first_miscount: Option<(u32, u32)>,
    unsized_first_chunks: u64,
    repeated_trace_requests: u64,
}

impl Evidence {
    pub fn add(&mut self, Record { request, reply, .. }: &Record, metrics: &RequestMetrics) {
        let ours = request.input_tokens;
        let template =
            TEMPLATE_TOKENS + request.messages.saturating_mul(TEMPLATE_TOKENS_PER_MESSAGE);
        if let Some(theirs) = reply.usage.input
            && !(ours - ours / 200..=ours.saturating_add(ours / 200 + template)).contains(&theirs)
        {
            self.miscounted_inputs += 1;
            self.first_miscount.get_or_insert((ours, theirs));
        }
        self.unsized_first_chunks += u64::from(!metrics.first_chunk_is_sized);
        self.repeated_trace_requests +=
            u64::from(request.trace.as_ref().is_some_and(|trace| trace.pass > 0));
    }
}

#[derive(Default)]
struct Warnings(Vec<Warning>);

impl Warnings {
    fn add(&mut self, kind: WarningKind, message: impl Into<String>, remedy: &str) {
        self.0.push(Warning { kind, message: message.into(), remedy: remedy.into() });
    }
}

pub(crate) fn find(summary: &Summary, evidence: &Evidence, plan: &StoredPlan) -> Vec<Warning> {
    let mut found = Warnings::default();
    check_completeness(summary, evidence, &mut found);
    check_client(summary, &mut found);
    check_tokens(summary, evidence, plan, &mut found);
    let repeats = evidence.repeated_trace_requests;
    if repeats > 0
        && plan.plan.workload.replay().is_some_and(|replay| replay.cache_bust == CacheBust::None)
    {
        found.add(
            WarningKind::RepeatedTraces,
            format!("{repeats} requests replayed a trace word for word, and could hit what it had cached."),
            "Add --cache-bust first_turn_prefix.",
        );
    }
    let successes = summary.requests.succeeded;
    if (1..SAMPLES_FOR_P99).contains(&successes) {
        found.add(
            WarningKind::FewSamples,
            format!(
                "A p99 needs {SAMPLES_FOR_P99} successful requests, and this run has {successes}."
            ),
            "Run longer before you rely on the tail.",
        );
    }
    found.0
}

fn check_completeness(summary: &Summary, evidence: &Evidence, found: &mut Warnings) {
    let cause = match summary.ending {
        None => Some("The run was killed or is still going, so requests in flight have no record."),
        Some(Ending::Interrupted) => Some("The run was interrupted."),
        Some(Ending::Completed | Ending::GaveUp) => None,
    };
    if let Some(cause) = cause {
        found.add(WarningKind::Incomplete, cause, "Read the figures as those of a shorter run.");
    }
    if evidence.torn_line {
        let message = "The last line of records.jsonl is cut short, and was skipped.";
        found.add(
            WarningKind::TornRecord,
            message,
            "Nothing else is lost; one request is missing.",
        );
    }
}

fn check_client(summary: &Summary, found: &mut Warnings) {
    const REMEDY: &str =
        "Give the client more cores, away from the server's, and raise --io-threads.";

    let (client, latency) = (&summary.client, &summary.latency_ms);
    let mut signs = Vec::new();
    if let (Some(lag), Some(e2e)) = (&client.send_lag_ms, &latency.e2e)
        && (lag.p99 > f64::max(50.0, e2e.p50 / 10.0) || lag.mean > f64::max(1.0, e2e.mean / 20.0))
    {
        signs.push(format!(
            "requests left {:.1} ms late on average and {:.1} ms at p99",
            lag.mean, lag.p99
        ));
    }
    // Queued chunks all get the newest one's stamp, so lag near their gap erases the gaps.
    if let (Some(lag), Some(itl), Some(shared)) =
        (client.mean_read_lag_ms, &latency.itl, client.shared_read_share)
        && lag > itl.mean / 4.0
        && shared > 0.01
    {
        signs.push(format!(
            "bytes waited {lag:.3} ms to be read, with chunks {:.3} ms apart",
            itl.mean
        ));
    }
    // Opening connections dominates a very short run.
    if let (Some(busy), Some(throughput)) = (client.busiest_io_thread_share, summary.throughput)
        && busy > 0.85
        && throughput.window_s > 1.0
    {
        signs.push(format!("an I/O thread was {:.0}% busy", busy * 100.0));
    }
    if !signs.is_empty() {
        let message =
            format!("The client, not the server, set some figures: {}.", signs.join("; "));
        found.add(WarningKind::ClientBound, message, REMEDY);
    }
    if let Some(group) = summary.failures.iter().find(|group| group.cause == Cause::ClientResources)
    {
        let message =
            format!("{} requests failed for lack of descriptors or ports here.", group.count);
        found.add(WarningKind::ClientBound, message, "Raise `ulimit -Hn`, or lower --concurrency.");
    }
}

fn check_tokens(summary: &Summary, evidence: &Evidence, plan: &StoredPlan, found: &mut Warnings) {
    let tokens = &summary.tokens;
    if let Some((ours, theirs)) = evidence.first_miscount {
        let count = evidence.miscounted_inputs;
        found.add(
            WarningKind::InputMismatch,
            format!("The server counted {count} prompts differently, such as {theirs} tokens for our {ours}."),
            "Give --tokenizer the served model's own files, and check that the server does not truncate.",
        );
    }
    if summary.requests.short > 0 {
        found.add(
            WarningKind::ShortOutputs,
            format!(
                "{} replies were shorter than the length that was forced.",
                summary.requests.short
            ),
            "Check that the server honours ignore_eos, and that prompt and output fit its context.",
        );
    }
    if tokens.hidden_reasoning_total > 0 {
        found.add(
            WarningKind::HiddenReasoning,
            format!("{} tokens of reasoning were counted but never streamed.", tokens.hidden_reasoning_total),
            "TTFT includes their time and TPOT leaves them out. Have the server stream its reasoning.",
        );
    }
    if let Some(per_chunk) =
        tokens.per_chunk.filter(|&size| size >= 1.5 && evidence.unsized_first_chunks > 0)
    {
        let remedy = match plan.plan.target.usage {
            UsageReports::Running => "The server sends no running usage, so prefer long outputs.",
            _ => "Add --usage running, so that the server tells each chunk's size.",
        };
        let message = format!(
            "Chunks held {per_chunk:.1} tokens on average, and TPOT takes the first as one."
        );
        found.add(WarningKind::BundledTokens, message, remedy);
    }
    if tokens.counted_by_client > 0 {
        found.add(
            WarningKind::CountedByClient,
            format!(
                "{} replies came without usage, so their text was tokenized here.",
                tokens.counted_by_client
            ),
            "A recount can differ a little from what was generated. Have the server report usage.",
        );
    }
}
