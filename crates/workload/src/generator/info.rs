//! What is known of a request without building its text.

use std::time::Duration;

use rand::RngExt;
use tokendyno_schedule::RequestId;
use uuid::Uuid;

use super::{RequestGenerator, SessionSpec};
use crate::{Position, Verbatim, random_stream};

/// Everything about a request but its text, and so cheap to compute.
pub struct RequestInfo<'a> {
    /// Unique to this request and this run.
    pub id: Uuid,
    /// The id that session-affinity headers carry. Each branch of each session has a different one.
    pub conversation_id: Uuid,
    /// The root branch's conversation id, or `None` in the root branch itself.
    pub parent_conversation_id: Option<Uuid>,
    /// Its branch of the session. 0 is the root.
    pub branch: u32,
    /// Its index within that branch, from 0.
    pub turn: u32,
    /// Whether it is the last request of its branch.
    pub is_last_turn: bool,
    /// An index into the plan's models, modulo their number. A Weka trace's models are numbered in
    /// order of first appearance.
    pub model: u32,
    /// The prompt's length, without the cache-bust marker and the server's earlier replies.
    pub input_tokens: u32,
    /// The cap on output tokens. `None` if the workload sets none.
    pub max_tokens: Option<u32>,
    /// Where it comes from, if it replays a trace.
    pub trace: Option<TraceInfo<'a>>,
    /// The body fields that its row of a file gives.
    pub verbatim: Option<&'a Verbatim>,
    /// For a later turn on a schedule, its recorded time at the replay's speed.
    pub scheduled: Option<Duration>,
    /// The class that its row names.
    pub class: Option<&'a str>,
}

/// The place of a request in the trace that it replays.
pub struct TraceInfo<'a> {
    /// The id of the Weka trace or the log's session.
    pub id: &'a str,
    /// The name of its branch, which for the root is the trace's id.
    pub conversation: &'a str,
    /// Where a Weka trace lists it. `None` for a log.
    pub position: Option<Position>,
    /// How many times the whole dataset had been replayed before, from 0.
    pub pass: u64,
    /// The leading blocks that a cache which never evicts would hit.
    pub hit_blocks: u32,
    /// The number of block ids in its recorded prompt.
    pub total_blocks: u32,
}

impl RequestGenerator {
    /// Describes a request without building its text.
    pub fn info(&self, request: RequestId) -> RequestInfo<'_> {
        let RequestId { session, node, is_warmup } = request;
        let conversation_id = |branch| self.uuid(b's', session, branch);
        let mut info = RequestInfo {
            id: self.uuid(if is_warmup { b'w' } else { b'r' }, session, node),
            conversation_id: conversation_id(0),
            parent_conversation_id: None,
            branch: 0,
            turn: node,
            is_last_turn: true,
            model: match self.draws_models {
                // This text seeds the draw, so rewording it would change every seed's models.
                true => self.routing.drawn_model(
                    random_stream(self.seed, &format!("model of play {session}")).random(),
                ),
                false => self.routing.model_in_turn(self.number(session).unwrap_or(session)),
            },
            input_tokens: 0,
            max_tokens: None,
            trace: None,
            verbatim: None,
            class: None,
            scheduled: None,
        };
        match self.spec(session) {
            SessionSpec::Warmup => {
                let first = self.info(RequestId::new(self.warmup_sessions, 0));
                (info.input_tokens, info.max_tokens) =
                    (first.input_tokens.max(1), first.max_tokens.or_else(|| first.verbatim?.cap()));
            }
            SessionSpec::Listed(first) => {
                let entry = first.turn(node);
                (info.input_tokens, info.max_tokens) = (entry.input_tokens, entry.output_tokens);
                info.is_last_turn = node as usize == first.later.len();
                info.verbatim = entry.verbatim.as_deref();
            }
            SessionSpec::Prompt(chat) => {
                let (input, output) = self.lengths.of(chat.serial(node));
                (info.input_tokens, info.max_tokens) =
                    (chat.settings.prefix_tokens + input, output);
                info.is_last_turn = node + 1 == chat.turns();
            }
            SessionSpec::Trace { trace, pass, .. } => {
                let turn = &trace.turns()[node as usize];
                (info.conversation_id, info.parent_conversation_id) = (
                    conversation_id(turn.branch),
                    (turn.branch > 0).then_some(info.conversation_id),
                );
                (info.branch, info.turn, info.is_last_turn) =
                    (turn.branch, turn.number, trace.ends_branch(node));
                info.model = if self.routing.has_weights() { info.model } else { turn.model };
                info.input_tokens = turn.input_tokens;
                info.max_tokens = Some(if is_warmup { 1 } else { turn.max_tokens });
                info.trace = Some(TraceInfo {
                    id: trace.id(),
                    conversation: trace.conversation(turn.branch),
                    position: Some(turn.position),
                    pass,
                    hit_blocks: turn.hit_blocks,
                    total_blocks: turn.total_blocks(),
                });
            }
            SessionSpec::Log { log, session, pass } => {
                let (row, id) = (&session.rows[node as usize], &session.id);
                let times = row
                    .timestamp
                    .zip(log.sessions[0].rows[0].timestamp)
                    .filter(|_| log.on_schedule && node > 0);
                info.scheduled =
                    times.map(|(own, first)| self.timing.scaled(own.saturating_sub(first)));
                (info.input_tokens, info.max_tokens) = (row.input_tokens(), row.max_tokens);
                (info.is_last_turn, info.verbatim) =
                    (node as usize + 1 == session.rows.len(), row.verbatim.as_deref());
                info.class = row.class.as_deref();
                let (hit_blocks, total_blocks) = (row.hit_blocks, row.total_blocks());
                info.trace = Some(TraceInfo {
                    id,
                    conversation: id,
                    position: None,
                    pass,
                    hit_blocks,
                    total_blocks,
                });
            }
        }
        let named = info.verbatim.and_then(|verbatim| self.routing.named_model(verbatim.model()?));
        RequestInfo { model: named.unwrap_or(info.model), ..info }
    }

    /// What `X-Session-ID` says, if the workload has a rule for it.
    pub fn session_name(&self, info: &RequestInfo) -> Option<String> {
        info.trace.as_ref().filter(|_| self.is_mlperf()).map(|trace| match trace.pass {
            0 => trace.id.into(),
            earlier => format!("{}__repeat_{}", trace.id, earlier + 1),
        })
    }

    fn uuid(&self, purpose: u8, session: u64, part: u32) -> Uuid {
        uuid::Builder::from_random_bytes(self.hash(purpose, session, part).to_le_bytes())
            .into_uuid()
    }
}
