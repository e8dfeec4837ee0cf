use serde::{Deserialize, Serialize};

use crate::Timeline;

/// One line of `records.jsonl`: everything known about one request. What is unknown is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// What was sent, and its place in the load.
    pub request: Request,
    /// When it was due, sent and answered.
    pub times: Times,
    /// Whether it succeeded, failed or was cancelled.
    pub outcome: Outcome,
    /// What came back, even if the request then failed.
    pub reply: Reply,
    /// What the client's connection and reads added to it.
    pub transport: Transport,
}

/// What was sent, and its place in the load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The `X-Request-ID` header.
    pub id: String,
    /// The id of its conversation, as sent in the session headers.
    #[serde(default, rename = "session", skip_serializing_if = "String::is_empty")]
    pub conversation_id: String,
    /// The main conversation's id, if this request is on another branch.
    #[serde(default, rename = "parent_session", skip_serializing_if = "Option::is_none")]
    pub parent_conversation_id: Option<String>,
    /// Whether it counts in the figures.
    pub phase: Phase,
    /// The concurrency slot that its session held.
    #[serde(rename = "lane")]
    pub slot: u32,
    /// The number of its session in the run.
    #[serde(rename = "play")]
    pub session: u64,
    /// The conversation within its session. The main one is 0.
    #[serde(rename = "stream")]
    pub branch: u32,
    /// Its position in its conversation, from 0.
    pub turn: u32,
    /// The name of its class, if the plan has classes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// Index into the plan's models or, in a mix, into those of its load.
    pub model: u32,
    /// Index into the plan's URLs.
    #[serde(default)]
    pub server: u32,
    /// Our count of the text sent, with its marker and without the server's chat template.
    /// 0 in a run without a tokenizer.
    pub input_tokens: u32,
    /// With the template, if the plan asks for that count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub templated_tokens: Option<u32>,
    /// The number of messages in its prompt.
    pub messages: u32,
    /// The cap on its output tokens, or 0 if it has none.
    pub max_tokens: u32,
    /// The texts that it asks to embed, or the documents to rank. 0 for generation.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub inputs: u32,
    /// The images in its prompt.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub images: u32,
    /// For a later turn of a log: when the log has it, counted from the measurement's start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled_ns: Option<u64>,
    /// If it was chosen to be cancelled on purpose, how long after its last byte.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancel_after_ns: Option<u64>,
    /// Its place in its session's graph, from which its prompt can be built again.
    #[serde(skip)]
    pub node: u32,
    /// What the reply to a request for embeddings or rerank must hold.
    #[serde(skip)]
    pub expected: Option<Expected>,
    /// Its origin, if it replays a trace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<TracePlace>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// What the reply to a request for embeddings or rerank must hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expected {
    /// A vector for each input, of this length if the request names one.
    Vectors(Option<u32>),
    /// Numbers of any shape for each input, as vLLM's `/pooling` gives them.
    Tensors,
    /// Scores for this many of the documents.
    Scores(u32),
}

impl Record {
    /// Whether the client closed its connection on purpose, before the reply had ended.
    pub fn was_abandoned(&self) -> bool {
        let due = self.times.written_ns.zip(self.request.cancel_after_ns);
        self.outcome == Outcome::Cancelled
            && due.is_some_and(|(written, after)| self.times.ended_ns >= written + after)
    }
}

/// The part of a run in which a request was sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Before the measurement. Such a request counts in no figure.
    Warmup,
    /// The measurement itself, under aiperf's name for it.
    #[default]
    Profiling,
}

/// One line of `requests.jsonl`. A body that was built may never have been sent.
#[derive(Serialize, Deserialize)]
pub struct SavedBody {
    /// The same as [`Request::id`] in its record.
    pub id: String,
    /// The JSON that was built for sending.
    pub body: Box<serde_json::value::RawValue>,
}

/// Where a request comes from in a trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TracePlace {
    /// The trace's id in its corpus.
    pub id: String,
    /// The conversation's name within the trace, such as `ID::sa:AGENT` for a subagent.
    pub conversation: String,
    /// Its index in a Weka trace's `requests` and, within a subagent, in that one's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<(u32, Option<u32>)>,
    /// No later request of the trace belongs to its conversation.
    #[serde(default)]
    pub is_last_turn: bool,
    /// How often the corpus was replayed in full before.
    pub pass: u64,
    /// Leading blocks that an earlier request of the trace also had.
    pub hit_blocks: u32,
    /// The number of blocks in its prompt, of which `hit_blocks` is a part.
    pub total_blocks: u32,
}

/// Nanoseconds since the run's start, on one monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Times {
    /// When the schedule called for it to be sent.
    pub due_ns: u64,
    /// How long before that it had arrived, and waited for a concurrency slot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queued_ns: Option<u64>,
    /// Just before the first byte was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent_ns: Option<u64>,
    /// When the kernel had taken the last byte.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written_ns: Option<u64>,
    /// When the reply's first byte arrived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_ns: Option<u64>,
    /// When the reply was complete, or the request failed or was cancelled.
    pub ended_ns: u64,
}

impl Times {
    /// When the request was sent or, if it never was, when it was due. It is never after its end.
    pub fn start_ns(&self) -> u64 {
        self.sent_ns.unwrap_or(self.due_ns).min(self.ended_ns)
    }
}

/// How a request ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Outcome {
    /// The whole reply arrived, and held no error.
    #[default]
    Succeeded,
    /// The connection, the status or the reply was at fault.
    Failed(Failure),
    /// Cut off by the end of the run. Only the run as a whole shows whether it had hung.
    Cancelled,
}

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The class by which reports group failures.
    pub cause: Cause,
    /// The server's own words, where it gave any.
    pub message: String,
}

impl Failure {
    /// Keeps `message` as it is. Secrets are removed when the record is written.
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }
}

/// The class of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// No connection could be opened.
    Connect,
    /// TLS failed, as with an untrusted certificate.
    Tls,
    /// This machine ran out of descriptors or ports.
    ClientResources,
    /// The connection closed before the reply was complete.
    Disconnected,
    /// It passed one of the plan's time limits.
    Timeout,
    /// The server said that the request does not fit its context.
    ContextOverflow,
    /// Status 429, 503 or 529.
    Overloaded,
    /// Any other status that is no success.
    HttpStatus,
    /// An error inside a reply whose status was 200.
    ServerError,
    /// The body ended properly, but the generation had not.
    Truncated,
    /// Neither output nor a finish reason.
    EmptyReply,
    /// The reply could not be decoded, or was larger than our limits.
    Malformed,
    /// Its vectors or scores are too few or too many, have the wrong length, or are not finite.
    WrongResults,
    /// The end of the run found it silent for far longer than any other reply. No record has this cause; the analysis gives it.
    Hung,
}

impl Cause {
    /// A few words for people.
    pub fn label(self) -> &'static str {
        match self {
            Self::Connect => "could not connect",
            Self::Tls => "TLS failed",
            Self::ClientResources => "the client ran out of descriptors or ports",
            Self::Disconnected => "connection lost",
            Self::Timeout => "timed out",
            Self::ContextOverflow => "context overflow",
            Self::Overloaded => "overloaded",
            Self::HttpStatus => "refused",
            Self::ServerError => "error within the reply",
            Self::Truncated => "reply cut short",
            Self::EmptyReply => "empty reply",
            Self::Malformed => "unreadable reply",
            Self::WrongResults => "wrong vectors or scores",
            Self::Hung => "hung",
        }
    }
}

/// What the server sent back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// `None` if no response head arrived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,
    /// The server's reason for ending the output, such as `length`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<String>,
    /// The wait that the server asked for before another try, in milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u32>,
    /// The token counts that the server reported.
    #[serde(default)]
    pub usage: Usage,
    /// Our count of the output, made only when the server gave no final one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counted_tokens: Option<u32>,
    /// When each chunk arrived, and what it held.
    #[serde(default, skip_serializing_if = "Timeline::is_empty")]
    pub timeline: Timeline,
    /// The output itself, if the plan saves replies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<ReplyText>,
    /// The length of its vectors, if it has embeddings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dimensions: Option<u32>,
    /// Vectors or scores as they came, until another thread than the socket's has checked them.
    #[serde(skip)]
    pub unchecked: Vec<u8>,
}

impl Reply {
    /// The wait that the server asked for before another try.
    pub fn retry_after(&self) -> Option<std::time::Duration> {
        self.retry_after_ms.map(|wait| std::time::Duration::from_millis(wait.into()))
    }
}

/// The server's token counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The prompt's tokens, with the server's chat template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<u32>,
    /// The generated tokens, with any reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<u32>,
    /// The part of `input` that came from the prefix cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached: Option<u32>,
    /// The part of `output` that was reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<u32>,
}

/// A reply's output, joined over its chunks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplyText {
    /// What the server marked as reasoning.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    /// The text that is neither reasoning nor a tool call.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub answer: String,
    /// Each call's name and arguments, as they arrived.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tool_calls: String,
    /// What each piece of that belongs to, and where it ends.
    #[serde(skip)]
    pub call_parts: Vec<(crate::CallPart, usize)>,
}

impl ReplyText {
    /// All three texts, such as for removing secrets from them.
    pub fn parts_mut(&mut self) -> [&mut String; 3] {
        [&mut self.reasoning, &mut self.answer, &mut self.tool_calls]
    }
}

/// The client's own part in a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transport {
    /// How long its connection took to open, if it was the first request on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connect_ns: Option<u64>,
    /// How much of that came after the request was due.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connect_wait_ns: Option<u64>,
    /// A kept-alive connection closed before any reply, so the request went again on a new one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resent: bool,
    /// The number of writes in which the request was sent.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub writes: u32,
    /// How much of the request's body was sent.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub sent_bytes: u32,
    /// How much of the reply's body came, without HTTP's framing.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub received_bytes: u32,
    /// The number of socket reads that brought its reply.
    pub reads: u32,
    /// How long those reads came after their bytes.
    pub read_lag: ReadLag,
}

/// How long bytes lay in the kernel before we read them, over the reads that it stamped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReadLag {
    /// The number of reads that had a kernel timestamp.
    pub stamped_reads: u32,
    /// The sum of their lags, in nanoseconds.
    pub total_ns: u64,
    /// The longest of their lags, in nanoseconds.
    pub max_ns: u64,
}
