use std::collections::BTreeMap;

use tokendyno_plan::Plan;
use tokendyno_record::{Cause, Ending, Failure, Outcome, Phase, Record, RunFacts, StoredPlan};

use crate::details::DetailTally;
use crate::pace::PaceTally;
use crate::samples::Samples;
use crate::validity::Latest;
use crate::warnings::{self, Evidence};
use crate::{
    CacheRates, ClientAudit, Course, Details, FailureGroup, Latencies, RequestCounts,
    RequestMetrics, Summary, Throughput, TokenCounts, TokenSource, Validity, Verdict, WarmupCounts,
    share,
};

/// Running totals over records, in any order.
#[derive(Default)]
pub struct Tally {
    counts: RequestCounts,
    warmup: WarmupCounts,
    latest: Latest,
    /// The lowest and the highest number.
    plays: Option<(u64, u64)>,
    failures: BTreeMap<(Cause, Option<u16>), FailureGroup>,
    /// The first send and the last end.
    window_ns: Option<(u64, u64)>,
    in_flight_ns: u128,
    latency: LatencyTally,
    tokens: TokenTally,
    client: ClientTally,
    evidence: Evidence,
    pace: PaceTally,
    course: Course,
    details: DetailTally,
}

#[derive(Default)]
struct LatencyTally {
    ttft: Samples,
    first_answer: Samples,
    tpot: Samples,
    itl: Samples,
    e2e: Samples,
    per_output_token: Samples,
    saw_reasoning: bool,
    zero_gaps: u64,
}

#[derive(Default)]
struct TokenTally {
    input: Samples,
    output: Samples,
    sent: u64,
    cancelled_output: u64,
    hidden_reasoning: u64,
    counted_by_client: u64,
    streamed: u64,
    chunks: u64,
    cached: Option<u64>,
    input_by_server: u64,
    hit_blocks: u64,
    total_blocks: u64,
}

#[derive(Default)]
struct ClientTally {
    send_lag: Samples,
    worst_read_lag: Samples,
    upload: Samples,
    connect: Samples,
    reads: u64,
    stamped_reads: u64,
    read_lag_ns: u64,
}

impl Tally {
    pub fn new(plan: &Plan) -> Self {
        Self { pace: PaceTally::new(plan), ..Self::default() }
    }

    pub fn add(&mut self, record: &Record) {
        self.details.add(record);
        if record.request.phase == Phase::Warmup {
            self.warmup.requests += 1;
            if let Outcome::Failed(failure) = &record.outcome {
                self.warmup.failed += 1;
                self.warmup.first_failure.get_or_insert_with(|| failure.message.clone());
            }
            return;
        }
        self.counts.issued += 1;
        self.counts.resent += u64::from(record.transport.resent);
        let play = record.request.play;
        let (lowest, highest) =
            self.plays.map_or((play, play), |(low, high)| (low.min(play), high.max(play)));
        (self.plays, self.counts.plays) = (Some((lowest, highest)), highest - lowest + 1);
        self.client.add(record);
        self.pace.add(record);
        if record.outcome != Outcome::Succeeded {
            self.course.add(record, &RequestMetrics::of(record, |_| {}));
        }
        if let Some(sent) = record.times.sent_ns {
            let ended = record.times.ended_ns.max(sent);
            let (first, last) = self.window_ns.unwrap_or((sent, ended));
            self.window_ns = Some((first.min(sent), last.max(ended)));
            self.in_flight_ns += u128::from(ended - sent);
        }
        match &record.outcome {
            Outcome::Succeeded => self.add_success(record),
            Outcome::Failed(failure) => self.add_failure(failure, record.reply.http_status),
            Outcome::Cancelled => {
                self.counts.cancelled += 1;
                self.evidence.add_cancelled(record);
                let tokens = record.reply.usage.output.or(record.reply.counted_tokens);
                self.tokens.cancelled_output += u64::from(tokens.unwrap_or(0));
            }
        }
    }

    pub fn summarize(
        mut self,
        plan: &StoredPlan,
        facts: Option<&RunFacts>,
        torn_line: bool,
    ) -> Summary {
        let ending = facts.and_then(|facts| facts.end.as_ref()).map(|end| end.ending);
        if !plan.plan.target.ignore_eos {
            self.counts.short = 0;
        }
        // A run ends early once nothing more is due before its deadline, but that time counts.
        let (stop, began_ns) =
            (&plan.plan.stop, facts.and_then(|facts| facts.measuring_ns).unwrap_or(0));
        if let (Some((_, last)), Some(duration)) = (&mut self.window_ns, stop.duration)
            && ending == Some(Ending::Completed)
            && !plan.plan.is_on_schedule()
            && stop.requests.is_none_or(|limit| self.counts.issued < limit.get())
            && stop.plays.is_none_or(|limit| self.counts.plays < limit.get())
        {
            *last = (*last).max(began_ns + duration.get().as_nanos() as u64);
        }
        let mut failures: Vec<_> = std::mem::take(&mut self.failures).into_values().collect();
        failures.sort_by_key(|group| std::cmp::Reverse(group.count));
        let shared_read_share = share(self.latency.zero_gaps, self.latency.itl.count());
        let (throughput, lanes) =
            (self.throughput(), plan.plan.lanes().filter(|_| !plan.plan.is_open_loop()));
        let mut summary = Summary {
            simulated: plan.simulated,
            ending,
            verdict: Verdict::of(&self.counts, &self.warmup, ending, plan.plan.max_failure_rate),
            validity: Validity::of(plan, &self.counts, ending, self.latest, began_ns),
            warmup: std::mem::take(&mut self.warmup),
            server: None,
            confidence: Default::default(),
            cost: None,
            details: Default::default(),
            warnings: Vec::new(),
            requests: self.counts,
            failures,
            throughput,
            steady: self.course.steady(lanes.unwrap_or(1).into()),
            goodput: self.pace.goodput(&self.counts, throughput.map(|own| own.window_s)),
            open_loop: self.pace.open_loop(),
            latency_ms: self.latency.finish(),
            tokens: self.tokens.counts(),
            cache: self.tokens.cache_rates(),
            client: self.client.finish(facts, shared_read_share),
        };
        self.evidence.torn_line = torn_line;
        self.add_course(&mut summary, facts, began_ns);
        summary.warnings = warnings::find(&summary, &self.evidence, plan);
        summary
    }

    /// All that depends on the order of the requests.
    fn add_course(&mut self, summary: &mut Summary, facts: Option<&RunFacts>, began_ns: u64) {
        let (points, steps) = (
            &mut self.details.points,
            summary.steady.map_or(&[][..], |window| self.course.within(window)),
        );
        points.sort_unstable_by(|a, b| a.sent_s.total_cmp(&b.sent_s));
        summary.confidence = crate::confidence::estimate(summary, points, steps);
        let settled = points.partition_point(|point| {
            summary.steady.is_some_and(|window| point.sent_s < window.start_s)
        });
        self.evidence.drift = crate::confidence::drift(&points[settled..], steps);
        let LatencyTally { ttft, tpot, itl, e2e, .. } = &mut self.latency;
        summary.details = Details {
            tails: [("TTFT", ttft), ("TPOT", tpot), ("ITL", itl), ("End to end", e2e)]
                .map(|(name, samples)| (name, samples.tail()))
                .into(),
            measuring_s: began_ns as f64 / 1e9,
            origin_unix_ns: facts.and_then(RunFacts::origin_unix_ns).unwrap_or(0),
            ..std::mem::take(&mut self.details).finish(&self.course)
        };
    }

    fn add_success(&mut self, record: &Record) {
        let metrics = self.latency.add(record);
        self.counts.succeeded += 1;
        let is_short = metrics.output_tokens.is_some_and(|(tokens, source)| {
            // A recount of text can differ a little from what was generated.
            let slack =
                if source == TokenSource::Client { 2 + record.request.max_tokens / 10 } else { 0 };
            tokens.saturating_add(slack) < record.request.max_tokens
        });
        self.counts.short += u64::from(is_short);
        self.latest.add(record, &metrics);
        self.pace.add_success(record, &metrics);
        self.course.add(record, &metrics);
        self.tokens.add(record, &metrics);
        self.evidence.add(record, &metrics);
        self.details.add_success(record, &metrics);
    }

    fn add_failure(&mut self, Failure { cause, message }: &Failure, http_status: Option<u16>) {
        self.counts.failed += 1;
        self.counts.overflowed += u64::from(*cause == Cause::ContextOverflow);
        let first = || FailureGroup {
            cause: *cause,
            http_status,
            count: 0,
            first_message: message.clone(),
        };
        self.failures.entry((*cause, http_status)).or_insert_with(first).count += 1;
    }

    fn throughput(&self) -> Option<Throughput> {
        let window_ns =
            self.window_ns.map(|(first, last)| last - first).filter(|&window| window > 0)?;
        let window_s = window_ns as f64 / 1e9;
        let input = self.tokens.input.sum() as f64;
        let output = (self.tokens.output.sum() + self.tokens.cancelled_output) as f64;
        Some(Throughput {
            window_s,
            requests_per_s: self.counts.succeeded as f64 / window_s,
            input_tokens_per_s: input / window_s,
            output_tokens_per_s: output / window_s,
            total_tokens_per_s: (input + output) / window_s,
            concurrency: self.in_flight_ns as f64 / window_ns as f64,
        })
    }
}

impl LatencyTally {
    fn add(&mut self, record: &Record) -> RequestMetrics {
        let metrics = RequestMetrics::of(record, |gap| {
            self.itl.add(gap);
            self.zero_gaps += u64::from(gap == 0);
        });
        self.ttft.add_some(metrics.ttft_ns);
        self.first_answer.add_some(metrics.first_answer_ns);
        self.tpot.add_some(metrics.tpot_ns);
        self.e2e.add_some(metrics.e2e_ns);
        self.per_output_token.add_some(
            metrics
                .e2e_ns
                .zip(metrics.output_tokens)
                .and_then(|(time, (tokens, _))| time.checked_div(tokens.into())),
        );
        self.saw_reasoning |= metrics.streamed_reasoning;
        metrics
    }

    fn finish(&mut self) -> Latencies {
        Latencies {
            ttft: self.ttft.milliseconds(),
            first_answer: self.first_answer.milliseconds().filter(|_| self.saw_reasoning),
            tpot: self.tpot.milliseconds(),
            itl: self.itl.milliseconds(),
            per_output_token: self.per_output_token.milliseconds(),
            e2e: self.e2e.milliseconds(),
        }
    }
}

impl TokenTally {
    fn add(&mut self, Record { request, reply, .. }: &Record, metrics: &RequestMetrics) {
        self.input.add(
            reply.usage.input.or(request.templated_tokens).unwrap_or(request.input_tokens).into(),
        );
        self.sent += u64::from(request.input_tokens);
        self.hidden_reasoning += u64::from(metrics.hidden_reasoning_tokens);
        if let Some((tokens, source)) = metrics.output_tokens {
            self.output.add(tokens.into());
            self.counted_by_client += u64::from(source == TokenSource::Client);
            if metrics.output_chunks > 0 {
                self.streamed += u64::from(tokens - metrics.hidden_reasoning_tokens);
                self.chunks += u64::from(metrics.output_chunks);
            }
        }
        // SGLang leaves the figure out when nothing was cached, so such a reply is a full miss.
        if let Some(input) = reply.usage.input {
            self.input_by_server += u64::from(input);
            if let Some(cached) = reply.usage.cached {
                *self.cached.get_or_insert(0) += u64::from(cached);
            }
        }
        if let Some(trace) = &request.trace {
            self.hit_blocks += u64::from(trace.hit_blocks);
            self.total_blocks += u64::from(trace.total_blocks);
        }
    }

    fn counts(&mut self) -> TokenCounts {
        TokenCounts {
            input: self.input.distribution(1.0),
            output: self.output.distribution(1.0),
            input_total: self.input.sum(),
            output_total: self.output.sum(),
            cancelled_output_total: self.cancelled_output,
            sent_total: self.sent,
            hidden_reasoning_total: self.hidden_reasoning,
            counted_by_client: self.counted_by_client,
            per_chunk: share(self.streamed, self.chunks),
        }
    }

    fn cache_rates(&self) -> CacheRates {
        CacheRates {
            cached_tokens: self.cached,
            observed_hit_rate: self.cached.and_then(|cached| share(cached, self.input_by_server)),
            theoretical_hit_rate: share(self.hit_blocks, self.total_blocks),
        }
    }
}

impl ClientTally {
    fn add(&mut self, Record { times, transport, .. }: &Record) {
        let between = |from: Option<u64>, to: Option<u64>| Some(to?.saturating_sub(from?));
        self.send_lag.add_some(between(Some(times.due_ns), times.sent_ns));
        self.upload.add_some(between(times.sent_ns, times.written_ns));
        self.connect.add_some(transport.connect_ns);
        let lag = transport.read_lag;
        self.worst_read_lag.add_some((lag.stamped_reads > 0).then_some(lag.max_ns));
        self.reads += u64::from(transport.reads);
        self.stamped_reads += u64::from(lag.stamped_reads);
        self.read_lag_ns = self.read_lag_ns.saturating_add(lag.total_ns);
    }

    fn finish(&mut self, facts: Option<&RunFacts>, shared_read_share: Option<f64>) -> ClientAudit {
        let end = facts.and_then(|facts| facts.end.as_ref());
        ClientAudit {
            send_lag_ms: self.send_lag.milliseconds(),
            worst_read_lag_ms: self.worst_read_lag.milliseconds(),
            mean_read_lag_ms: share(self.read_lag_ns, self.stamped_reads).map(|nanos| nanos / 1e6),
            upload_ms: self.upload.milliseconds(),
            connect_ms: self.connect.milliseconds(),
            kernel_stamped_share: share(self.stamped_reads, self.reads),
            shared_read_share,
            startup_s: facts.map(|facts| facts.startup_ns as f64 / 1e9),
            cpu_cores: end.and_then(|end| share(end.cpu_ns, end.elapsed_ns)),
            busiest_io_thread_share: end
                .and_then(|end| share(end.io_thread_cpu_ns?, end.elapsed_ns)),
            peak_memory_bytes: end.map(|end| end.peak_memory_bytes),
        }
    }
}
