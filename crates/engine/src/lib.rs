//! Threads, sockets, timers and timestamps. It carries out a scheduler's actions, and makes
//! records.
//!
//! The calling thread runs the scheduler. Builder threads make bodies before they are due. Each
//! I/O thread owns its connections and does nothing but write, read and decode.

#![warn(missing_docs)]

mod backoff;
mod bodies;
mod connection;
mod coordinator;
mod endpoint;
mod event;
mod exchange;
mod link;
mod timer_lag;
mod tunnel;
mod worker;

use std::io;
use std::time::{Duration, Instant};

pub use coordinator::{ending_of, run};
pub use endpoint::Endpoint;
use tokendyno_plan::{Plan, Seconds};
use tokendyno_record::{EarlyEnd, Ending, Record, Request, TimerLag};
use tokendyno_schedule::{RequestId, Unsent};
use tokendyno_wire::HttpRequest;

/// How long before it is due a request should be handed over: time to build it and to connect.
pub const LEAD: Duration = Duration::from_millis(100);

/// Why a [`RequestSource`] could not build a request. It ends the run.
pub type BuildError = Box<dyn std::error::Error + Send + Sync>;

/// Supplies the requests that the scheduler asks for.
pub trait RequestSource: Sync {
    /// Returns the request's record and its bytes. The engine fills in the concurrency slot.
    fn build(&self, id: RequestId) -> Result<(Request, HttpRequest), BuildError>;

    /// Whether `build` may wait, as for a disk. Then only builder threads call it.
    fn may_block(&self) -> bool {
        false
    }

    /// A cheap estimate of the body's size, which bounds the memory of bodies built ahead. `None`
    /// if the body cannot be built before the scheduler hands its request out.
    fn approximate_bytes(&self, id: RequestId) -> Option<usize>;

    /// The request's server, as an index into [`Options::endpoints`].
    fn server(&self, _id: RequestId) -> usize {
        0
    }

    /// Called on the scheduler's thread when a request ends, before any request that depends on it
    /// is built.
    fn on_response(&self, _id: RequestId, _record: &Record) {}

    /// Called when no more requests of this session will be built, so that its state can be freed.
    fn release_session(&self, _session: u64) {}
}

/// Receives a run's progress. It is called on the scheduler's thread, so it must return quickly.
pub trait Observer {
    /// The run's clock has started. All times in the records count from `at`.
    fn started(&mut self, at: Instant);
    /// The measurement is about to begin. Nothing is in flight or due, so only this method may
    /// block.
    fn before_measuring(&mut self) {}
    /// The warm-up is over, and the measurement starts at `at` on the run's clock.
    fn measuring(&mut self, _at: Duration) {}
    /// A request has succeeded, failed or been cancelled. Warm-up requests come here too.
    fn ended(&mut self, record: Record);
    /// A request has had no token for `silence`. `has_begun` says whether it had any before. Each
    /// request is reported at most once.
    fn stalled(&mut self, _silence: Duration, _has_begun: bool) {}
    /// Gives the current number of requests in flight, after each step of the scheduler.
    fn in_flight(&mut self, requests: u64);
    /// Whether to stop the run and cancel what is in flight. It is asked at least every 50 ms.
    fn wants_stop(&self) -> bool;
    /// Whether to stop sending now, as at the deadline. It is asked as often.
    fn early_end(&self) -> Option<EarlyEnd> {
        None
    }
}

/// How the engine connects to servers, and how it treats failures.
pub struct Options {
    /// The servers. [`RequestSource::server`] chooses among them by index.
    pub endpoints: Vec<Endpoint>,
    /// The number of threads that own connections. It must be at least 1.
    pub io_threads: u32,
    /// The number of threads that build request bodies. It must be at least 1.
    pub builder_threads: u32,
    /// The limits after which a request fails.
    pub timeouts: Timeouts,
    /// The circuit breaker: the run stops once every request has failed for this long.
    pub give_up_after: Duration,
    /// Whether a slot pauses after a refusal, where a closed loop would otherwise send again at
    /// once.
    pub backs_off: bool,
    /// Whether the scheduler hears of each first token, which a limit on prefills needs.
    pub reports_first_tokens: bool,
    /// Phrases, in lower case, that mark a server's error as a context overflow. They replace the
    /// built-in ones.
    pub overflow_phrases: Option<Vec<String>>,
}

/// Time limits for one request. `None` means no limit.
#[derive(Clone, Copy)]
pub struct Timeouts {
    /// For opening a connection, the TLS handshake included.
    pub connect: Duration,
    /// For a silence with no byte in either direction.
    pub stall: Duration,
    /// From the send to the first token.
    pub first_token: Option<Duration>,
    /// From one token to the next.
    pub between_tokens: Option<Duration>,
    /// From the send to the end of the reply.
    pub request: Option<Duration>,
}

impl Timeouts {
    /// Takes the plan's limits. Those on tokens apply only if replies are streamed.
    pub fn of(plan: &Plan) -> Self {
        let (client, of_streams) = (&plan.client, |limit: Option<Seconds>| {
            limit.filter(|_| plan.target.stream).map(Seconds::get)
        });
        Self {
            connect: client.connect_timeout.get(),
            stall: client.stall_timeout.get(),
            first_token: of_streams(client.first_token_timeout),
            between_tokens: of_streams(client.token_timeout),
            request: client.request_timeout.map(Seconds::get),
        }
    }
}

/// How a run ended, and what the engine measured about itself.
pub struct Finished {
    /// Whether the run completed, or why it stopped early.
    pub ending: Ending,
    /// Why the observer ended the sending, if it did.
    pub ended_early: Option<EarlyEnd>,
    /// When the last request had ended.
    pub at: Instant,
    /// The CPU time of the I/O thread that used the most. `None` where the system does not report
    /// it.
    pub busiest_io_thread_cpu: Option<Duration>,
    /// How late timers fired on the I/O thread that was held up most.
    pub timer_lag: TimerLag,
    /// Requests that were due, and have no record.
    pub unsent: Unsent,
    /// The same, for each schedule of a mix.
    pub unsent_of_each: Vec<Unsent>,
}

/// A failure of the engine itself. A request that fails is a record, and not an error.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// DNS gave no address for a server.
    #[error("cannot look up {host}: {cause}; check the host name")]
    Resolve {
        /// The name in the URL.
        host: String,
        /// The resolver's error.
        cause: io::Error,
    },
    /// The TLS client could not be configured. No connection was tried.
    #[error("cannot set up TLS for {host}: {cause}")]
    Tls {
        /// The name that the certificate must have.
        host: String,
        /// What rustls refused.
        cause: String,
    },
    /// The [`RequestSource`] returned an error.
    #[error("cannot build a request: {0}")]
    Build(BuildError),
    /// A thread could not start, panicked, or lost its poller or timer.
    #[error("the client's event loop failed: {0}")]
    EventLoop(#[from] io::Error),
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}
