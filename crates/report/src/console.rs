use tokendyno_analysis::{ClientAudit, Distribution, FailureGroup, PercentileMethod, Summary};
use tokendyno_plan::{Api, Plan, TraceSource, Workload};
use tokendyno_record::{Cause, Ending, StoredPlan};

use crate::text::{counted, figure, percent, printable, whole};

const MAX_MESSAGE_CHARS: usize = 200;

#[derive(Default)]
struct Lines(String);

impl Lines {
    fn labelled(&mut self, label: &str, text: impl AsRef<str>) {
        self.0 += &format!("{label:<12}{}\n", text.as_ref());
    }

    fn row(&mut self, label: &str, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.0 += &format!("{label:<18}");
        self.0.extend(cells.into_iter().map(|cell| format!(" {:>9}", cell.as_ref())));
        self.blank();
    }

    fn blank(&mut self) {
        self.0.push('\n');
    }
}

/// What a run sends, and where.
pub fn describe_plan(stored: &StoredPlan) -> String {
    let (plan, target) = (&stored.plan, &stored.plan.target);
    let mut lines = Lines::default();
    let api = match target.api {
        Api::Chat => "chat",
        Api::Completions => "completions",
    };
    let streaming = if target.stream { "streamed" } else { "not streamed" };
    lines.labelled(
        "Server",
        format!("{} at {} ({api}, {streaming})", printable(&target.models.join(", ")), target.url),
    );
    if stored.simulated {
        lines.labelled("", "SIMULATED: these figures describe no real model or hardware.");
    }
    let size = stored.dataset.as_ref().map(|dataset| {
        format!(
            "{} with {}",
            counted(dataset.traces, "trace"),
            counted(dataset.requests, "request")
        )
    });
    let workload = match (&plan.workload, size.unwrap_or_default()) {
        (Workload::Synthetic { input_tokens, output_tokens }, _) => {
            format!(
                "{} tokens in, {} out",
                whole(input_tokens.get().into()),
                whole(output_tokens.get().into())
            )
        }
        (Workload::Traces { source: TraceSource::Weka { path }, .. }, size) => {
            format!("{size}, from {}", printable(&path.to_string_lossy()))
        }
        (Workload::Traces { source: TraceSource::Generated { scale, .. }, .. }, size) => {
            format!("{size}, generated at scale {scale}")
        }
    };
    lines.labelled("Workload", workload);
    let settings = settings(plan);
    if !settings.is_empty() {
        lines.labelled("", settings.join(", "));
    }
    lines.labelled("Tokenizer", printable(&plan.tokenizer));
    let limits = [
        plan.stop.duration.map(|duration| format!("{} s", f64::from(duration))),
        plan.stop.requests.map(|requests| counted(requests.get(), "request")),
        plan.stop.plays.map(|plays| counted(plays.get(), "play")),
    ];
    let limits = limits.into_iter().flatten().collect::<Vec<_>>().join(" or ");
    let lanes = counted(plan.lanes().into(), "lane");
    lines.labelled("Load", format!("closed loop of {lanes}, for {limits}; seed {}", plan.seed));
    stored.findings.iter().for_each(|finding| lines.labelled("Note", printable(finding)));
    lines.0
}

/// What else shapes the requests, and so the figures.
fn settings(plan: &Plan) -> Vec<String> {
    let mut settings = Vec::new();
    if let Some(replay) = plan.workload.replay() {
        settings.push(format!("cache-bust {}", replay.cache_bust.name()));
        settings.extend(replay.think_time_only.then(|| "think time only".into()));
        for (name, cap) in [
            ("delay", replay.delay_cap),
            ("trace idle", replay.trace_idle_cap),
            ("system idle", replay.system_idle_cap),
        ] {
            settings.extend(cap.map(|cap| format!("{name} cap {} s", f64::from(cap))));
        }
    }
    settings.extend((!plan.target.ignore_eos).then(|| "replies may end early".into()));
    let corpus = plan.corpus.as_ref().map(|path| printable(&path.to_string_lossy()));
    settings.extend(corpus.map(|path| format!("text from {path}")));
    settings
}

pub fn render_summary(plan: &StoredPlan, summary: &Summary) -> String {
    let mut lines = Lines(describe_plan(plan));
    lines.blank();
    add_requests(summary, &mut lines);
    add_rates(summary, &mut lines);
    add_table(summary, &mut lines);
    add_client(&summary.client, &mut lines);
    lines.blank();
    for warning in &summary.warnings {
        lines.labelled("Warning", &warning.message);
        lines.labelled("", &warning.remedy);
    }
    let verdict = match summary.verdict.passed {
        true => "passed".into(),
        false => format!("FAILED: {}", summary.verdict.reasons.join("; ")),
    };
    let caveat = match summary.ending {
        None => " (incomplete)",
        Some(Ending::Interrupted) => " (interrupted)",
        Some(Ending::Completed | Ending::GaveUp) => "",
    };
    lines.labelled("Verdict", verdict + caveat);
    lines.0
}

fn add_requests(summary: &Summary, lines: &mut Lines) {
    let counts = summary.requests;
    let [succeeded, failed, cancelled] =
        [counts.succeeded, counts.failed, counts.cancelled].map(whole);
    let mut text = format!("{succeeded} succeeded, {failed} failed, {cancelled} cancelled");
    if counts.resent > 0 {
        text += &format!("; {} sent again after a stale connection", whole(counts.resent));
    }
    lines.labelled("Requests", text);
    summary.failures.iter().for_each(|group| lines.labelled("Failed", describe_failures(group)));
}

fn describe_failures(group: &FailureGroup) -> String {
    let cause = match group.cause {
        Cause::Connect => "could not connect",
        Cause::Tls => "TLS failed",
        Cause::ClientResources => "the client ran out of descriptors or ports",
        Cause::Disconnected => "connection lost",
        Cause::Timeout => "timed out",
        Cause::ContextOverflow => "context overflow",
        Cause::Overloaded => "overloaded",
        Cause::HttpStatus => "refused",
        Cause::ServerError => "error within the reply",
        Cause::Truncated => "reply cut short",
        Cause::EmptyReply => "empty reply",
        Cause::Malformed => "unreadable reply",
    };
    let status = group.http_status.map(|status| format!(" (HTTP {status})")).unwrap_or_default();
    let message: String = group.first_message.chars().take(MAX_MESSAGE_CHARS).collect();
    let ellipsis = if message.len() < group.first_message.len() { "…" } else { "" };
    format!("{} × {cause}{status}: {}{ellipsis}", whole(group.count), printable(&message))
}

fn add_rates(summary: &Summary, lines: &mut Lines) {
    if let Some(rates) = summary.throughput {
        let [output, input, total] =
            [rates.output_tokens_per_s, rates.input_tokens_per_s, rates.total_tokens_per_s]
                .map(figure);
        lines.labelled("Throughput", format!("{output} output + {input} input = {total} tokens/s"));
        let [requests, window, in_flight] =
            [rates.requests_per_s, rates.window_s, rates.concurrency].map(figure);
        lines.labelled(
            "",
            format!("{requests} requests/s over {window} s, with {in_flight} in flight on average"),
        );
    }
    if summary.requests.succeeded == 0 {
        return;
    }
    let cache = summary.cache;
    let observed = match cache.observed_hit_rate.zip(cache.cached_tokens) {
        Some((rate, tokens)) => format!("{} of input ({} tokens)", percent(rate), whole(tokens)),
        None => "not reported by the server".into(),
    };
    let theoretical =
        cache.theoretical_hit_rate.map(|rate| format!("; {} in theory", percent(rate)));
    lines.labelled("Cache hits", observed + &theoretical.unwrap_or_default());
}

fn add_table(summary: &Summary, lines: &mut Lines) {
    type Row<'a> = (&'a str, &'a Option<Distribution>, fn(f64) -> String);

    let (latency, tokens, client) = (&summary.latency_ms, &summary.tokens, &summary.client);
    let rounded = |count: f64| whole(count.round() as u64);
    let rows: [Row; 10] = [
        ("TTFT, ms", &latency.ttft, figure),
        ("First answer, ms", &latency.first_answer, figure),
        ("TPOT, ms", &latency.tpot, figure),
        ("ITL per chunk, ms", &latency.itl, figure),
        ("End to end, ms", &latency.e2e, figure),
        ("Input tokens", &tokens.input, rounded),
        ("Output tokens", &tokens.output, rounded),
        ("Send lag, ms", &client.send_lag_ms, figure),
        ("Upload, ms", &client.upload_ms, figure),
        ("Worst read lag, ms", &client.worst_read_lag_ms, figure),
    ];
    if rows.iter().all(|(_, distribution, _)| distribution.is_none()) {
        return;
    }
    lines.blank();
    lines.row("", ["mean", "p50", "p90", "p99", "max", "n"]);
    let mut method = "exact, interpolated linearly";
    for (label, distribution, format) in rows {
        let Some(own) = distribution else { continue };
        let figures = [own.mean, own.p50, own.p90, own.p99, own.max].map(format);
        lines.row(label, figures.into_iter().chain([whole(own.count)]));
        if own.method == PercentileMethod::Histogram {
            method = "interpolated linearly; within 0.01% where n is over 2,000,000";
        }
    }
    lines.blank();
    lines.labelled("Percentiles", method);
    if let Some(per_chunk) = tokens.per_chunk.filter(|&size| size >= 1.05) {
        lines.labelled("Chunks", format!("{} tokens each on average", figure(per_chunk)));
    }
}

fn add_client(client: &ClientAudit, lines: &mut Lines) {
    let mut add = |label, parts: &[Option<String>]| {
        let known: Vec<_> = parts.iter().flatten().cloned().collect();
        if !known.is_empty() {
            lines.labelled(label, known.join(", "));
        }
    };
    add(
        "Client",
        &[
            client.startup_s.map(|seconds| format!("ready in {} s", figure(seconds))),
            client.cpu_cores.map(|cores| format!("{} cores", figure(cores))),
            client
                .peak_memory_bytes
                .map(|bytes| format!("{} MB at most", whole(bytes / 1_000_000))),
        ],
    );
    add(
        "Reads",
        &[
            client.mean_read_lag_ms.map(|lag| format!("{} ms late on average", figure(lag))),
            client
                .kernel_stamped_share
                .map(|share| format!("{} stamped by the kernel", percent(share))),
            client
                .shared_read_share
                .map(|share| format!("{} of chunks shared one", percent(share))),
        ],
    );
}
