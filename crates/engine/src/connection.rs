//! A connection's life: opening, carrying one exchange at a time, and idling between them.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use tokendyno_record::{Cause, Failure};
use tokendyno_wire::Progress;

use crate::exchange::{Exchange, Peer};
use crate::link::{Link, ReadBuffers};
use crate::{Timeouts, nanos};

/// vLLM, SGLang and TensorRT-LLM close a connection that has been idle for 5 s.
const MAX_IDLE: Duration = Duration::from_secs(4);
/// Silences that are worth a warning: before the first token, and after it.
const LONG_PREFILL: Duration = Duration::from_secs(120);
const LONG_PAUSE: Duration = Duration::from_secs(10);
/// How long to wait for the end of a body after `[DONE]`, in the hope of keeping the connection.
const MAX_LINGER: Duration = Duration::from_secs(1);
/// A stale connection fails within a round trip, so a body is kept for a resend no longer than
/// this.
const RESEND_WINDOW: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    pub link: Link,
    pub peer: Peer,
    pub exchange: Option<Box<Exchange>>,
    /// The peer closed its side, so reading goes on until the end shows.
    pub peer_closed: bool,
    /// It was opened before its exchange came, so the server may have dropped it meanwhile.
    pub may_be_stale: bool,
    stage: Stage,
    /// When it was dialled or, once open, when it last became idle.
    since: Instant,
    /// When it was dialled and when it opened, for the record of its first request.
    opening: Option<(Instant, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Connecting,
    Handshaking,
    Open,
}

pub(crate) enum Step {
    /// Nothing more can be done until the socket or the clock says so.
    Wait,
    /// More can be done at once, after the other connections have had a turn.
    Again,
    /// It has opened, and has no exchange.
    Opened,
    ReplyOver {
        reusable: bool,
    },
    Stalled {
        silence: Duration,
        has_begun: bool,
    },
    Broken(Failure),
}

impl Connection {
    pub fn new(link: Link, peer: Peer) -> Self {
        Self {
            link,
            peer,
            exchange: None,
            peer_closed: false,
            may_be_stale: false,
            stage: Stage::Connecting,
            since: Instant::now(),
            opening: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    /// The reply is whole, but its body has not ended.
    pub fn is_lingering(&self) -> bool {
        self.exchange.as_ref().is_some_and(|exchange| exchange.settled().is_some())
    }

    pub fn mark_idle(&mut self) {
        (self.since, self.may_be_stale) = (Instant::now(), true);
    }

    pub fn is_idle_too_long(&self, at: Instant) -> bool {
        at > self.since + MAX_IDLE
    }

    /// Does at most one read and one write.
    #[inline]
    pub fn step(&mut self, readable: bool, buffers: &mut ReadBuffers) -> Step {
        self.try_step(readable, buffers).unwrap_or_else(|error| Step::Broken(self.failure(&error)))
    }

    /// Checks whether a timeout has passed, or a silence has become long enough to report.
    pub fn check_timeouts(&mut self, now: Instant, timeouts: &Timeouts) -> Step {
        let stall_timeout = timeouts.stall;
        let broken = |cause, message: String| Step::Broken(Failure::new(cause, message));
        let connect_timeout = timeouts.connect.min(stall_timeout);
        if !self.is_open() && now > self.since + connect_timeout {
            return broken(Cause::Connect, format!("no connection after {connect_timeout:?}"));
        }
        let Some(exchange) = self.exchange.as_mut().filter(|exchange| exchange.is_sent()) else {
            return Step::Wait;
        };
        let quiet = now - exchange.last_activity();
        let (silence, has_begun) = exchange.silence(now);
        let (limit, notable) = if has_begun {
            (timeouts.between_tokens, LONG_PAUSE)
        } else {
            (timeouts.first_token, LONG_PREFILL)
        };
        if quiet > RESEND_WINDOW {
            exchange.release_body();
        }
        if exchange.settled().is_some_and(|settled| now > settled + MAX_LINGER) {
            Step::ReplyOver { reusable: false }
        } else if quiet > stall_timeout {
            broken(Cause::Timeout, format!("nothing arrived for {stall_timeout:?}"))
        } else if let Some(limit) = timeouts.request.filter(|&limit| exchange.age(now) > limit) {
            broken(Cause::Timeout, format!("the reply took more than {limit:?}"))
        } else if let Some(limit) = limit.filter(|&limit| silence > limit) {
            broken(
                Cause::Timeout,
                format!(
                    "no {} token came for {limit:?}",
                    if has_begun { "further" } else { "first" }
                ),
            )
        } else if silence > limit.map_or(notable, |limit| notable.min(limit / 2))
            && !std::mem::replace(&mut exchange.was_reported_stalled, true)
        {
            Step::Stalled { silence, has_begun }
        } else {
            Step::Wait
        }
    }

    #[inline]
    fn try_step(&mut self, readable: bool, buffers: &mut ReadBuffers) -> io::Result<Step> {
        if self.stage == Stage::Connecting {
            if !self.link.is_connected()? {
                return Ok(Step::Wait);
            }
            self.stage = Stage::Handshaking;
        }
        let mut step = if readable { self.read(buffers)? } else { Step::Wait };
        if !matches!(step, Step::Wait | Step::Again) {
            return Ok(step);
        }
        if self.stage == Stage::Handshaking && !self.link.is_handshaking() {
            (self.stage, self.opening) = (Stage::Open, Some((self.since, Instant::now())));
            if self.exchange.is_none() {
                step = Step::Opened;
            }
        }
        match self.write() {
            Ok(true) => Ok(Step::Again),
            Err(error) if error.kind() != ErrorKind::WouldBlock => {
                // A server that refuses a request may answer and close before it has all of it.
                match self.read(buffers) {
                    Ok(over @ Step::ReplyOver { .. }) => Ok(over),
                    _ => Err(error),
                }
            }
            _ => Ok(step),
        }
    }

    #[inline]
    fn read(&mut self, buffers: &mut ReadBuffers) -> io::Result<Step> {
        // With hundreds of streams it has left the cache, and can return during the system call.
        self.exchange.as_deref().into_iter().for_each(tokendyno_os::prefetch);
        let read = match self.link.read(buffers) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Step::Wait),
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(Step::Again),
            other => other?,
        };
        let mut exchange = self.exchange.as_mut().filter(|exchange| exchange.is_sent());
        if !read.bytes.is_empty() {
            let exchange = exchange.as_mut().ok_or_else(|| {
                io::Error::other("the server sent data before it had received a request")
            })?;
            if let Progress::Over { connection_reusable } =
                exchange.on_read(read.bytes, read.received)
            {
                let is_sound =
                    exchange.is_written() && read.drained && !read.closed && !self.peer_closed;
                return Ok(Step::ReplyOver { reusable: connection_reusable && is_sound });
            }
        }
        if !read.closed {
            Ok(if read.drained && !self.peer_closed { Step::Wait } else { Step::Again })
        } else if exchange.is_some_and(|exchange| exchange.ends_at_close()) {
            Ok(Step::ReplyOver { reusable: false })
        } else {
            Err(io::Error::new(ErrorKind::UnexpectedEof, "the server closed the connection"))
        }
    }

    /// Returns whether there is more to write.
    #[inline]
    fn write(&mut self) -> io::Result<bool> {
        match &mut self.exchange {
            Some(exchange)
                if !exchange.is_written()
                    && self.stage == Stage::Open
                    && exchange.due() <= Instant::now() =>
            {
                if let Some((dialled, opened)) = self.opening.take() {
                    let wait = opened.saturating_duration_since(dialled.max(exchange.due()));
                    exchange.transport.connect_ns = Some(nanos(opened - dialled));
                    exchange.transport.connect_wait_ns = Some(nanos(wait)).filter(|&wait| wait > 0);
                }
                exchange.write(&mut self.link)?;
                Ok(!exchange.is_written())
            }
            _ => self.link.flush().map(|()| false),
        }
    }

    #[cold]
    fn failure(&self, error: &io::Error) -> Failure {
        match self.stage {
            Stage::Connecting => dial_failure(error),
            Stage::Handshaking if self.link.is_handshaking() => {
                Failure::new(Cause::Tls, error.to_string())
            }
            _ => Failure::new(Cause::Disconnected, error.to_string()),
        }
    }
}

pub(crate) fn dial_failure(error: &io::Error) -> Failure {
    let is_ours = tokendyno_os::is_exhaustion(error);
    Failure::new(if is_ours { Cause::ClientResources } else { Cause::Connect }, error.to_string())
}
