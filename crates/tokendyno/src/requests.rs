//! Joins the workload's prompts to the wire format, for the engine.

use tokendyno_engine::{BuildError, Requests};
use tokendyno_plan::{Api, ApiKey, Target};
use tokendyno_record::{Phase, Request, TracePlace};
use tokendyno_schedule::RequestId;
use tokendyno_wire::{HttpRequest, Identity, RequestWriter};
use tokendyno_workload::Playbook;

pub struct PlannedRequests<'a> {
    playbook: &'a Playbook,
    writer: RequestWriter,
    api: Api,
    models: u32,
}

impl<'a> PlannedRequests<'a> {
    pub fn new(playbook: &'a Playbook, target: &Target, key: Option<&ApiKey>) -> Self {
        let writer = RequestWriter::new(target, key);
        Self { playbook, writer, api: target.api, models: target.models.len() as u32 }
    }
}

impl Requests for PlannedRequests<'_> {
    fn build(&self, id: RequestId) -> Result<(Request, HttpRequest), BuildError> {
        let (info, prompt) = (self.playbook.info(id), self.playbook.prompt(id, self.api)?);
        let model = info.model % self.models;
        let identity = Identity {
            request: info.id,
            session: info.session,
            parent_session: info.parent_session,
        };
        let bytes = self.writer.write(
            &identity,
            model as usize,
            prompt.escaped_messages(),
            info.max_tokens,
        );
        let request = Request {
            id: info.id.to_string(),
            phase: Phase::Profiling,
            lane: 0,
            play: id.play,
            stream: info.stream,
            turn: info.turn,
            model,
            input_tokens: prompt.tokens(),
            messages: prompt.escaped_messages().len() as u32,
            max_tokens: info.max_tokens,
            trace: info.trace.map(|trace| TracePlace {
                id: trace.id.into(),
                conversation: trace.conversation.into(),
                pass: trace.pass,
                hit_blocks: trace.hit_blocks,
                total_blocks: trace.total_blocks,
            }),
        };
        Ok((request, bytes))
    }

    fn approximate_bytes(&self, id: RequestId) -> usize {
        self.playbook.pool().bytes_for(self.playbook.info(id).input_tokens)
    }
}
