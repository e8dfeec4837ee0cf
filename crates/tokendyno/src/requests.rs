//! Joins the workload's prompts to the wire format, for the engine.

use std::sync::Mutex;

use serde_json::{Map, Value, json};
use tokendyno_engine::{BuildError, Requests};
use tokendyno_plan::{Plan, Secrets};
use tokendyno_record::{LogWriter, Outcome, Phase, Record, Request, SavedBody, TracePlace};
use tokendyno_schedule::RequestId;
use tokendyno_tokenizer::Chat;
use tokendyno_wire::{HttpRequest, Particulars, RequestWriter};
use tokendyno_workload::{Playbook, Prompt, RequestInfo, TraceInfo};

use crate::ranks::{OwnPlays, Share};

pub struct PlannedRequests<'a> {
    playbook: &'a Playbook,
    /// The engine numbers only this rank's plays.
    share: Share,
    plan: &'a Plan,
    writer: RequestWriter<'a>,
    saved: Option<Mutex<LogWriter>>,
}

impl<'a> PlannedRequests<'a> {
    pub fn new(
        &OwnPlays(playbook, share): &OwnPlays<'a>,
        plan: &'a Plan,
        secrets: &Secrets,
        saved: Option<LogWriter>,
    ) -> Self {
        Self {
            playbook,
            share,
            plan,
            writer: RequestWriter::new(&plan.target, secrets),
            saved: saved.map(Mutex::new),
        }
    }

    /// The counts of messages, of their tokens, and of their tokens in the template.
    fn count(
        &self,
        info: &RequestInfo,
        prompt: &Prompt,
    ) -> Result<(u32, u32, Option<u32>), BuildError> {
        let tokenizer = self.playbook.pool().tokenizer();
        let field = |name| info.verbatim.and_then(|own| own.fields.get(name));
        let given = field("messages").and_then(Value::as_array);
        let (mut messages, mut tokens) =
            (prompt.escaped_messages().len(), prompt.tokens() as usize);
        if messages == 0 && prompt.ids.is_none() {
            let contents = given
                .into_iter()
                .flatten()
                .map(|message| &message["content"])
                .chain(field("prompt"));
            let parts = contents.flat_map(|content| {
                content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice)
            });
            let texts = parts.filter_map(|part| part.as_str().or(part["text"].as_str()));
            (messages, tokens) = (
                given.map_or(1, Vec::len),
                texts.map(|text| tokenizer.count(text)).sum::<Result<_, _>>()?,
            );
        }
        let templated = (self.plan.client.count_template && self.plan.target.api.takes_messages())
            .then(|| {
                let own = || {
                    prompt
                        .messages()
                        .map(|(role, text)| json!({ "role": role.name(), "content": text }))
                        .collect()
                };
                let tools = field("tools").and_then(Value::as_array).cloned();
                tokenizer.encode_chat(&Chat {
                    tools,
                    ..Chat::to_answer(given.cloned().unwrap_or_else(own))
                })
            });
        Ok((messages as u32, tokens as u32, templated.transpose()?.map(|ids| ids.len() as u32)))
    }

    fn request_id(&self, id: RequestId, info: &RequestInfo) -> String {
        match (&self.plan.target.request_id_prefix, self.playbook.number(id.play)) {
            (Some(prefix), Some(number)) if id.node == 0 && !id.is_warmup => {
                format!("{prefix}{number}")
            }
            (prefix, _) => format!("{}{}", prefix.as_deref().unwrap_or_default(), info.id),
        }
    }

    fn save(&self, id: &str, bytes: &HttpRequest) -> Result<(), BuildError> {
        if let Some(log) = &self.saved {
            let line = SavedBody { id: id.into(), body: serde_json::from_slice(&bytes.body)? };
            let mut log = log.lock().expect("writing does not panic");
            log.append(&line).and_then(|()| log.flush())?;
        }
        Ok(())
    }
}

impl Requests for PlannedRequests<'_> {
    fn build(&self, id: RequestId) -> Result<(Request, HttpRequest), BuildError> {
        let (server, id) = (self.server(id), self.share.request(id));
        let (info, prompt) =
            (self.playbook.info(id), self.playbook.prompt(id, self.plan.target.api)?);
        let model = info.model % self.plan.target.models.len() as u32;
        let (request_id, given) =
            (self.request_id(id, &info), info.verbatim.map(|own| &own.fields));
        let with_ids = prompt.ids.as_ref().map(|ids| {
            Map::from_iter(
                given.cloned().into_iter().flatten().chain([("prompt".into(), json!(ids))]),
            )
        });
        let particulars = Particulars {
            request: &request_id,
            session: info.session,
            parent_session: info.parent_session,
            is_last_turn: info.is_last_turn,
            server,
            model: model as usize,
            max_tokens: info.max_tokens,
            fields: with_ids.as_ref().or(given),
            is_whole: info.verbatim.is_some_and(|own| own.is_whole),
        };
        let bytes = self.writer.write(&particulars, prompt.escaped_messages());
        let (messages, input_tokens, templated_tokens) = self.count(&info, &prompt)?;
        let request = Request {
            id: request_id,
            session: info.session.to_string(),
            parent_session: info.parent_session.map(|session| session.to_string()),
            phase: if id.is_warmup { Phase::Warmup } else { Phase::Profiling },
            lane: 0,
            play: id.play,
            stream: info.stream,
            turn: info.turn,
            model,
            server: server as u32,
            input_tokens: if self.plan.counts_tokens() { input_tokens } else { 0 },
            templated_tokens,
            messages,
            max_tokens: info.max_tokens.unwrap_or(0),
            trace: info.trace.map(|trace| place(&trace, info.is_last_turn)),
        };
        self.save(&request.id, &bytes)?;
        Ok((request, bytes))
    }

    fn approximate_bytes(&self, id: RequestId) -> Option<usize> {
        let id = self.share.request(id);
        let info = self.playbook.info(id);
        let awaits_reply = info.turn > 0 && self.playbook.quotes_replies(id.play);
        (!awaits_reply).then(|| self.playbook.pool().bytes_for(info.input_tokens))
    }

    /// A play keeps to one server, which has its cache.
    fn server(&self, id: RequestId) -> usize {
        (self.share.play(id.play) % (1 + self.plan.target.more_urls.len() as u64)) as usize
    }

    fn heard(&self, id: RequestId, record: &Record) {
        if let (Outcome::Succeeded, Some(text)) = (&record.outcome, &record.reply.text) {
            self.playbook.hear(self.share.request(id), &text.answer);
        }
    }

    fn retire(&self, play: u64) {
        self.playbook.forget(self.share.play(play));
    }
}

fn place(trace: &TraceInfo, is_last_turn: bool) -> TracePlace {
    TracePlace {
        id: trace.id.into(),
        conversation: trace.conversation.into(),
        position: trace.position.map(|position| (position.outer, position.inner)),
        is_last_turn,
        pass: trace.pass,
        hit_blocks: trace.hit_blocks,
        total_blocks: trace.total_blocks,
    }
}
