//! The checks that produce a run's warnings.

mod client;

use tokendyno_plan::{CacheBust, Pacing, Synthetic, TraceFormat, UsageReports, Workload};
use tokendyno_record::{Ending, Record, StoredPlan};

use crate::{RequestMetrics, Rounding, Summary, Warning, WarningKind, percent};

/// With fewer samples, even the slowest one is not an upper bound on p99 at 95% confidence.
const SAMPLES_FOR_P99: u64 = 299;
/// The tokens that a chat template may add to each message, and to the prompt as a whole.
const TEMPLATE_TOKENS_PER_MESSAGE: u32 = 12;
const TEMPLATE_TOKENS: u32 = 128;

/// What the checks need to know beyond the figures in the summary.
#[derive(Default)]
pub(crate) struct WarningInputs {
    /// The last line of `records.jsonl` was incomplete.
    pub torn_line: bool,
    /// The number of records that were read and the number that the run wrote, if they differ.
    pub miscount: Option<(u64, u64)>,
    /// Successes that arrived in one piece.
    pub buffered: u64,
    /// The name of a figure that never settled, and its relative change over the run.
    pub drift: Option<(&'static str, f64)>,
    miscounted_inputs: u64,
    /// The client's and the server's token counts for the first prompt on which they disagree.
    first_miscount: Option<(u32, u32)>,
    unsized_first_chunks: u64,
    repeated_trace_requests: u64,
    long_outputs: u64,
    without_chunks: u64,
}

impl WarningInputs {
    pub fn add(&mut self, Record { request, reply, .. }: &Record, metrics: &RequestMetrics) {
        let ours = request.input_tokens;
        let template =
            TEMPLATE_TOKENS + request.messages.saturating_mul(TEMPLATE_TOKENS_PER_MESSAGE);
        if let Some(theirs) = reply.usage.input
            && ours > 0
            && (request.images == 0 || theirs < ours && request.inputs == 0)
            && !(ours - ours / 200..=ours.saturating_add(ours / 200 + template)).contains(&theirs)
        {
            self.miscounted_inputs += 1;
            self.first_miscount.get_or_insert((ours, theirs));
        }
        self.long_outputs +=
            u64::from(request.max_tokens > 0 && reply.usage.output > Some(request.max_tokens));
        self.without_chunks += u64::from(metrics.output_chunks == 0 && request.inputs == 0);
        self.unsized_first_chunks += u64::from(!metrics.first_chunk_is_sized);
        self.repeated_trace_requests +=
            u64::from(request.trace.as_ref().is_some_and(|trace| trace.pass > 0));
    }
}

#[derive(Default)]
struct Warnings(Vec<Warning>);

impl Warnings {
    fn add(&mut self, kind: WarningKind, message: impl Into<String>, remedy: &str) {
        self.0.push(Warning {
            kind,
            message: message.into(),
            remedy: remedy.into(),
            is_routine: false,
        });
    }
}

pub(crate) fn warnings(
    summary: &Summary,
    inputs: &WarningInputs,
    plan: &StoredPlan,
) -> Vec<Warning> {
    let mut warnings = Warnings::default();
    check_completeness(summary, inputs, &mut warnings);
    check_outcomes(summary, &mut warnings);
    client::check(summary, &mut warnings);
    check_buffering(summary, inputs, &mut warnings);
    check_backlog(summary, plan, &mut warnings);
    check_tokens(summary, inputs, plan, &mut warnings);
    check_server(summary, inputs, plan, &mut warnings);
    let repeats = inputs.repeated_trace_requests;
    let format = plan.plan.workload.trace_format();
    let is_salted = format == Some(TraceFormat::Mlperf) && !plan.plan.log.omits_salts;
    // In a mix, each class is checked against its own workload.
    if repeats > 0
        && !is_salted
        && plan.plan.workload.replay().is_some_and(|replay| replay.cache_bust == CacheBust::None)
    {
        warnings.add(
            WarningKind::RepeatedTraces,
            format!("{repeats} requests repeated a trace that had already been sent, so they could hit the server's prefix cache."),
            "Add --cache-bust first_turn_prefix.",
        );
    } else if let Some(shared) =
        intended_hits(summary, &plan.plan.workload).filter(|_| plan.loads.is_empty())
    {
        check_hits(summary, shared, &mut warnings);
    }
    if let Workload::Synthetic(Synthetic {
        distinct: Some(count), cache_bust: CacheBust::None, ..
    }) = plan.plan.workload
        && summary.requests.issued + summary.warmup.requests > count.get().into()
    {
        let message = format!(
            "The {count} prompts were sent more than once, and could hit the server's cache."
        );
        warnings.add(
            WarningKind::RepeatedTraces,
            message,
            "Raise --num-dataset-entries, or add --cache-bust first_turn_prefix.",
        );
    }
    let successes = summary.requests.succeeded;
    if (1..SAMPLES_FOR_P99).contains(&successes) {
        warnings.add(
            WarningKind::FewSamples,
            format!(
                "A p99 needs {SAMPLES_FOR_P99} successful requests, and this run has {successes}."
            ),
            "Run longer before you rely on the tail.",
        );
    }
    let is_ramp = matches!(plan.plan.pacing, Pacing::Rate(rate) if rate.ramp.is_some())
        || plan.plan.is_on_schedule();
    let unsteady = match inputs.drift {
        _ if successes == 0 || is_ramp => None,
        Some((name, change)) if !change.is_finite() => Some(format!("{name} rose from zero")),
        Some((name, change)) => Some(format!(
            "{name} {} by {:.0}% from its start to its end",
            if change > 0.0 { "rose" } else { "fell" },
            change.abs() * 100.0
        )),
        None => summary.steady.is_none().then(|| "it was all ramp and drain".into()),
    };
    if let Some(cause) = unsteady {
        warnings.add(
            WarningKind::NoSteadyState,
            format!("The run never reached a steady state: {cause}."),
            if plan.plan.is_open_loop() {
                "Run longer, or warm up first. If a queue keeps growing, lower the rate."
            } else {
                "Run longer, or warm up first."
            },
        );
    }
    for warning in &mut warnings.0 {
        warning.is_routine = warning.kind == WarningKind::FewSamples
            || warning.kind == WarningKind::NoSteadyState && inputs.drift.is_none();
    }
    warnings.0
}

fn check_completeness(summary: &Summary, inputs: &WarningInputs, warnings: &mut Warnings) {
    let cause = match summary.ending {
        None => Some("The run was killed or is still going, so requests in flight have no record."),
        Some(Ending::Interrupted) => Some("The run was interrupted."),
        Some(Ending::WriteFailed) => {
            Some("The run stopped because its records could not be written.")
        }
        Some(_) => None,
    };
    if let Some(cause) = cause {
        warnings.add(WarningKind::Incomplete, cause, "Read the figures as those of a shorter run.");
    }
    if let Some((read, written)) = inputs.miscount {
        warnings.add(
            WarningKind::RecordCount,
            format!("records.jsonl has {read} records, and the run wrote {written}, so these figures do not describe the whole run."),
            "Restore the file, or measure again.",
        );
    }
    if inputs.torn_line {
        let message = "The last line of records.jsonl is cut short, and was skipped.";
        warnings.add(
            WarningKind::TornRecord,
            message,
            "Only that one request is missing from the figures.",
        );
    }
}

fn check_outcomes(summary: &Summary, warnings: &mut Warnings) {
    let counts = &summary.requests;
    if counts.hung > 0 {
        warnings.add(
            WarningKind::Stalled,
            format!(
                "{} of {} requests hung: when the run ended, they had been silent for far longer than any other reply.",
                counts.hung, counts.issued
            ),
            "They count as failures, and the latencies leave them out. Look in the server's log for a hang or a starved queue.",
        );
    }
    if let Some(good) = summary.goodput.filter(|good| good.undecided * 20 > good.judged) {
        warnings.add(
            WarningKind::Undecided,
            format!(
                "{} requests were cut off before they had met or missed the SLOs. If they all missed, the share of requests that met the SLOs would be {}.",
                good.undecided,
                percent(good.within as f64 / (good.judged + good.undecided) as f64, Rounding::Down)
            ),
            "Raise --grace, so that they can finish.",
        );
    }
}

fn check_buffering(summary: &Summary, inputs: &WarningInputs, warnings: &mut Warnings) {
    const REMEDY: &str = "Turn off buffering and compression in any proxy or gateway, or measure the engine directly.";
    let (buffered, all) = (inputs.buffered, summary.requests.succeeded);
    let is_client_bound = warnings.0.iter().any(|warning| warning.kind == WarningKind::ClientBound);
    let is_paced = summary.latency_ms.itl.as_ref().is_some_and(|itl| itl.mean > 1.0);
    if buffered * 100 > all {
        let message = format!(
            "{buffered} of {all} replies arrived in one piece, so something between the engine and the client buffers the stream. Their TPOT and ITL are unknown, and their TTFT is that of the whole reply."
        );
        warnings.add(WarningKind::Buffered, message, REMEDY);
    } else if let (Some(shared @ 0.5..), true, false) =
        (summary.client.shared_read_share, is_paced, is_client_bound)
    {
        let message = format!(
            "{} of chunks arrived together with the one before, so something between the engine and the client buffers the stream. ITL shows those bursts rather than the engine's pace.",
            percent(shared, Rounding::Nearest)
        );
        warnings.add(WarningKind::Buffered, message, REMEDY);
    }
}

fn check_server(
    summary: &Summary,
    inputs: &WarningInputs,
    plan: &StoredPlan,
    warnings: &mut Warnings,
) {
    if summary.requests.overflowed > 0 {
        warnings.add(
            WarningKind::ContextOverflow,
            format!(
                "{} requests overflowed the server's context, and each ended its conversation.",
                summary.requests.overflowed
            ),
            "Raise the server's limit, or leave long traces out with --max-context-length.",
        );
    }
    if inputs.long_outputs > 0 {
        warnings.add(
            WarningKind::LongOutputs,
            format!("{} replies had more output tokens than their request allowed.", inputs.long_outputs),
            "Check that the server honours max_tokens, and reports usage for each request separately.",
        );
    }
    if plan.plan.target.stream && inputs.without_chunks > 0 {
        warnings.add(
            WarningKind::NotStreamed,
            format!(
                "{} replies streamed no output, so they have no TTFT, TPOT or ITL.",
                inputs.without_chunks
            ),
            "Check that the server honours stream, and that no proxy buffers replies.",
        );
    }
}

/// The share of the input that the workload is meant to hit in the cache, if that is known.
fn intended_hits(summary: &Summary, workload: &Workload) -> Option<f64> {
    match workload {
        Workload::Synthetic(prompts) if prompts.distinct.is_none() && prompts.turns.get() == 1 => {
            crate::share(
                u64::from(prompts.prefix_tokens) * summary.requests.succeeded,
                summary.tokens.input_total,
            )
        }
        _ if workload.trace_format().is_some_and(TraceFormat::has_own_text) => None,
        Workload::Traces { .. } => Some(summary.cache.theoretical_hit_rate.unwrap_or(0.0)),
        _ => None,
    }
}

fn check_hits(summary: &Summary, shared: f64, warnings: &mut Warnings) {
    const TOLERANCE: f64 = 0.15;

    let (cache, tokens) = (summary.cache, &summary.tokens);
    let template = tokens.input_total.saturating_sub(tokens.sent_total);
    let expected = shared + crate::share(template, tokens.input_total).unwrap_or(0.0);
    if let Some(observed) = cache.observed_hit_rate.filter(|&rate| rate > expected + TOLERANCE) {
        warnings.add(
            WarningKind::UnexpectedHits,
            format!(
                "{} of the input tokens hit the server's cache, but this workload should hit only {}.",
                percent(observed, Rounding::Nearest),
                percent(expected, Rounding::Nearest)
            ),
            "An earlier run with this seed may have filled the cache. Give another --seed.",
        );
    }
}

fn check_backlog(summary: &Summary, StoredPlan { plan, .. }: &StoredPlan, warnings: &mut Warnings) {
    let counts = &summary.requests;
    let waits = summary.open_loop.as_ref().and_then(|open| open.wait_for_slot_ms.as_ref());
    let long_wait =
        waits.zip(summary.latency_ms.e2e.as_ref()).filter(|(wait, e2e)| wait.mean > e2e.mean);
    let symptoms = [
        long_wait.map(|(wait, _)| {
            format!("requests waited up to {:.1} s for a concurrency slot", wait.max / 1e3)
        }),
        (counts.unsent > 0)
            .then(|| format!("{} of {} requests were never sent", counts.unsent, counts.due)),
    ];
    let symptoms = Vec::from_iter(symptoms.into_iter().flatten());
    if !symptoms.is_empty() {
        warnings.add(
            WarningKind::Backlog,
            format!("The load fell behind its schedule: {}.", symptoms.join(", and ")),
            match plan.concurrency() {
                Some(_) => "Use the latencies counted from each request's scheduled time, which include the wait. Lower the rate, or raise the cap on concurrency.",
                None => "The client ran out of connections or CPU time. Lower the rate, or give the client more cores and open files.",
            },
        );
    }
}

fn check_tokens(
    summary: &Summary,
    inputs: &WarningInputs,
    plan: &StoredPlan,
    warnings: &mut Warnings,
) {
    let tokens = &summary.tokens;
    // Real requests have tools and calls, which the server renders and we do not count.
    let mut plans = plan.loads.iter().map(|load| &load.plan).chain([&plan.plan]);
    let has_own_text = plans.any(|plan| {
        plan.workload.trace_format().is_some_and(TraceFormat::has_own_text)
            || plan.target.extra_body.contains_key("tools")
    });
    if let Some((ours, theirs)) =
        inputs.first_miscount.filter(|(ours, theirs)| !has_own_text || theirs < ours)
    {
        let count = inputs.miscounted_inputs;
        warnings.add(
            WarningKind::InputMismatch,
            format!("The server counted {count} prompts differently from the client. For example, it counted {theirs} tokens where the client counted {ours}."),
            "Give --tokenizer the served model's own files, and check that the server does not truncate.",
        );
    }
    if summary.requests.short > 0 {
        warnings.add(
            WarningKind::ShortOutputs,
            format!(
                "{} replies were shorter than the requested output length, in spite of ignore_eos.",
                summary.requests.short
            ),
            "Check that the server honours ignore_eos, and that prompt and output fit its context.",
        );
    }
    if tokens.hidden_reasoning_total > 0 {
        warnings.add(
            WarningKind::HiddenReasoning,
            format!("{} tokens of reasoning were counted but never streamed.", tokens.hidden_reasoning_total),
            "TTFT includes their time and TPOT leaves them out. Have the server stream its reasoning.",
        );
    }
    if let Some(per_chunk) =
        tokens.per_chunk.filter(|&size| size >= 1.5 && inputs.unsized_first_chunks > 0)
    {
        let remedy = match plan.plan.target.usage {
            UsageReports::Running => "The server sends no running usage, so prefer long outputs.",
            _ => "Add --usage running, so that the server tells each chunk's size.",
        };
        let message = format!(
            "Chunks held {per_chunk:.1} tokens on average, but TPOT assumes that a reply's first chunk holds one."
        );
        warnings.add(WarningKind::BundledTokens, message, remedy);
    }
    if tokens.counted_by_client > 0 {
        warnings.add(
            WarningKind::CountedByClient,
            format!(
                "{} replies came without usage, so the client counted their tokens.",
                tokens.counted_by_client
            ),
            "A recount can differ a little from what was generated. Have the server report usage.",
        );
    }
}
