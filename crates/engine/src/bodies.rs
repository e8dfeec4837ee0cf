//! Builds request bodies off the I/O threads, ahead of time where memory allows.

use std::collections::hash_map::Entry;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, select_biased, unbounded};
use rustc_hash::FxHashMap;
use tokendyno_record::Request;
use tokendyno_schedule::RequestId;
use tokendyno_wire::HttpRequest;

use crate::coordinator::Event;
use crate::{Error, Requests};

/// Past this, a body is built only once its request has a due time.
const AHEAD_BUDGET_BYTES: usize = 64 << 20;

pub(crate) struct Built {
    pub request: Request,
    pub bytes: HttpRequest,
}

/// What the scheduler said of a request that it wants sent.
#[derive(Clone, Copy)]
pub(crate) struct Order {
    pub lane: u32,
    pub due: Duration,
    pub queued: Duration,
}

enum Slot {
    Hinted { bytes: usize, built: Option<Box<Built>> },
    Ordered(Order),
}

/// Matches bodies to orders, whichever comes first.
pub(crate) struct Bodies<'a> {
    requests: &'a dyn Requests,
    ordered: Sender<RequestId>,
    hinted: Sender<RequestId>,
    slots: FxHashMap<RequestId, Slot>,
    ahead_bytes: usize,
    building: usize,
}

/// A builder thread's end of [`Bodies`].
#[derive(Clone)]
pub(crate) struct Builder<'a> {
    requests: &'a dyn Requests,
    ordered: Receiver<RequestId>,
    hinted: Receiver<RequestId>,
}

impl<'a> Bodies<'a> {
    pub fn new(requests: &'a dyn Requests) -> (Self, Builder<'a>) {
        // The requests in flight bound one queue, and the budget the other.
        let (ordered, hinted) = (unbounded(), unbounded());
        let bodies = Self {
            requests,
            ordered: ordered.0,
            hinted: hinted.0,
            slots: FxHashMap::default(),
            ahead_bytes: 0,
            building: 0,
        };
        (bodies, Builder { requests, ordered: ordered.1, hinted: hinted.1 })
    }

    pub fn is_building(&self) -> bool {
        self.building > 0
    }

    pub fn hint(&mut self, id: RequestId) {
        let Some(bytes) = self.requests.approximate_bytes(id) else { return };
        if self.ahead_bytes + bytes <= AHEAD_BUDGET_BYTES
            && let Entry::Vacant(slot) = self.slots.entry(id)
        {
            slot.insert(Slot::Hinted { bytes, built: None });
            self.ahead_bytes += bytes;
            self.building += 1;
            // Builders outlive these senders, unless one panicked, which ends the run.
            let _ = self.hinted.send(id);
        }
    }

    pub fn discard(&mut self, id: RequestId) {
        if let Some(Slot::Hinted { bytes, .. }) = self.slots.remove(&id) {
            self.ahead_bytes -= bytes;
        }
    }

    /// Returns the body if it is ready. Otherwise `deliver` will return it with this order.
    pub fn order(&mut self, id: RequestId, order: Order) -> Option<Box<Built>> {
        if let Some(Slot::Hinted { bytes, built }) = self.slots.remove(&id) {
            self.ahead_bytes -= bytes;
            if built.is_some() {
                return built;
            }
        } else {
            self.building += 1;
            let _ = self.ordered.send(id);
        }
        self.slots.insert(id, Slot::Ordered(order));
        None
    }

    pub fn deliver(&mut self, id: RequestId, body: Box<Built>) -> Option<(Order, Box<Built>)> {
        self.building -= 1;
        match self.slots.get_mut(&id)? {
            Slot::Hinted { built, .. } => {
                *built = Some(body);
                None
            }
            &mut Slot::Ordered(order) => {
                self.slots.remove(&id);
                Some((order, body))
            }
        }
    }
}

impl Builder<'_> {
    /// Returns when the [`Bodies`] is dropped.
    pub fn run(self, events: &Sender<Event>) -> Result<(), Error> {
        loop {
            let next = select_biased! {
                recv(self.ordered) -> id => id,
                recv(self.hinted) -> id => id,
            };
            let Ok(id) = next else { return Ok(()) };
            let (request, bytes) = self.requests.build(id).map_err(Error::Build)?;
            let _ = events.send(Event::Built(id, Box::new(Built { request, bytes })));
        }
    }
}
