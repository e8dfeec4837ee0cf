//! Reads one reply, and says what it holds.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokendyno_plan::Secrets;
use tokendyno_record::{
    CheckPurpose, CheckedReply, FaultKind, Outcome, Record, ReplyFault, ReplyText,
};
use tokendyno_schedule::RequestId;
use tokendyno_workload::{CodeOwner, texts_of};

use super::contract::{Contract, Schemas};
use super::form::{Exchange, ReplyCheck, all_checks};
use super::shortened;
use crate::measure::MixedRequests;
use crate::preflight::Load;

const EXCERPT_BYTES: usize = 400;

/// The request of a load whose prompt a checked request had.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Origin {
    /// An index into the run's loads.
    pub load: usize,
    #[serde(with = "RequestIdFields")]
    pub request: RequestId,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RequestId")]
struct RequestIdFields {
    session: u64,
    node: u32,
    is_warmup: bool,
}

/// What the checks need of a record.
pub struct Finished {
    pub origin: Origin,
    /// The code that it asked for, if it is a probe.
    pub wanted: Option<String>,
    pub facts: CheckedReply,
    has_cap: bool,
    finish_reason: Option<String>,
    text: ReplyText,
}

impl Finished {
    pub fn of(record: &Record, origin: Origin, purpose: CheckPurpose) -> Self {
        let Record { request, reply, outcome, times, .. } = record;
        let facts = CheckedReply {
            id: request.id.clone(),
            purpose,
            session: request.session,
            class: request.class.clone(),
            ended_ns: times.ended_ns,
            input_tokens: reply.usage.input.unwrap_or(request.input_tokens),
            cached_tokens: reply.usage.cached,
            is_unfinished: *outcome != Outcome::Succeeded,
            text: match outcome {
                Outcome::Failed(failure) if purpose != CheckPurpose::Load => {
                    failure.message.clone()
                }
                _ => String::new(),
            },
            ..CheckedReply::default()
        };
        let (finish_reason, text) =
            (reply.finish_reason.clone(), reply.text.clone().unwrap_or_default());
        Self { origin, wanted: None, facts, has_cap: request.max_tokens > 0, finish_reason, text }
    }

    pub fn bytes(&self) -> usize {
        self.parts().iter().map(|text| text.len()).sum()
    }

    /// Whether the cap cut it off while it was still reasoning.
    pub fn was_cut_in_thought(&self) -> bool {
        let is_thinking = self.text.answer.is_empty() && !self.text.reasoning.is_empty()
            || self.text.answer.contains("<think>");
        is_thinking && self.finish_reason.as_deref() == Some("length")
    }

    fn parts(&self) -> [&str; 3] {
        [&self.text.reasoning, &self.text.answer, &self.text.tool_calls]
    }
}

pub struct Judge<'a> {
    loads: &'a [Load],
    requests: &'a MixedRequests<'a>,
    secrets: &'a Secrets,
    schemas: Vec<Schemas>,
    checks: Vec<Box<dyn ReplyCheck>>,
}

impl<'a> Judge<'a> {
    pub fn new(
        loads: &'a [Load],
        requests: &'a MixedRequests<'a>,
        secrets: &'a Secrets,
    ) -> Result<Self> {
        let schemas = |Load { plan, generator, .. }: &Load| match plan.check_replies {
            true => Schemas::of(plan, generator.dataset()),
            false => Ok(Schemas::default()),
        };
        let checks = all_checks(loads[0].generator.pool().tokenizer())?;
        Ok(Self {
            loads,
            requests,
            secrets,
            schemas: loads.iter().map(schemas).collect::<Result<_>>()?,
            checks,
        })
    }

    pub fn judge(&self, reply: &Finished) -> CheckedReply {
        let mut checked = reply.facts.clone();
        let foreign = self.find_codes(reply, &mut checked);
        if !checked.is_unfinished {
            self.check_form(reply, &mut checked);
            let missed = reply
                .wanted
                .as_ref()
                .filter(|code| !reply.parts().iter().any(|text| text.contains(*code)));
            checked.faults.extend(missed.filter(|_| foreign.is_none()).map(|code| ReplyFault {
                kind: FaultKind::Missed,
                detail: format!("it lacks the code {code}"),
            }));
        }
        // Secrets go first, since half of one would not be found.
        for fault in &mut checked.faults {
            fault.detail = shortened(&self.secrets.redact_output(&fault.detail));
        }
        checked.text = match checked.faults.is_empty() {
            true => shortened(&self.secrets.redact(&checked.text)),
            false => excerpt(&self.secrets.redact_output(reply.parts().join("\n").trim()), foreign),
        };
        checked
    }

    /// Returns the first code that is another session's.
    fn find_codes<'r>(&self, reply: &'r Finished, checked: &mut CheckedReply) -> Option<&'r str> {
        let Origin { load: own_load, request } = reply.origin;
        let own = CodeOwner::new(request.session, checked.purpose == CheckPurpose::IdleProbe);
        let mut foreign = None;
        for (index, load) in self.loads.iter().enumerate() {
            let Some(codes) = load.generator.codes() else { continue };
            for (code, owner) in reply.parts().into_iter().flat_map(|text| codes.find(text)) {
                match (index, owner) == (own_load, own) {
                    true => checked.has_own_code = true,
                    false => _ = foreign.get_or_insert((code, index, owner)),
                }
            }
        }
        let (code, load, owner) = foreign?;
        let first = self.requests.identity(load, RequestId::new(owner.session(), 0));
        let place = match owner.is_idle {
            true => "a probe before the load".into(),
            false => {
                format!("session {}, which began with the request {}", first.session, first.id)
            }
        };
        let class = first.class.map(|name| format!(", in the class {name}")).unwrap_or_default();
        let detail = format!("it holds the code {code} of {place}{class}");
        checked.faults.push(ReplyFault { kind: FaultKind::Foreign, detail });
        Some(code)
    }

    fn check_form(&self, reply: &Finished, checked: &mut CheckedReply) {
        let Origin { load, request } = reply.origin;
        let (Load { plan, generator, .. }, is_probe) = (&self.loads[load], reply.wanted.is_some());
        let info = generator.info(request);
        let is_whole = info.verbatim.is_some_and(|row| row.is_whole);
        let of_class = info.class.and_then(|name| plan.classes.get(name));
        let of_probe = is_probe.then(super::probes::unconstraining_fields);
        let contract = Contract([
            of_probe.as_ref().or(of_class.map(|class| &class.extra_body)),
            info.verbatim.map(|row| &row.fields),
            Some(&plan.target.extra_body).filter(|_| !is_whole),
        ]);
        let ignores_eos =
            contract.field("ignore_eos").as_bool().unwrap_or(plan.target.ignore_eos && !is_whole);
        let is_forced =
            ignores_eos && reply.has_cap || contract.field("min_tokens").as_u64() > Some(1);
        // Several choices arrive as one text.
        if !plan.check_replies || is_forced && !is_probe || contract.field("n").as_u64() > Some(1) {
            return;
        }
        let prompt_has = |text: &str| {
            let prompt = generator.prompt(request, plan.target.api);
            prompt.is_ok_and(|prompt| prompt.messages().any(|(_, own)| own.contains(text)))
                || generator
                    .fields(request)
                    .is_some_and(|fields| texts_of(&fields).any(|own| own.contains(text)))
        };
        let exchange = Exchange {
            api: plan.target.api,
            contract,
            schemas: &self.schemas[load],
            text: &reply.text,
            calls: reply.text.calls(),
            finish_reason: reply.finish_reason.as_deref(),
            prompt_has: &prompt_has,
        };
        let faults = self.checks.iter().filter_map(|check| check.check(&exchange));
        checked.faults.extend(faults.map(|(kind, detail)| ReplyFault { kind, detail }));
        checked.is_form_judged = true;
        checked.has_whole_form =
            (contract.has_form() && !is_probe).then(|| exchange.has_whole_form());
    }
}

/// The text around `focus`, or else its start and its end.
fn excerpt(text: &str, focus: Option<&str>) -> String {
    let part = |start: usize, end: usize| {
        &text[text.floor_char_boundary(start)..text.floor_char_boundary(end)]
    };
    let half = EXCERPT_BYTES / 2;
    match focus.and_then(|focus| text.find(focus)) {
        _ if text.len() <= EXCERPT_BYTES => text.into(),
        Some(at) => format!("… {} …", part(at.saturating_sub(half), at + half)),
        None => format!("{} … {}", part(0, half), part(text.len() - half, text.len())),
    }
}
