use tokendyno_record::{Cause, Failure, Outcome, Reply};

use crate::generation::Generation;
use crate::http::{Head, Part, ResponseDecoder};
use crate::sse::EventDecoder;
use crate::{Malformed, failure};

const MAX_ERROR_BYTES: usize = 64 * 1024;
const MAX_WHOLE_REPLY_BYTES: usize = 64 << 20;
/// About four million chunks. It ends a stream that goes on without output.
const MAX_REPLY_BYTES: u64 = 1 << 30;
/// The text and the timeline of a reply without a cap: over two million tokens.
const MAX_UNCAPPED_BYTES: usize = 64 << 20;
/// A reply may pass its cap by this much before it counts as endless.
const SPARE_BYTES: usize = 2 << 20;
const BYTES_PER_TOKEN: usize = 128;
/// JSON that is not decoded yet may hold log probabilities too.
const UNDECODED_BYTES_PER_TOKEN: usize = 4096;

/// Whether a reply is complete after the bytes that were fed so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The response has not ended yet.
    NeedsMore,
    /// The response has ended, or is malformed.
    Over {
        /// Whether the connection can carry another request.
        connection_reusable: bool,
    },
}

/// Decodes the reply to one generation request, streamed or not.
#[derive(Default)]
pub struct ReplyDecoder {
    response: ResponseDecoder,
    head: Option<Head>,
    body: Body,
    generation: Generation,
    fed_bytes: u64,
    body_bytes: u32,
    last_read_ns: u64,
    /// 0 if the request has none.
    max_tokens: u32,
    /// A reply may repeat its prompt.
    request_bytes: usize,
    keeps_body: bool,
}

#[derive(Default)]
enum Body {
    /// Its first byte tells its kind. Content types, and what we asked for, are less reliable.
    #[default]
    Unknown,
    Events(EventDecoder),
    Json(Vec<u8>),
    Error(Vec<u8>),
}

impl ReplyDecoder {
    /// A decoder for a request of this size and output cap, which bound the memory that its reply
    /// may take. A cap of 0 means none.
    pub fn for_request(request_bytes: usize, max_tokens: u32) -> Self {
        Self { request_bytes, max_tokens, ..Self::default() }
    }

    /// A decoder that leaves a successful body to [`check_results`](crate::check_results).
    pub fn for_results() -> Self {
        Self { keeps_body: true, body: Body::Json(Vec::new()), ..Self::default() }
    }

    /// Takes the bytes of one read, and their arrival time in nanoseconds from the send.
    pub fn feed(&mut self, mut bytes: &[u8], at_ns: u64) -> Progress {
        self.fed_bytes += bytes.len() as u64;
        self.last_read_ns = at_ns;
        if let Err(Malformed(problem)) = self.decode(&mut bytes, at_ns) {
            self.generation.fail(Failure::new(Cause::Malformed, problem), at_ns);
            return Progress::Over { connection_reusable: false };
        }
        if !self.response.is_done() {
            return Progress::NeedsMore;
        }
        let keep_alive = self.head.as_ref().is_some_and(|head| head.keep_alive);
        Progress::Over { connection_reusable: keep_alive && bytes.is_empty() }
    }

    /// When `[DONE]` or an error arrived, in nanoseconds from the send. The rest of the body
    /// changes nothing.
    pub fn settled_ns(&self) -> Option<u64> {
        self.generation.settled_ns()
    }

    /// When the last token came, in nanoseconds from the send. Comments, pings and empty deltas do
    /// not count.
    pub fn last_token_ns(&self) -> Option<u64> {
        self.generation.last_token_ns()
    }

    /// The size of the body so far, without HTTP's framing.
    pub fn body_bytes(&self) -> u32 {
        self.body_bytes
    }

    /// Whether the server marks the end of this reply by closing the connection.
    pub fn ends_at_close(&self) -> bool {
        self.response.ends_at_close()
    }

    /// Returns the reply and its outcome. If the body did not reach its end, pass the reason as
    /// `cut_off`. It is the outcome unless the reply had already finished or failed.
    pub fn finish(mut self, cut_off: Option<Outcome>) -> (Reply, Outcome) {
        let (generation, at_ns) = (&mut self.generation, self.last_read_ns);
        let status = self.head.as_ref().map(|head| head.status);
        let retry_after_ms = self.head.as_ref().and_then(|head| head.retry_after_ms);
        match self.body {
            Body::Error(body) => {
                let mut failure = failure::from_server(status, &body);
                match self.head {
                    Some(Head { location: Some(location), .. }) => {
                        failure.message =
                            format!("redirected to {location}; give that address as --url");
                    }
                    Some(Head { coding: Some(coding), .. }) => {
                        failure.message = compressed(&coding)
                    }
                    _ => {}
                }
                generation.fail(failure, at_ns);
            }
            Body::Json(unchecked)
                if self.keeps_body && cut_off.is_none() && generation.settled_ns().is_none() =>
            {
                return (
                    Reply { http_status: status, unchecked, ..Reply::default() },
                    Outcome::Succeeded,
                );
            }
            Body::Json(body) if cut_off.is_none() && !self.keeps_body => {
                generation.on_whole_reply(&body, at_ns)
            }
            Body::Events(mut events) if cut_off.is_none() => {
                events.flush(|name, data| generation.on_unclosed_event(name, data, at_ns));
            }
            _ => {}
        }
        self.generation.note_cap(self.max_tokens);
        let (reply, outcome) = self.generation.finish(cut_off);
        (Reply { http_status: status, retry_after_ms, ..reply }, outcome)
    }

    fn decode(&mut self, bytes: &mut &[u8], at_ns: u64) -> Result<(), Malformed> {
        if self.fed_bytes > MAX_REPLY_BYTES {
            return Err(Malformed::new("the reply is over 1 GiB"));
        }
        while let Some(part) = self.response.next(bytes)? {
            match part {
                Part::Body(bytes) => {
                    self.body_bytes += bytes.len() as u32;
                    self.on_body(bytes, at_ns)?
                }
                Part::Head(head) => {
                    let head = self.head.insert(head);
                    if head.status >= 300 {
                        self.body = Body::Error(Vec::new());
                    } else if let Some(coding) = &head.coding {
                        return Err(Malformed::new(compressed(coding)));
                    }
                }
            }
        }
        self.check_size()
    }

    /// Fails a reply that is far past its cap, before it takes all memory.
    #[inline]
    fn check_size(&mut self) -> Result<(), Malformed> {
        // Nearly every reply is too small to need a closer look.
        if self.fed_bytes <= SPARE_BYTES as u64 {
            return Ok(());
        }
        let allowed = |per_token: usize| match self.max_tokens {
            0 => MAX_UNCAPPED_BYTES,
            cap => SPARE_BYTES + self.request_bytes + per_token.saturating_mul(cap as usize),
        };
        let undecoded = match &self.body {
            Body::Events(events) => events.held_bytes(),
            Body::Json(body) => body.len(),
            Body::Unknown | Body::Error(_) => 0,
        };
        if self.generation.held_bytes() <= allowed(BYTES_PER_TOKEN)
            && undecoded <= allowed(UNDECODED_BYTES_PER_TOKEN)
        {
            return Ok(());
        }
        self.generation.forget_text();
        Err(Malformed::new(match self.max_tokens {
            0 => "the reply has no cap, and ran past 64 MiB".into(),
            cap => format!("the reply ran far past its cap of {cap} tokens"),
        }))
    }

    #[inline]
    fn on_body(&mut self, bytes: &[u8], at_ns: u64) -> Result<(), Malformed> {
        match &mut self.body {
            Body::Events(events) => {
                events.feed(bytes, |name, data| self.generation.on_event(name, data, at_ns))?;
            }
            Body::Json(body) if body.len() + bytes.len() > MAX_WHOLE_REPLY_BYTES => {
                return Err(Malformed::new("the reply is over 64 MiB, and not streamed"));
            }
            Body::Json(body) => {
                let whole = self.response.stated_bytes_left().saturating_add(bytes.len());
                body.reserve(whole.min(SPARE_BYTES));
                body.extend_from_slice(bytes);
            }
            Body::Error(body) => body.extend(bytes.iter().take(MAX_ERROR_BYTES - body.len())),
            Body::Unknown => {
                let bytes = bytes.trim_ascii_start();
                self.body = match bytes.first() {
                    None => return Ok(()),
                    // A web page fails as bad JSON, which shows its start to the user.
                    Some(b'{' | b'<') => Body::Json(Vec::new()),
                    Some(_) => Body::Events(EventDecoder::default()),
                };
                return self.on_body(bytes, at_ns);
            }
        }
        Ok(())
    }
}

fn compressed(coding: &str) -> String {
    format!(
        "the reply is compressed with {coding}, which hides when its tokens came; turn compression off in the server or its gateway"
    )
}
