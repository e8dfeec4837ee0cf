mod opening;
mod warming_up;

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;
use std::time::Duration;

use crate::arrivals::count_before;
use crate::session::Session;
use crate::slots::{Prefills, Slots};
use crate::warmup::WarmupState;
use crate::{
    Abort, Action, Anchor, Arrivals, ReplyStatus, RequestId, SchedulerConfig, SessionSource, Unsent,
};

/// With fewer ended requests, the share of failures is too uncertain to stop a run.
const MIN_ENDED_TO_JUDGE: u64 = 10;

/// Decides which request is sent when. It is a state machine with no clock of its own.
///
/// Report replies with [`ended`](Self::ended), call [`advance`](Self::advance), sleep until
/// [`next_wake`](Self::next_wake) or the next reply, and repeat until it is finished.
pub struct Scheduler<'a> {
    source: &'a (dyn SessionSource + Sync),
    config: SchedulerConfig,
    sessions: BTreeMap<u64, Session>,
    /// Absent in a closed loop.
    arrivals: Option<Peekable<Arrivals<'a>>>,
    /// Only while a warm-up at a rate goes on.
    warmup_arrivals: Option<Peekable<Arrivals<'a>>>,
    has_paced_warmup: bool,
    /// The measurement takes over none of the warm-up's sessions, and opens its own slots.
    starts_afresh: bool,
    slots: Slots,
    prefills: Prefills,
    max_in_flight: u64,
    /// The latest time at which requests could be sent.
    sending_until: Duration,
    /// Slots that wait for an arrival, and since when.
    free_slots: Vec<(u32, Duration)>,
    /// Absent once the measurement has begun.
    warmup: Option<WarmupState>,
    began: Duration,
    /// Requests that only wait for their due time. Their clock runs `skipped` ahead of the run's,
    /// so one addition moves them all.
    timers: BTreeSet<(Duration, RequestId)>,
    skipped: Duration,
    /// When each idle session's cap runs out. The system cap does not move these.
    idle_deadlines: BTreeSet<(Duration, u64)>,
    next_session: u64,
    next_unprepared_session: u64,
    counts: Counts,
    last_end: Duration,
    stage: Stage,
    abort: Option<Abort>,
    /// Actions that arose outside `advance`.
    pending: Vec<Action>,
}

/// Only `in_flight` and `warmup_sessions` count anything of the warm-up.
#[derive(Default)]
struct Counts {
    in_flight: u64,
    warmup_sessions: u64,
    /// Arrivals that have a slot, and have sent nothing yet.
    admitted: u64,
    issued: u64,
    ended: u64,
    failed: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Sending,
    Draining,
    Interrupted,
    Cancelling,
}

impl Scheduler<'_> {
    /// True until the measurement begins, and never if no warm-up is needed.
    pub fn is_warming_up(&self) -> bool {
        self.warmup.is_some()
    }

    /// The number of requests that were handed out and have not ended, even if not yet due.
    pub fn in_flight(&self) -> u64 {
        self.counts.in_flight
    }

    /// Whether nothing is in flight, and nothing more will be sent.
    pub fn is_finished(&self) -> bool {
        let has_more = !self.sessions.is_empty()
            || self.arrivals.is_some()
            || self.starts_afresh
                && (self.warmup.is_some() || self.next_session < self.session_limit());
        self.counts.in_flight == 0 && (self.stage != Stage::Sending || !has_more)
    }

    /// Why the scheduler stopped the run early, if it did.
    pub fn abort(&self) -> Option<Abort> {
        self.abort
    }

    /// Counts the arrivals that were due while it was sending, and were never sent. Call it once
    /// the scheduler is finished.
    pub fn unsent(mut self) -> Unsent {
        let (end, began, skipped) = (self.sending_until, self.began, self.skipped);
        let room = self.session_limit().saturating_sub(self.next_session);
        let waiting = self.arrivals.take().filter(|_| self.warmup.is_none()).into_iter().flatten();
        let waiting = waiting.take(room.try_into().unwrap_or(usize::MAX));
        let waiting = count_before(waiting.map(|time| (began + time).saturating_sub(skipped)), end);
        let admitted =
            self.sessions.values().filter(|session| session.arrived.is_some_and(|at| at < end));
        Unsent { arrivals: waiting.min(room) + admitted.count() as u64, sending_ended: end }
    }

    /// Sends nothing more, and cancels what is in flight at the next `advance`.
    pub fn interrupt(&mut self) {
        if self.stage != Stage::Cancelling {
            self.stage = Stage::Interrupted;
        }
    }

    /// Brings the deadline forward to `now`, with the usual grace period or with none. It returns
    /// false, and does nothing, unless the measurement is still sending.
    pub fn end_sending(&mut self, now: Duration, has_grace: bool) -> bool {
        let is_sending = self.stage == Stage::Sending
            && self.warmup.is_none()
            && now > self.began
            && self.deadline().is_none_or(|deadline| now < deadline);
        if is_sending {
            let limits = &mut self.config.limits;
            limits.duration = Some(now - self.began);
            limits.grace = if has_grace { limits.grace } else { Duration::ZERO };
        }
        is_sending
    }

    fn give_up(&mut self, abort: Abort) {
        if matches!(self.stage, Stage::Sending | Stage::Draining) {
            (self.abort, self.stage) = (Some(abort), Stage::Interrupted);
        }
    }

    /// Reports that `request` got its first token at `at`. Only a limit on prefills needs that.
    pub fn first_token(&mut self, request: RequestId, at: Duration) {
        self.prefills.end(request, at);
    }

    /// Reports that `request` ended at `at`, which frees the requests that wait for it.
    ///
    /// # Panics
    /// If `request` is not in flight.
    pub fn ended(&mut self, request: RequestId, at: Duration, status: ReplyStatus) {
        self.counts.in_flight -= 1;
        self.prefills.end(request, at);
        self.last_end = self.last_end.max(at);
        self.count_result(request, status);
        if self.warmup.as_ref().is_some_and(WarmupState::is_filling_cache) {
            return;
        }
        let RequestId { session: number, node, .. } = request;
        let session = self.sessions.get_mut(&number).expect("only sent requests end");
        session.ended();
        let mut arm = arm(&mut self.timers, &mut self.warmup, number);
        let dropped = match status {
            ReplyStatus::Answered => Vec::new(),
            ReplyStatus::Failed if !self.source.ends_at_failure() => Vec::new(),
            _ => session.end_branch(node, at + self.skipped, &mut arm),
        };
        session.settle(node, Anchor::Ended, at + self.skipped, arm);
        for (node, due) in dropped {
            self.timers.remove(&(due, RequestId::new(number, node)));
            self.pending.push(Action::Discard(RequestId::new(number, node)));
        }
        if session.is_over() {
            let slot = session.slot;
            self.sessions.remove(&number);
            self.pending.push(Action::ReleaseSession(number));
            self.counts.warmup_sessions += u64::from(request.is_warmup);
            self.free_slot(slot, at);
        } else if let (0, Some(cap), false) =
            (session.in_flight, self.config.idle_caps.session, request.is_warmup)
        {
            session.idle_deadline = Some(at + cap);
            self.idle_deadlines.insert((at + cap, number));
        }
    }

    fn count_result(&mut self, request: RequestId, status: ReplyStatus) {
        if request.is_warmup {
            let is_root = self.sessions[&request.session].is_root(request.node);
            if status != ReplyStatus::Answered && is_root && self.config.warmup.roots_must_succeed {
                self.give_up(Abort::WarmupFailed);
            }
            return;
        }
        self.counts.ended += 1;
        self.counts.failed += u64::from(status == ReplyStatus::Failed);
        let Counts { ended, failed, .. } = self.counts;
        let slots = if self.arrivals.is_some() { 0 } else { self.config.slots };
        if ended >= MIN_ENDED_TO_JUDGE.max(slots.into())
            && self
                .config
                .limits
                .failure_share
                .is_some_and(|most| failed as f64 / ended as f64 > most)
        {
            self.give_up(Abort::TooManyFailures);
        }
    }

    /// Moves the schedule to `now`, and appends what the caller must do to `actions`.
    pub fn advance(&mut self, now: Duration, actions: &mut Vec<Action>) {
        if self.stage == Stage::Sending {
            self.warm_up(now, actions);
        }
        actions.append(&mut self.pending);
        if self.stage == Stage::Sending && self.warmup.is_none() {
            let horizon = now + self.config.lead;
            self.sending_until = self.deadline().map_or(now, |deadline| deadline.min(now));
            self.open_slots(horizon);
            self.cap_idle_system();
            self.admit_arrivals(horizon);
            self.cap_idle_sessions(horizon);
            self.send_due(horizon, actions);
            self.prepare_coming_sessions(actions);
            if self.deadline().is_some_and(|deadline| now >= deadline) {
                self.stage = Stage::Draining;
            }
        }
        let grace_is_over = self.grace_end().is_some_and(|end| now >= end);
        if self.stage == Stage::Interrupted || (self.stage == Stage::Draining && grace_is_over) {
            self.stage = Stage::Cancelling;
            actions.push(Action::CancelAll);
        }
    }

    /// When `advance` next has work, unless a request ends first.
    pub fn next_wake(&mut self) -> Option<Duration> {
        let lead = self.config.lead;
        match (self.stage, &self.warmup) {
            (Stage::Sending, Some(warmup)) if warmup.is_over => Some(Duration::ZERO),
            (Stage::Sending, Some(warmup)) => {
                let (cache_fill, grace_end) = (warmup.next_cache_fill(), warmup.grace_end());
                let next =
                    cache_fill.map(|due| due.saturating_sub(lead)).or(self.next_warmup_arrival());
                next.or(grace_end).into_iter().chain(self.slots.next_opening()).min()
            }
            (Stage::Sending, None) => {
                let idle_deadline = self.idle_deadlines.first().map(|&(at, _)| at);
                let next = [
                    self.next_due(),
                    idle_deadline,
                    self.next_arrival(),
                    self.slots.next_opening(),
                ];
                let next = next.into_iter().flatten();
                next.map(|at| at.saturating_sub(lead)).chain(self.deadline()).min()
            }
            (Stage::Draining, _) => self.grace_end(),
            (Stage::Interrupted, _) => Some(Duration::ZERO),
            (Stage::Cancelling, _) => None,
        }
    }

    fn open_slots(&mut self, horizon: Duration) {
        while let Some((slot, at)) = self.slots.open_next(horizon) {
            self.free_slot(slot, at);
        }
    }

    fn has_room(&self) -> bool {
        self.sessions.len() < self.slots.open as usize
            && self.counts.in_flight + self.counts.admitted < self.max_in_flight
    }

    fn deadline(&self) -> Option<Duration> {
        self.config.limits.duration.map(|duration| self.began + duration)
    }

    fn grace_end(&self) -> Option<Duration> {
        self.deadline().map(|deadline| deadline + self.config.limits.grace)
    }

    /// The earliest timer, if it falls within the run and the limit on prefills lets it through.
    fn next_due(&self) -> Option<Duration> {
        let (timer, _) = self.timers.first().filter(|_| self.prefills.room() > 0)?;
        let due = timer.saturating_sub(self.skipped).max(self.prefills.freed);
        self.deadline().is_none_or(|deadline| due < deadline).then_some(due)
    }

    fn session_limit(&self) -> u64 {
        let limits = self.config.limits;
        // Every session has a request, so more sessions than requests would go unused.
        let limit = limits.sessions.into_iter().chain(limits.requests).min();
        limit.map_or(u64::MAX, |limit| limit.saturating_add(self.counts.warmup_sessions))
    }

    fn free_slot(&mut self, slot: u32, at: Duration) {
        let awaits_arrival = match self.warmup {
            Some(_) => self.has_paced_warmup,
            None => self.arrivals.is_some(),
        };
        let is_own_warmup = self.warmup.is_some() && self.starts_afresh;
        let limit = if is_own_warmup { self.warmup_session_limit() } else { self.session_limit() };
        if awaits_arrival {
            self.free_slots.push((slot, at));
        } else if self.stage == Stage::Sending && self.next_session < limit {
            self.start_session(slot, at);
        }
    }

    fn start_session(&mut self, slot: u32, at: Duration) -> &mut Session {
        let number = self.next_session;
        self.next_session += 1;
        let (graph, at) = (self.source.graph(number), at + self.skipped);
        let mut arm = arm(&mut self.timers, &mut self.warmup, number);
        graph.roots().for_each(|node| arm(node, at));
        self.sessions.entry(number).or_insert(Session::start(graph, slot, at))
    }

    /// The next arrival, if a slot could take it.
    fn next_arrival(&mut self) -> Option<Duration> {
        let has_room = self.has_room();
        self.arrivals
            .as_mut()?
            .peek()
            .filter(|_| has_room)
            .map(|&arrival| (self.began + arrival).saturating_sub(self.skipped))
    }

    fn admit_arrivals(&mut self, horizon: Duration) {
        while self.next_session < self.session_limit()
            && let Some(arrival) = self.next_arrival().filter(|&arrival| arrival <= horizon)
        {
            self.arrivals.iter_mut().for_each(|arrivals| _ = arrivals.next());
            let (slot, freed) =
                self.free_slots.pop().unwrap_or((self.sessions.len() as u32, arrival));
            let session = self.start_session(slot, arrival.max(freed));
            (session.queued, session.arrived) = (freed.saturating_sub(arrival), Some(arrival));
            self.counts.admitted += 1;
        }
        if self.arrivals.as_mut().is_some_and(|arrivals| arrivals.peek().is_none()) {
            self.config.limits.sessions = Some(self.next_session - self.counts.warmup_sessions);
        }
        if self.next_session >= self.session_limit() {
            self.arrivals = None;
        }
    }

    fn cap_idle_system(&mut self) {
        let (0, Some(cap)) = (self.counts.in_flight, self.config.idle_caps.system) else { return };
        let timer = self.timers.first().map(|(due, _)| due.saturating_sub(self.skipped));
        if let Some(first) = timer.into_iter().chain(self.next_arrival()).min() {
            self.skipped += first.saturating_sub(self.last_end + cap);
        }
    }

    fn cap_idle_sessions(&mut self, horizon: Duration) {
        while let Some(&(deadline, number)) = self.idle_deadlines.first()
            && deadline <= horizon
        {
            self.idle_deadlines.pop_first();
            let session = self.sessions.get_mut(&number).expect("an idle session is not over");
            session.idle_deadline = None;
            let first =
                session.armed().map(|(_, due)| due).min().expect("an idle session has a timer");
            for (node, due) in session.armed() {
                self.timers.remove(&(due, RequestId::new(number, node)));
            }
            session.move_up(first.saturating_sub(deadline + self.skipped));
            self.timers
                .extend(session.armed().map(|(node, due)| (due, RequestId::new(number, node))));
        }
    }

    fn send_due(&mut self, horizon: Duration, actions: &mut Vec<Action>) {
        while self.stage == Stage::Sending
            && let Some(due) = self.next_due().filter(|&due| due <= horizon)
            && let Some((timer, request)) = self.timers.pop_first()
        {
            let session =
                self.sessions.get_mut(&request.session).expect("timers belong to running sessions");
            actions.push(Action::Send {
                request,
                slot: session.slot,
                due,
                queued: std::mem::take(&mut session.queued)
                    + (due - timer.saturating_sub(self.skipped)),
            });
            self.prefills.begin(request);
            self.counts.admitted -= u64::from(session.arrived.take().is_some());
            session.sent(request.node, self.config.lead, |node| {
                actions.push(Action::Prepare(RequestId { node, ..request }));
            });
            session.settle(
                request.node,
                Anchor::Sent,
                timer,
                arm(&mut self.timers, &mut None, request.session),
            );
            if let Some(deadline) = session.idle_deadline.take() {
                self.idle_deadlines.remove(&(deadline, request.session));
            }
            self.counts.in_flight += 1;
            self.counts.issued += 1;
            if Some(self.counts.issued) == self.config.limits.requests {
                self.stage = Stage::Draining;
            }
        }
    }

    /// Any slot may be freed at any moment, so each has a session ready.
    fn prepare_coming_sessions(&mut self, actions: &mut Vec<Action>) {
        let end = self.session_limit().min(self.next_session + self.sessions.len() as u64);
        for session in self.next_unprepared_session.max(self.next_session)..end {
            let graph = self.source.graph(session);
            actions
                .extend(graph.roots().map(|node| Action::Prepare(RequestId::new(session, node))));
        }
        self.next_unprepared_session = self.next_unprepared_session.max(end);
    }
}

/// Returns a function that queues a ready request: with a timer, or at once during the warm-up.
fn arm<'a>(
    timers: &'a mut BTreeSet<(Duration, RequestId)>,
    warmup: &'a mut Option<WarmupState>,
    session: u64,
) -> impl FnMut(u32, Duration) + 'a {
    move |node, due| match warmup {
        Some(warmup) => warmup.offer(session, node),
        None => _ = timers.insert((due, RequestId::new(session, node))),
    }
}
