//! What the builder and I/O threads report to the coordinator.

use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use tokendyno_schedule::RequestId;

use crate::Error;
use crate::bodies::Built;
use crate::exchange::Ended;

pub(crate) enum Event {
    Built(RequestId, Box<Built>),
    Opened,
    FirstToken(RequestId, Duration),
    Stalled { silence: Duration, has_begun: bool },
    Ended(Box<Ended>),
    Failed(Error),
}

/// The end of the queue that the other threads post to.
#[derive(Clone)]
pub(crate) struct Outbox {
    events: Sender<Event>,
    coordinator: Thread,
}

/// The coordinator's end. It parks, since a blocking receive first spins for longer than most
/// events take to handle.
pub(crate) struct Inbox(Receiver<Event>);

/// Call it on the coordinator's thread.
pub(crate) fn queue() -> (Outbox, Inbox) {
    // At most two events for each request in flight are ever queued.
    let (events, received) = unbounded();
    (Outbox { events, coordinator: thread::current() }, Inbox(received))
}

impl Outbox {
    pub fn post(&self, event: Event) {
        self.hold(event);
        self.coordinator.unpark();
    }

    /// Takes effect at the next `wake`, so that a burst costs one wake-up.
    pub fn hold(&self, event: Event) {
        // If the coordinator has gone, this thread is about to be stopped.
        let _ = self.events.send(event);
    }

    pub fn wake(&self) {
        if !self.events.is_empty() {
            self.coordinator.unpark();
        }
    }
}

impl Inbox {
    /// Waits for an event until `deadline`, and returns how many there are.
    pub fn wait(&self, deadline: Instant) -> usize {
        while self.0.is_empty()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            thread::park_timeout(left);
        }
        self.0.len()
    }

    pub fn take(&self) -> Option<Event> {
        self.0.try_recv().ok()
    }
}
