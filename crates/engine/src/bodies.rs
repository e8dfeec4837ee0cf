//! Builds request bodies off the I/O threads, ahead of time where memory allows.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, select_biased, unbounded};
use rustc_hash::FxHashMap;
use tokendyno_record::Request;
use tokendyno_schedule::RequestId;
use tokendyno_wire::HttpRequest;

use crate::{Error, RequestSource};

/// Past this many bytes built ahead, a body is built only once its request has a due time.
const AHEAD_BUDGET_BYTES: usize = 64 << 20;

/// Past this many bytes on their way, no body is built until the server has taken some.
const UNDERWAY_BUDGET_BYTES: usize = 512 << 20;

/// Waking a builder and being woken by it costs more than a small body does. So while bodies of up
/// to this size take up to this long, the coordinator builds a few in each turn itself.
const SMALL_BODY_BYTES: usize = 8 << 10;
const QUICK_BUILD: Duration = Duration::from_micros(50);
const OWN_BUILDS_PER_TURN: u32 = 16;

/// Counts a body against that budget until it is dropped.
pub(crate) struct HeldBytes(Arc<AtomicUsize>, usize);

impl Drop for HeldBytes {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

pub(crate) struct Built {
    pub request: Request,
    pub bytes: HttpRequest,
    took: Duration,
}

fn build(requests: &dyn RequestSource, id: RequestId) -> Result<Box<Built>, Error> {
    let began = Instant::now();
    let (request, bytes) = requests.build(id).map_err(Error::Build)?;
    Ok(Box::new(Built { request, bytes, took: began.elapsed() }))
}

/// The slot and the times that the scheduler gave a request.
#[derive(Clone, Copy)]
pub(crate) struct ScheduledSend {
    pub slot: u32,
    pub due: Duration,
    pub queued: Duration,
}

enum BodyState {
    Hinted { bytes: usize, built: Option<Box<Built>> },
    Scheduled(ScheduledSend),
}

/// Pairs each body with its scheduled send, whichever of the two comes first.
pub(crate) struct Bodies<'a> {
    requests: &'a dyn RequestSource,
    urgent: Sender<RequestId>,
    hinted: Sender<RequestId>,
    states: FxHashMap<RequestId, BodyState>,
    ahead_bytes: usize,
    building: usize,
    /// A moving average over the small bodies, and all that the coordinator took for small.
    small_build_time: Duration,
    own_builds_left: u32,
    underway_bytes: Arc<AtomicUsize>,
    /// The builders' ends of both queues, for taking back what no builder has begun.
    queues: [Receiver<RequestId>; 2],
}

/// A builder thread's end of [`Bodies`].
#[derive(Clone)]
pub(crate) struct Builder<'a> {
    requests: &'a dyn RequestSource,
    urgent: Receiver<RequestId>,
    hinted: Receiver<RequestId>,
    underway_bytes: Arc<AtomicUsize>,
}

impl<'a> Bodies<'a> {
    pub fn new(requests: &'a dyn RequestSource) -> (Self, Builder<'a>) {
        // The requests in flight bound one queue, and the budget the other.
        let (urgent, hinted) = (unbounded(), unbounded());
        let bodies = Self {
            requests,
            urgent: urgent.0,
            hinted: hinted.0,
            states: FxHashMap::default(),
            ahead_bytes: 0,
            building: 0,
            small_build_time: 2 * QUICK_BUILD,
            own_builds_left: 0,
            underway_bytes: Arc::default(),
            queues: [urgent.1.clone(), hinted.1.clone()],
        };
        let underway_bytes = Arc::clone(&bodies.underway_bytes);
        (bodies, Builder { requests, urgent: urgent.1, hinted: hinted.1, underway_bytes })
    }

    pub fn is_building(&self) -> bool {
        self.building > 0
    }

    pub fn begin_turn(&mut self) {
        self.own_builds_left = OWN_BUILDS_PER_TURN;
    }

    pub fn hint(&mut self, id: RequestId) {
        let Some(bytes) = self.requests.approximate_bytes(id) else { return };
        if self.ahead_bytes + bytes > AHEAD_BUDGET_BYTES || self.states.contains_key(&id) {
            return;
        }
        let built = self.build_if_quick(id, bytes);
        if built.is_none() {
            self.building += 1;
            // Builders outlive these senders, unless one panicked, which ends the run.
            let _ = self.hinted.send(id);
        }
        self.states.insert(id, BodyState::Hinted { bytes, built });
        self.ahead_bytes += bytes;
    }

    /// What fails here is left to a builder, which reports it.
    fn build_if_quick(&mut self, id: RequestId, bytes: usize) -> Option<Box<Built>> {
        let is_quick = bytes <= SMALL_BODY_BYTES && self.small_build_time <= QUICK_BUILD;
        (is_quick && !self.requests.may_block()).then_some(())?;
        self.own_builds_left = self.own_builds_left.checked_sub(1)?;
        let built = catch_unwind(AssertUnwindSafe(|| build(self.requests, id))).ok()?.ok()?;
        self.note_time(&built);
        Some(built)
    }

    fn note_time(&mut self, built: &Built) {
        self.small_build_time = (7 * self.small_build_time + built.took) / 8;
    }

    pub fn hold(&self, bytes: usize) -> HeldBytes {
        self.underway_bytes.fetch_add(bytes, Relaxed);
        HeldBytes(Arc::clone(&self.underway_bytes), bytes)
    }

    /// At the end of a run: drops the sends that were due before `time` and that no builder has
    /// begun, and returns them. Bodies that were only hinted are not built any more.
    pub fn withdraw(&mut self, time: Duration) -> Vec<RequestId> {
        let mut withdrawn = Vec::new();
        for id in Vec::from_iter(self.queues.iter().flat_map(Receiver::try_iter)) {
            match self.states.get(&id) {
                Some(BodyState::Scheduled(send)) if send.due >= time => _ = self.urgent.send(id),
                state => {
                    withdrawn.extend(matches!(state, Some(BodyState::Scheduled(_))).then_some(id));
                    self.states.remove(&id);
                    self.building -= 1;
                }
            }
        }
        withdrawn
    }

    pub fn discard(&mut self, id: RequestId) {
        if let Some(BodyState::Hinted { bytes, .. }) = self.states.remove(&id) {
            self.ahead_bytes -= bytes;
        }
    }

    /// Returns the body if it is ready. Otherwise `deliver` will return it, together with `send`.
    pub fn schedule(&mut self, id: RequestId, send: ScheduledSend) -> Option<Box<Built>> {
        if let Some(BodyState::Hinted { bytes, built }) = self.states.remove(&id) {
            self.ahead_bytes -= bytes;
            if built.is_some() {
                return built;
            }
        } else {
            self.building += 1;
            let _ = self.urgent.send(id);
        }
        self.states.insert(id, BodyState::Scheduled(send));
        None
    }

    pub fn deliver(
        &mut self,
        id: RequestId,
        body: Box<Built>,
    ) -> Option<(ScheduledSend, Box<Built>)> {
        self.building -= 1;
        if body.bytes.body.len() <= SMALL_BODY_BYTES {
            self.note_time(&body);
        }
        match self.states.get_mut(&id)? {
            BodyState::Hinted { built, .. } => {
                *built = Some(body);
                None
            }
            &mut BodyState::Scheduled(send) => {
                self.states.remove(&id);
                Some((send, body))
            }
        }
    }
}

impl Builder<'_> {
    /// Builds bodies and passes each to `deliver`, until the [`Bodies`] is dropped.
    pub fn run(self, deliver: impl Fn(RequestId, Box<Built>)) -> Result<(), Error> {
        loop {
            while self.underway_bytes.load(Relaxed) > UNDERWAY_BUDGET_BYTES {
                thread::sleep(Duration::from_millis(1));
            }
            let next = select_biased! {
                recv(self.urgent) -> id => id,
                recv(self.hinted) -> id => id,
            };
            let Ok(id) = next else { return Ok(()) };
            deliver(id, build(self.requests, id)?);
        }
    }
}
