//! One real generation on each server, sent just as the load will be, and what it shows.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde_json::{Map, Value, json};
use tokendyno_engine::{BuildError, Observer, Options, Requests, Timeouts};
use tokendyno_plan::{Plan, UsageReports};
use tokendyno_record::{Cause, CheckStatus, Outcome, Record, Request};
use tokendyno_report::whole;
use tokendyno_schedule::{Graph, Limits, Plays, RequestId, Rules, Scheduler};
use tokendyno_tokenizer::Chat;
use tokendyno_wire::{HttpRequest, Particulars, RequestWriter};
use tokendyno_workload::{Dataset, Playbook, Prompt};

use super::servers::{POLL_INTERVAL, Servers};
use super::{Checklist, Order};

const INPUT_TOKENS: u32 = 400;
const OUTPUT_TOKENS: u32 = 16;
/// A cold server compiles kernels for its first generation.
const TIMEOUT: Duration = Duration::from_secs(180);
/// How long a server that is full gets, even if no wait was asked for.
const MIN_WAIT: Duration = Duration::from_secs(2);

pub(super) fn check(
    order: &Order,
    plan: &Plan,
    playbook: &Playbook,
    servers: &Servers,
    list: &mut Checklist,
) {
    if order.probes.no_preflight {
        return list.warn("probes", ["The server was not probed, because of --no-preflight."]);
    }
    let limit = servers.context_limit(plan);
    let tokens =
        limit.map_or(INPUT_TOKENS, |limit| (limit / 4).clamp(1, INPUT_TOKENS.into()) as u32);
    let mut template_tokens = 0;
    for server in 0..servers.endpoints.len() {
        let prober = Prober { order, plan, playbook, servers, server };
        let Some(probe) = list.check("generation", prober.ask(tokens), Probe::describe) else {
            return;
        };
        template_tokens =
            probe.record.reply.usage.input.unwrap_or(0).saturating_sub(probe.prompt.tokens());
        // The others are taken to be like the first.
        if server == 0 {
            check_reply(plan, &probe.record, list);
            if plan.counts_tokens() {
                prober.check_tokens(&probe, tokens, list);
            }
        }
    }
    if plan.counts_tokens() {
        check_context(playbook.dataset(), limit, template_tokens, list);
    }
}

fn check_reply(
    plan @ Plan { target, .. }: &Plan,
    Record { reply, .. }: &Record,
    list: &mut Checklist,
) {
    match (reply.usage.output, target.usage) {
        (Some(_), _) => list.add("usage", CheckStatus::Passed, "the server counts tokens"),
        (None, UsageReports::None) => list.add("usage", CheckStatus::Unknown, "not asked for"),
        (None, _) if !plan.counts_tokens() => list.warn("usage", ["The server reports no usage, so tokens are not counted; give --tokenizer."]),
        (None, _) => list.warn("usage", ["The server reports no usage, so replies will be tokenized here; have it report usage."]),
    }
    let stops_early = reply
        .usage
        .output
        .map_or(reply.finish_reason.as_deref() == Some("stop"), |tokens| tokens < OUTPUT_TOKENS);
    match (target.ignore_eos, stops_early) {
        (true, true) => list.warn("ignore_eos", ["The server ended a reply early in spite of ignore_eos, so outputs will be short; use one that honours it."]),
        (true, false) => list.add("ignore_eos", CheckStatus::Passed, "a reply ran to its cap"),
        (false, _) => {}
    }
}

fn check_context(
    dataset: &Dataset,
    limit: Option<u64>,
    template_tokens: u32,
    list: &mut Checklist,
) {
    let Some(limit) = limit else {
        return list.add("context", CheckStatus::Unknown, "the server does not tell its limit");
    };
    let needed = dataset.longest_context() + u64::from(template_tokens);
    let prompt = if let Dataset::Synthetic(own) = dataset {
        own.input_tokens.get() + own.prefix_tokens
    } else {
        0
    };
    if u64::from(prompt) + u64::from(template_tokens) >= limit {
        list.add("context", CheckStatus::Failed, format!("no prompt of {prompt} tokens fits the server's context of {limit}; lower --input-tokens"));
    } else if needed > limit {
        let finding = format!(
            "The longest request needs {needed} tokens of context, and the server has {limit}"
        );
        list.warn("context", [format!("{finding}; raise its limit, or shorten the workload (for traces, with --max-context-length).")]);
    } else {
        list.add(
            "context",
            CheckStatus::Passed,
            format!("{} of {} tokens at most", whole(needed), whole(limit)),
        );
    }
}

pub(super) struct Prober<'a> {
    pub order: &'a Order,
    pub plan: &'a Plan,
    pub playbook: &'a Playbook,
    servers: &'a Servers,
    server: usize,
}

pub(super) struct Probe {
    pub prompt: Prompt,
    /// What the server should count, with its template or BOS.
    pub expected: u32,
    record: Record,
}

impl Probe {
    fn describe(&self) -> String {
        let times = self.record.times;
        format!(
            "a reply came in {} ms",
            whole(times.ended_ns.saturating_sub(times.sent_ns.unwrap_or(0)) / 1_000_000)
        )
    }

    pub fn excess(&self) -> Option<i64> {
        Some(i64::from(self.record.reply.usage.input?) - i64::from(self.expected))
    }
}

impl Prober<'_> {
    pub fn ask(&self, tokens: u32) -> Result<Probe> {
        let (prompt, deadline) =
            (self.playbook.probe(tokens)?, Instant::now() + self.order.wait.max(MIN_WAIT));
        loop {
            let record = self.send(&prompt)?;
            let Outcome::Failed(failure) = &record.outcome else {
                return Ok(Probe { expected: self.expected(&prompt), prompt, record });
            };
            if failure.cause != Cause::Overloaded || Instant::now() >= deadline {
                let status = record
                    .reply
                    .http_status
                    .map(|status| format!("HTTP {status}, "))
                    .unwrap_or_default();
                let said: String =
                    self.order.secrets.redact(&failure.message).chars().take(400).collect();
                let advice = if said.contains("ignore_eos") {
                    "add --no-ignore-eos"
                } else {
                    "look in its log, and check the model, the API and the route"
                };
                return Err(anyhow!(
                    "the server failed a short request ({status}{:?}): {}; {advice}",
                    failure.cause,
                    said.replace('\n', " ")
                ));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn send(&self, prompt: &Prompt) -> Result<Record> {
        let timeouts = Timeouts::of(self.plan);
        let options = Options {
            endpoints: self.servers.endpoints.clone(),
            io_threads: 1,
            builder_threads: 1,
            timeouts: Timeouts {
                request: timeouts.request.into_iter().chain([TIMEOUT]).min(),
                ..timeouts
            },
            give_up_after: TIMEOUT,
            backs_off: false,
            overflow_phrases: None,
        };
        let (request, mut heard) = (OneRequest { prober: self, prompt }, Heard(None));
        let rules = Rules {
            lanes: 1,
            limits: Limits { plays: Some(1), ..Limits::default() },
            ..Rules::default()
        };
        tokendyno_engine::run(&options, Scheduler::new(&request, rules), &request, &mut heard)?;
        heard.0.ok_or_else(|| anyhow!("the probe was not sent"))
    }

    fn expected(&self, prompt: &Prompt) -> u32 {
        let (tokenizer, target) = (self.playbook.pool().tokenizer(), &self.plan.target);
        let Some((_, text)) = prompt.messages().next() else { return prompt.tokens() };
        let mut chat = Chat::to_answer(vec![json!({ "role": "user", "content": text })]);
        chat.kwargs.extend(
            target
                .extra_body
                .get("chat_template_kwargs")
                .and_then(Value::as_object)
                .cloned()
                .unwrap_or_default(),
        );
        let ids = if target.api.takes_messages() {
            tokenizer.encode_chat(&chat)
        } else {
            tokenizer.encode_with_special_tokens(&text)
        };
        ids.map_or(prompt.tokens(), |ids| ids.len() as u32)
    }
}

struct OneRequest<'a> {
    prober: &'a Prober<'a>,
    prompt: &'a Prompt,
}

impl Plays for OneRequest<'_> {
    fn graph(&self, _: u64) -> Arc<Graph> {
        Arc::new(Graph::single())
    }
}

impl Requests for OneRequest<'_> {
    fn build(&self, _: RequestId) -> Result<(Request, HttpRequest), BuildError> {
        let (Prober { order, plan, server, .. }, id) =
            (self.prober, format!("preflight-{:016x}", rand::random::<u64>()));
        let fields =
            self.prompt.ids.as_ref().map(|ids| Map::from_iter([("prompt".into(), json!(ids))]));
        let particulars = Particulars {
            request: &id,
            session: &id,
            parent_session: None,
            is_last_turn: true,
            server: *server,
            model: 0,
            max_tokens: Some(OUTPUT_TOKENS),
            fields: fields.as_ref(),
            is_whole: false,
        };
        let mut target = plan.target.clone();
        // The user's own lengths must not make a probe long.
        target.extra_body.retain(|name, _| {
            !matches!(
                name.as_str(),
                "max_tokens" | "max_completion_tokens" | "max_output_tokens" | "min_tokens"
            )
        });
        target.dynamo_session_timeout = None;
        let bytes = RequestWriter::new(&target, &order.secrets)
            .write(&particulars, self.prompt.escaped_messages());
        Ok((Request { server: *server as u32, ..Request::default() }, bytes))
    }

    fn approximate_bytes(&self, _: RequestId) -> Option<usize> {
        None
    }

    fn server(&self, _: RequestId) -> usize {
        self.prober.server
    }
}

struct Heard(Option<Record>);

impl Observer for Heard {
    fn started(&mut self, _: Instant) {}

    fn ended(&mut self, record: Record) {
        self.0 = Some(record);
    }

    fn in_flight(&mut self, _: u64) {}

    fn wants_stop(&self) -> bool {
        crate::signals::have_come()
    }
}
