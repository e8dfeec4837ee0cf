//! Decides what is sent when. Events and the time go in, and actions come out.
//!
//! Nothing here reads a clock or does I/O. Times are durations since the start of the run.

mod graph;
mod play;
mod rehearsal;
mod scheduler;

use std::sync::Arc;
use std::time::Duration;

pub use graph::{Anchor, Cycle, Edge, Graph};
pub use rehearsal::{Rehearsed, rehearse};
pub use scheduler::Scheduler;

/// An endless series of plays, numbered from 0.
pub trait Plays {
    fn graph(&self, play: u64) -> Arc<Graph>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId {
    pub play: u64,
    /// The request's place in its play's graph.
    pub node: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// A hint that this request may fall due without notice, so its body is worth building now.
    Prepare(RequestId),
    /// Send at `due`, which is at most [`Rules::lead`] away, and report its end exactly once.
    Send { request: RequestId, lane: u32, due: Duration },
    /// End every request that is in flight.
    CancelAll,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    /// How many plays go on at once.
    pub lanes: u32,
    pub limits: Limits,
    pub idle_caps: IdleCaps,
    /// How long before it is due a request is handed out, to build its body and connect.
    pub lead: Duration,
}

/// Sending stops at the first of these.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub duration: Option<Duration>,
    /// How long after `duration` replies may still end.
    pub grace: Duration,
    pub requests: Option<u64>,
    pub plays: Option<u64>,
}

/// How long nothing may be in flight before timers move up. No cap lets a request skip an edge.
#[derive(Clone, Copy, Debug, Default)]
pub struct IdleCaps {
    pub system: Option<Duration>,
    pub play: Option<Duration>,
}
