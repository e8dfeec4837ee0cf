//! One request and its reply, from hand-over to record.

use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use tokendyno_os::Received;
use tokendyno_record::{Outcome, Record, Request, Times, Transport};
use tokendyno_schedule::RequestId;
use tokendyno_wire::{HttpRequest, Progress, ReplyDecoder};

use crate::bodies::HeldBytes;
use crate::link::Link;
use crate::nanos;

/// The most that is written between two looks at the sockets, so that reads never wait long.
const WRITE_SLICE_BYTES: usize = 128 * 1024;

/// One address of one server, by their indices.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub server: usize,
    pub address: usize,
}

/// A request for an I/O thread to send when it is due.
pub(crate) struct Job {
    pub id: RequestId,
    pub request: Request,
    pub bytes: HttpRequest,
    pub held: Option<HeldBytes>,
    pub peer: Peer,
    pub due: Instant,
    pub queued: Duration,
    pub run_start: Instant,
}

pub(crate) struct Ended {
    pub id: RequestId,
    pub record: Record,
    /// When the request stopped holding up its session, counted from the start of the run.
    pub released: Duration,
}

pub(crate) struct Exchange {
    job: Job,
    pub transport: Transport,
    pub was_reported_stalled: bool,
    has_reported_token: bool,
    has_cancel_timer: bool,
    bytes_taken: usize,
    sent: Option<Instant>,
    written: Option<Instant>,
    answered: Option<Instant>,
    last_activity: Instant,
    reply: ReplyDecoder,
}

impl Exchange {
    pub fn new(job: Job) -> Box<Self> {
        Box::new(Self {
            last_activity: job.due,
            reply: match job.request.expected {
                Some(_) => ReplyDecoder::for_results(),
                None => ReplyDecoder::for_request(job.bytes.body.len(), job.request.max_tokens),
            },
            job,
            transport: Transport::default(),
            was_reported_stalled: false,
            has_reported_token: false,
            has_cancel_timer: false,
            bytes_taken: 0,
            sent: None,
            written: None,
            answered: None,
        })
    }

    pub fn due(&self) -> Instant {
        self.job.due
    }

    pub fn peer(&self) -> Peer {
        self.job.peer
    }

    pub fn age(&self, now: Instant) -> Duration {
        self.sent.map_or(Duration::ZERO, |sent| now - sent)
    }

    /// How long there has been no token, and whether there ever was one.
    pub fn silence(&self, now: Instant) -> (Duration, bool) {
        let last = self.reply.last_token_ns();
        (self.age(now).saturating_sub(Duration::from_nanos(last.unwrap_or(0))), last.is_some())
    }

    /// Its id and the time on the run's clock, once, when its first token has come.
    pub fn take_first_token(&mut self) -> Option<(RequestId, Duration)> {
        self.reply.last_token_ns()?;
        let is_news = !std::mem::replace(&mut self.has_reported_token, true);
        is_news.then(|| (self.job.id, self.last_activity - self.job.run_start))
    }

    /// When it is to be cancelled on purpose, once it has been written.
    pub fn cancel_time(&self) -> Option<Instant> {
        let after = self.job.request.cancel_after_ns?;
        Some(self.written? + Duration::from_nanos(after))
    }

    /// The same, but only once.
    pub fn take_cancel_time(&mut self) -> Option<Instant> {
        self.cancel_time().filter(|_| !std::mem::replace(&mut self.has_cancel_timer, true))
    }

    pub fn is_sent(&self) -> bool {
        self.sent.is_some()
    }

    pub fn is_written(&self) -> bool {
        self.written.is_some()
    }

    pub fn last_activity(&self) -> Instant {
        self.last_activity
    }

    pub fn ends_at_close(&self) -> bool {
        self.reply.ends_at_close()
    }

    /// When the reply's outcome became certain, if the rest of its body is still to come.
    pub fn settled(&self) -> Option<Instant> {
        Some(self.sent? + Duration::from_nanos(self.reply.settled_ns()?))
    }

    /// Writes the next slice of the request.
    pub fn write(&mut self, link: &mut Link) -> io::Result<()> {
        let HttpRequest { head, body } = &self.job.bytes;
        let (head_bytes, total) = (head.len(), head.len() + body.len());
        self.sent.get_or_insert_with(Instant::now);
        if self.bytes_taken < total {
            let body = &body[self.bytes_taken.saturating_sub(head.len())..];
            let body = &body[..body.len().min(WRITE_SLICE_BYTES)];
            let head = &head[self.bytes_taken.min(head.len())..];
            self.bytes_taken += link.write(&[IoSlice::new(head), IoSlice::new(body)])?;
            self.transport.writes += 1;
            self.transport.sent_bytes = self.bytes_taken.saturating_sub(head_bytes) as u32;
        }
        self.last_activity = Instant::now();
        link.flush()?;
        self.written = (self.bytes_taken == total).then_some(self.last_activity);
        Ok(())
    }

    #[inline]
    pub fn on_read(&mut self, bytes: &[u8], received: Received) -> Progress {
        let sent = self.sent.expect("only a sent request has a reply");
        // A step of the wall clock could make a stamp run backwards.
        let floor = if self.answered.is_some() { self.last_activity } else { sent };
        self.last_activity = received.at.max(floor);
        if self.answered.is_none() {
            self.answered = Some(self.last_activity);
            self.release_body();
        }
        self.transport.reads += 1;
        if let Some(lag) = received.lag.map(nanos) {
            let total = &mut self.transport.read_lag;
            total.stamped_reads += 1;
            total.total_ns += lag;
            total.max_ns = total.max_ns.max(lag);
        }
        self.reply.feed(bytes, nanos(self.last_activity - sent))
    }

    /// Frees a written body, after which the request cannot be sent again.
    pub fn release_body(&mut self) {
        if self.is_written() {
            (self.job.bytes, self.job.held) = (HttpRequest::default(), None);
        }
    }

    /// Makes the request ready for another connection, unless the server may have begun on it.
    pub fn rewind(&mut self) -> bool {
        if self.answered.is_some() || self.job.bytes.head.is_empty() {
            return false;
        }
        self.transport = Transport { resent: self.is_sent(), ..Transport::default() };
        (self.bytes_taken, self.sent, self.written, self.has_cancel_timer) = (0, None, None, false);
        true
    }

    /// `cut_off` is absent if the reply reached its end.
    pub fn finish(self: Box<Self>, cut_off: Option<Outcome>) -> Ended {
        let released = if cut_off.is_some() { Instant::now() } else { self.last_activity };
        let ended = self.settled().unwrap_or(released);
        let Job { id, request, due, queued, run_start, .. } = self.job;
        let since_start = |at: Instant| nanos(at - run_start);
        let times = Times {
            due_ns: since_start(due),
            queued_ns: Some(nanos(queued)).filter(|&wait| wait > 0),
            sent_ns: self.sent.map(since_start),
            written_ns: self.written.map(since_start),
            answered_ns: self.answered.map(since_start),
            ended_ns: since_start(ended),
        };
        let transport = Transport { received_bytes: self.reply.body_bytes(), ..self.transport };
        let (reply, outcome) = self.reply.finish(cut_off);
        let record = Record { request, times, outcome, reply, transport };
        Ended { id, record, released: released.max(due) - run_start }
    }
}
