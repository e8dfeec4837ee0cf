//! Passes each of the engine's questions on to the load that the request is of.

use std::sync::Mutex;

use tokendyno_engine::{BuildError, RequestSource};
use tokendyno_record::{LogWriter, Outcome, Record, ReplyText, Request};
use tokendyno_schedule::{RequestId, split_session};
use tokendyno_wire::HttpRequest;
use tokendyno_workload::Outline;

use super::requests::PlannedRequests;
use crate::preflight::Load;
use crate::ranks::Shard;

/// The requests of all loads of a run, whose sessions are numbered in turn.
pub struct MixedRequests<'a>(Vec<PlannedRequests<'a>>);

impl<'a> MixedRequests<'a> {
    /// `saved` gets every body that is built.
    pub fn new(loads: &'a [Load], shard: Shard, saved: Option<&'a Mutex<LogWriter>>) -> Self {
        Self(loads.iter().map(|load| PlannedRequests::new(load, shard, saved)).collect())
    }

    pub fn is_mix(&self) -> bool {
        self.0[0].class.is_some()
    }

    /// The load that a request is of, and the request's id within the whole of that load.
    fn locate(&self, id: RequestId) -> (&PlannedRequests<'_>, RequestId) {
        let (index, session) = split_session(id.session, self.0.len());
        (&self.0[index], self.0[index].shard.request(RequestId { session, ..id }))
    }

    /// A record has its session's number in the whole run, over all loads and ranks.
    fn numbered(&self, id: RequestId, request: Request) -> Request {
        self.numbered_in(split_session(id.session, self.0.len()).0, request)
    }

    fn numbered_in(&self, load: usize, request: Request) -> Request {
        Request { session: request.session * self.0.len() as u64 + load as u64, ..request }
    }

    /// The names of a request, given its load's index and its id within the whole of that load.
    pub fn identity(&self, load: usize, id: RequestId) -> Request {
        self.numbered_in(load, self.0[load].identity(id, &self.0[load].generator.info(id)))
    }

    /// Builds such a request once more, and does not save it.
    pub fn build_again(
        &self,
        load: usize,
        id: RequestId,
    ) -> Result<(Request, HttpRequest), BuildError> {
        self.0[load].build(id).map(|(request, bytes)| (self.numbered_in(load, request), bytes))
    }

    /// A request for a virtual server, which needs no text. It also tells whether its length is forced.
    pub fn outline(&self, id: RequestId) -> anyhow::Result<(Request, Outline, bool)> {
        let (load, own) = self.locate(id);
        let (request, outline) = load.outline(own)?;
        Ok((self.numbered(id, request), outline, load.plan.target.ignore_eos))
    }
}

impl RequestSource for MixedRequests<'_> {
    fn build(&self, id: RequestId) -> Result<(Request, HttpRequest), BuildError> {
        let (load, own) = self.locate(id);
        let (request, bytes) = load.build(own)?;
        load.save(&request.id, &bytes)?;
        Ok((self.numbered(id, request), bytes))
    }

    fn may_block(&self) -> bool {
        self.0[0].saved.is_some()
    }

    fn approximate_bytes(&self, id: RequestId) -> Option<usize> {
        let (PlannedRequests { generator, .. }, id) = self.locate(id);
        let info = generator.info(id);
        let awaits_reply = info.turn > 0 && generator.includes_replies(id.session);
        (!awaits_reply).then(|| generator.bytes_of(id, &info))
    }

    fn server(&self, id: RequestId) -> usize {
        let (load, id) = self.locate(id);
        load.generator.server(id.session)
    }

    fn on_response(&self, id: RequestId, record: &Record) {
        let (PlannedRequests { generator, .. }, id) = self.locate(id);
        if let (Outcome::Succeeded, Some(text)) = (&record.outcome, &record.reply.text)
            && generator.includes_replies(id.session)
        {
            generator.on_response(id, &assistant_message(text));
        }
    }

    fn release_session(&self, session: u64) {
        let (load, id) = self.locate(RequestId::new(session, 0));
        load.generator.release_session(id.session);
    }
}

/// What later turns hold of a reply. Chat clients drop its reasoning, unless it has no answer.
fn assistant_message(ReplyText { reasoning, answer, tool_calls, .. }: &ReplyText) -> String {
    let text = if answer.trim().is_empty() { reasoning } else { answer };
    let separator = if text.is_empty() || tool_calls.is_empty() { "" } else { "\n" };
    [text, separator, tool_calls].concat()
}
