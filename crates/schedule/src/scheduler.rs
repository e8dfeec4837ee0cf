use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;
use std::time::Duration;

use crate::arrivals::count_before;
use crate::play::Play;
use crate::warmup::WarmupState;
use crate::{
    Abort, Action, Anchor, Arrivals, Fate, OpenLoop, Plays, RequestId, Rules, Unsent, Warmup,
};

/// With fewer ended requests, a share of failures says too little.
const MIN_ENDED_TO_JUDGE: u64 = 10;

/// Feed it [`ended`](Self::ended), call [`advance`](Self::advance), sleep until
/// [`next_wake`](Self::next_wake) or the next end, and repeat until it is finished.
pub struct Scheduler<'a> {
    source: &'a (dyn Plays + Sync),
    rules: Rules,
    plays: BTreeMap<u64, Play>,
    /// Absent in a closed loop.
    arrivals: Option<Peekable<Arrivals<'a>>>,
    /// Only while a warm-up at a rate goes on.
    warmup_arrivals: Option<Peekable<Arrivals<'a>>>,
    has_paced_warmup: bool,
    max_in_flight: u64,
    /// The latest time at which requests could be sent.
    sending_until: Duration,
    /// Lanes that wait for an arrival, and since when.
    free_lanes: Vec<(u32, Duration)>,
    /// Absent once the measurement has begun.
    warmup: Option<WarmupState>,
    began: Duration,
    /// Armed requests, on a clock that runs `skipped` ahead, so that one sum moves them all.
    timers: BTreeSet<(Duration, RequestId)>,
    skipped: Duration,
    /// When each idle play's cap runs out. The system cap does not move these.
    idle_deadlines: BTreeSet<(Duration, u64)>,
    next_play: u64,
    next_unprepared_play: u64,
    counts: Counts,
    last_end: Duration,
    stage: Stage,
    abort: Option<Abort>,
    /// Actions that arose outside `advance`.
    pending: Vec<Action>,
}

/// All but `in_flight` and `warmup_plays` are of the measurement.
#[derive(Default)]
struct Counts {
    in_flight: u64,
    warmup_plays: u64,
    /// Arrivals that have a lane, and have sent nothing yet.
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

impl<'a> Scheduler<'a> {
    /// A closed loop: each lane starts a play as soon as its last one is over.
    pub fn new(source: &'a (dyn Plays + Sync), rules: Rules) -> Self {
        let scheduler = Self::empty(source, rules);
        let lanes = scheduler.play_limit().min(rules.lanes.into());
        scheduler.open(lanes)
    }

    /// An open loop whose warm-up is a closed loop, and which has any number of connections.
    pub fn with_arrivals(
        source: &'a (dyn Plays + Sync),
        rules: Rules,
        arrivals: Arrivals<'a>,
    ) -> Self {
        Self::open_loop(source, rules, arrivals.into())
    }

    /// An open loop: a play starts at its arrival, or else when a lane is free.
    pub fn open_loop(source: &'a (dyn Plays + Sync), mut rules: Rules, load: OpenLoop<'a>) -> Self {
        let Warmup { requests, requests_per_lane, duration, .. } = rules.warmup;
        let cap = Some(u64::from(rules.lanes)).filter(|_| rules.lanes < u32::MAX);
        let has_warmup = requests.is_some() || requests_per_lane.is_some() || duration.is_some();
        let warmup_arrivals = load.warmup_arrivals.filter(|_| has_warmup).map(Iterator::peekable);
        let lanes = match warmup_arrivals {
            None if has_warmup => requests.into_iter().chain(cap).min().unwrap_or(1),
            None => 0,
            // Arrivals take whichever lane is free, so the lanes share their quotas.
            Some(_) => {
                let shared = requests_per_lane.map(|each| u64::from(each) * cap.unwrap_or(1));
                (rules.warmup.requests, rules.warmup.requests_per_lane) =
                    (requests.into_iter().chain(shared).min(), None);
                0
            }
        };
        let mut scheduler = Self {
            arrivals: Some(load.arrivals.peekable()),
            has_paced_warmup: warmup_arrivals.is_some(),
            warmup_arrivals,
            max_in_flight: load.max_in_flight,
            ..Self::empty(source, rules)
        }
        .open(lanes);
        if !has_warmup {
            scheduler.admit_arrivals(rules.lead);
        }
        scheduler
    }

    fn open(mut self, lanes: u64) -> Self {
        for number in 0..lanes {
            let mut play = Play::start(self.source.graph(number), number as u32, Duration::ZERO);
            self.source.start_point(number).into_iter().for_each(|point| play.skip_to(point));
            self.plays.insert(number, play);
        }
        self.next_play = lanes;
        self.warmup =
            Some(WarmupState::new(&self.rules, &self.plays)).filter(WarmupState::is_needed);
        if self.warmup.is_none() {
            self.begin_measuring(Duration::ZERO);
        }
        self
    }

    fn empty(source: &'a (dyn Plays + Sync), rules: Rules) -> Self {
        Self {
            source,
            rules,
            plays: BTreeMap::new(),
            arrivals: None,
            warmup_arrivals: None,
            has_paced_warmup: false,
            max_in_flight: u64::MAX,
            sending_until: Duration::ZERO,
            free_lanes: Vec::new(),
            warmup: None,
            began: Duration::ZERO,
            timers: BTreeSet::new(),
            skipped: Duration::ZERO,
            idle_deadlines: BTreeSet::new(),
            next_play: 0,
            next_unprepared_play: 0,
            counts: Counts::default(),
            last_end: Duration::ZERO,
            stage: Stage::Sending,
            abort: None,
            pending: Vec::new(),
        }
    }

    /// Before the first `advance`: requests that it will send, and their lanes.
    pub fn opening_requests(&self) -> Vec<(RequestId, u32)> {
        let limit = self.rules.limits.requests.map_or(usize::MAX, |limit| limit as usize);
        let due = self.timers.iter().take_while(|(due, _)| *due <= self.rules.lead).take(limit);
        let primers =
            self.warmup.iter().flat_map(|warmup| warmup.opening_requests(self.rules.lead));
        due.map(|&(_, id)| id).chain(primers).map(|id| (id, self.plays[&id.play].lane)).collect()
    }

    pub fn is_warming_up(&self) -> bool {
        self.warmup.is_some()
    }

    pub fn in_flight(&self) -> u64 {
        self.counts.in_flight
    }

    pub fn is_finished(&self) -> bool {
        let has_more = !self.plays.is_empty() || self.arrivals.is_some();
        self.counts.in_flight == 0 && (self.stage != Stage::Sending || !has_more)
    }

    pub fn abort(&self) -> Option<Abort> {
        self.abort
    }

    /// Once it is finished: the arrivals that were due while it was sending, and never left.
    pub fn unsent(mut self) -> Unsent {
        let (end, began, skipped) = (self.sending_until, self.began, self.skipped);
        let room = self.play_limit().saturating_sub(self.next_play);
        let waiting = self.arrivals.take().filter(|_| self.warmup.is_none()).into_iter().flatten();
        let waiting = waiting.take(room.try_into().unwrap_or(usize::MAX));
        let waiting = count_before(waiting.map(|time| (began + time).saturating_sub(skipped)), end);
        let admitted = self.plays.values().filter(|play| play.arrived.is_some_and(|at| at < end));
        Unsent { arrivals: waiting.min(room) + admitted.count() as u64, sending_ended: end }
    }

    /// Sends nothing more, and cancels what is in flight at the next `advance`.
    pub fn interrupt(&mut self) {
        if self.stage != Stage::Cancelling {
            self.stage = Stage::Interrupted;
        }
    }

    fn give_up(&mut self, abort: Abort) {
        if matches!(self.stage, Stage::Sending | Stage::Draining) {
            (self.abort, self.stage) = (Some(abort), Stage::Interrupted);
        }
    }

    /// # Panics
    /// If `request` is not in flight.
    pub fn ended(&mut self, request: RequestId, at: Duration, fate: Fate) {
        self.counts.in_flight -= 1;
        self.last_end = self.last_end.max(at);
        self.judge(request, fate);
        if self.warmup.as_ref().is_some_and(WarmupState::is_priming) {
            return;
        }
        let RequestId { play: number, node, .. } = request;
        let play = self.plays.get_mut(&number).expect("only sent requests end");
        play.ended();
        let mut arm = arm(&mut self.timers, &mut self.warmup, number);
        let dropped = match fate {
            Fate::Overflowed => play.end_stream(node, at + self.skipped, &mut arm),
            _ => Vec::new(),
        };
        play.settle(node, Anchor::Ended, at + self.skipped, arm);
        for (node, due) in dropped {
            self.timers.remove(&(due, RequestId::new(number, node)));
            self.pending.push(Action::Discard(RequestId::new(number, node)));
        }
        if play.is_over() {
            let lane = play.lane;
            self.plays.remove(&number);
            self.pending.push(Action::Retire(number));
            self.counts.warmup_plays += u64::from(request.is_warmup);
            self.free_lane(lane, at);
        } else if let (0, Some(cap), false) =
            (play.in_flight, self.rules.idle_caps.play, request.is_warmup)
        {
            play.idle_deadline = Some(at + cap);
            self.idle_deadlines.insert((at + cap, number));
        }
    }

    fn judge(&mut self, request: RequestId, fate: Fate) {
        if request.is_warmup {
            let is_root = self.plays[&request.play].is_root(request.node);
            if fate != Fate::Answered && is_root && self.rules.warmup.roots_must_succeed {
                self.give_up(Abort::WarmupFailed);
            }
            return;
        }
        self.counts.ended += 1;
        self.counts.failed += u64::from(fate == Fate::Failed);
        let Counts { ended, failed, .. } = self.counts;
        let lanes = if self.arrivals.is_some() { 0 } else { self.rules.lanes };
        if ended >= MIN_ENDED_TO_JUDGE.max(lanes.into())
            && self
                .rules
                .limits
                .failure_share
                .is_some_and(|most| failed as f64 / ended as f64 > most)
        {
            self.give_up(Abort::TooManyFailures);
        }
    }

    pub fn advance(&mut self, now: Duration, actions: &mut Vec<Action>) {
        if self.stage == Stage::Sending {
            self.warm_up(now, actions);
        }
        actions.append(&mut self.pending);
        if self.stage == Stage::Sending && self.warmup.is_none() {
            let horizon = now + self.rules.lead;
            self.sending_until = self.deadline().map_or(now, |deadline| deadline.min(now));
            self.cap_idle_system();
            self.admit_arrivals(horizon);
            self.cap_idle_plays(horizon);
            self.send_due(horizon, actions);
            self.prepare_coming_plays(actions);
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
        let lead = self.rules.lead;
        match (self.stage, &self.warmup) {
            (Stage::Sending, Some(warmup)) if warmup.is_over => Some(Duration::ZERO),
            (Stage::Sending, Some(warmup)) => {
                let (primer, grace_end) = (warmup.next_primer(), warmup.grace_end());
                primer
                    .map(|due| due.saturating_sub(lead))
                    .or(self.next_warmup_arrival())
                    .or(grace_end)
            }
            (Stage::Sending, None) => {
                let idle_deadline = self.idle_deadlines.first().map(|&(at, _)| at);
                let next =
                    [self.next_due(), idle_deadline, self.next_arrival()].into_iter().flatten();
                next.map(|at| at.saturating_sub(lead)).chain(self.deadline()).min()
            }
            (Stage::Draining, _) => self.grace_end(),
            (Stage::Interrupted, _) => Some(Duration::ZERO),
            (Stage::Cancelling, _) => None,
        }
    }

    fn warm_up(&mut self, now: Duration, actions: &mut Vec<Action>) {
        if self.warmup.as_ref().is_some_and(|warmup| warmup.is_over) {
            self.warmup = None;
            // The lead gives the first requests their time to be built.
            return self.begin_measuring(now + self.rules.lead);
        }
        loop {
            let Some(warmup) = &mut self.warmup else { return };
            let is_quiet = self.counts.in_flight == 0;
            self.counts.in_flight +=
                warmup.send(&mut self.plays, (now, self.rules.lead), is_quiet, actions);
            // An arrival that has waited past the warm-up's time is not sent any more.
            self.warmup_arrivals.take_if(|_| !warmup.takes_turn_at(now));
            match self.next_warmup_arrival() {
                Some(arrival) if arrival <= now => {
                    self.warmup_arrivals.iter_mut().for_each(|arrivals| _ = arrivals.next());
                    let lane = self.free_lanes.pop().map_or(self.plays.len() as u32, |free| free.0);
                    self.start_play(lane, now);
                }
                Some(_) => return,
                None => break,
            }
        }
        let Some(warmup) = &mut self.warmup else { return };
        if self.counts.in_flight == 0 && !warmup.is_priming() {
            warmup.is_over = true;
            actions.push(Action::WarmedUp);
        } else if warmup.grace_end().is_some_and(|end| now >= end) {
            self.give_up(Abort::WarmupTimedOut);
        }
    }

    /// The warm-up's next arrival, if the warm-up and a lane could take it.
    fn next_warmup_arrival(&mut self) -> Option<Duration> {
        let has_room = self.has_room();
        let arrival = *self.warmup_arrivals.as_mut()?.peek()?;
        (has_room && self.warmup.as_ref()?.takes_turn_at(arrival)).then_some(arrival)
    }

    fn has_room(&self) -> bool {
        self.plays.len() < self.rules.lanes as usize
            && self.counts.in_flight + self.counts.admitted < self.max_in_flight
    }

    /// In an open loop every measured play has an arrival, so those of the warm-up end here.
    fn clear_lanes(&mut self) {
        while self
            .plays
            .last_entry()
            .is_some_and(|last| *last.key() + 1 == self.next_play && !last.get().has_begun())
        {
            self.plays.pop_last();
            self.next_play -= 1;
        }
        self.pending.extend(std::mem::take(&mut self.plays).into_keys().map(Action::Retire));
        self.counts.warmup_plays = self.next_play;
        self.free_lanes.clear();
        self.warmup_arrivals = None;
    }

    /// Streams keep their recorded distances, and the earliest that is free leaves at once.
    fn begin_measuring(&mut self, at: Duration) {
        if self.arrivals.is_some() {
            self.clear_lanes();
        }
        let earliest = |play: &Play| play.armed().map(|(node, _)| play.offset(node)).min();
        let earliest_of_all = self.plays.values().filter_map(earliest).min();
        for (&number, play) in &mut self.plays {
            let skipped = if self.rules.warmup.burst { earliest(play) } else { earliest_of_all };
            play.resume(at, skipped.unwrap_or_default());
            self.timers.extend(play.armed().map(|(node, due)| (due, RequestId::new(number, node))));
            play.idle_deadline = self.rules.idle_caps.play.map(|cap| at + cap);
            self.idle_deadlines.extend(play.idle_deadline.map(|deadline| (deadline, number)));
        }
        (self.began, self.last_end, self.next_unprepared_play) = (at, at, self.next_play);
        self.pending.push(Action::Measure(at));
    }

    fn deadline(&self) -> Option<Duration> {
        self.rules.limits.duration.map(|duration| self.began + duration)
    }

    fn grace_end(&self) -> Option<Duration> {
        self.deadline().map(|deadline| deadline + self.rules.limits.grace)
    }

    /// The earliest timer, if it falls within the run.
    fn next_due(&self) -> Option<Duration> {
        let due = self.timers.first()?.0.saturating_sub(self.skipped);
        self.deadline().is_none_or(|deadline| due < deadline).then_some(due)
    }

    fn play_limit(&self) -> u64 {
        let limits = self.rules.limits;
        // Every play has a request, so more plays than requests would go unused.
        let limit = limits.plays.into_iter().chain(limits.requests).min();
        limit.map_or(u64::MAX, |limit| limit.saturating_add(self.counts.warmup_plays))
    }

    fn free_lane(&mut self, lane: u32, at: Duration) {
        let awaits_arrival = match self.warmup {
            Some(_) => self.has_paced_warmup,
            None => self.arrivals.is_some(),
        };
        if awaits_arrival {
            self.free_lanes.push((lane, at));
        } else if self.stage == Stage::Sending && self.next_play < self.play_limit() {
            self.start_play(lane, at);
        }
    }

    fn start_play(&mut self, lane: u32, at: Duration) -> &mut Play {
        let number = self.next_play;
        self.next_play += 1;
        let (graph, at) = (self.source.graph(number), at + self.skipped);
        let mut arm = arm(&mut self.timers, &mut self.warmup, number);
        graph.roots().for_each(|node| arm(node, at));
        self.plays.entry(number).or_insert(Play::start(graph, lane, at))
    }

    /// The next arrival, if a lane could take it.
    fn next_arrival(&mut self) -> Option<Duration> {
        let has_room = self.has_room();
        self.arrivals
            .as_mut()?
            .peek()
            .filter(|_| has_room)
            .map(|&arrival| (self.began + arrival).saturating_sub(self.skipped))
    }

    fn admit_arrivals(&mut self, horizon: Duration) {
        while self.next_play < self.play_limit()
            && let Some(arrival) = self.next_arrival().filter(|&arrival| arrival <= horizon)
        {
            self.arrivals.iter_mut().for_each(|arrivals| _ = arrivals.next());
            let (lane, freed) = self.free_lanes.pop().unwrap_or((self.plays.len() as u32, arrival));
            let play = self.start_play(lane, arrival.max(freed));
            (play.queued, play.arrived) = (freed.saturating_sub(arrival), Some(arrival));
            self.counts.admitted += 1;
        }
        if self.arrivals.as_mut().is_some_and(|arrivals| arrivals.peek().is_none()) {
            self.rules.limits.plays = Some(self.next_play - self.counts.warmup_plays);
        }
        if self.next_play >= self.play_limit() {
            self.arrivals = None;
        }
    }

    fn cap_idle_system(&mut self) {
        let (0, Some(cap)) = (self.counts.in_flight, self.rules.idle_caps.system) else { return };
        let timer = self.timers.first().map(|(due, _)| due.saturating_sub(self.skipped));
        if let Some(first) = timer.into_iter().chain(self.next_arrival()).min() {
            self.skipped += first.saturating_sub(self.last_end + cap);
        }
    }

    fn cap_idle_plays(&mut self, horizon: Duration) {
        while let Some(&(deadline, number)) = self.idle_deadlines.first()
            && deadline <= horizon
        {
            self.idle_deadlines.pop_first();
            let play = self.plays.get_mut(&number).expect("an idle play is not over");
            play.idle_deadline = None;
            let first = play.armed().map(|(_, due)| due).min().expect("an idle play has a timer");
            for (node, due) in play.armed() {
                self.timers.remove(&(due, RequestId::new(number, node)));
            }
            play.move_up(first.saturating_sub(deadline + self.skipped));
            self.timers.extend(play.armed().map(|(node, due)| (due, RequestId::new(number, node))));
        }
    }

    fn send_due(&mut self, horizon: Duration, actions: &mut Vec<Action>) {
        while self.stage == Stage::Sending
            && let Some(due) = self.next_due().filter(|&due| due <= horizon)
            && let Some((timer, request)) = self.timers.pop_first()
        {
            let play = self.plays.get_mut(&request.play).expect("timers belong to running plays");
            actions.push(Action::Send {
                request,
                lane: play.lane,
                due,
                queued: std::mem::take(&mut play.queued),
            });
            self.counts.admitted -= u64::from(play.arrived.take().is_some());
            play.sent(request.node, self.rules.lead, |node| {
                actions.push(Action::Prepare(RequestId { node, ..request }));
            });
            play.settle(
                request.node,
                Anchor::Sent,
                timer,
                arm(&mut self.timers, &mut None, request.play),
            );
            if let Some(deadline) = play.idle_deadline.take() {
                self.idle_deadlines.remove(&(deadline, request.play));
            }
            self.counts.in_flight += 1;
            self.counts.issued += 1;
            if Some(self.counts.issued) == self.rules.limits.requests {
                self.stage = Stage::Draining;
            }
        }
    }

    /// Any lane may be freed at any moment, so each has a play ready.
    fn prepare_coming_plays(&mut self, actions: &mut Vec<Action>) {
        let end = self.play_limit().min(self.next_play + self.plays.len() as u64);
        for play in self.next_unprepared_play.max(self.next_play)..end {
            let graph = self.source.graph(play);
            actions.extend(graph.roots().map(|node| Action::Prepare(RequestId::new(play, node))));
        }
        self.next_unprepared_play = self.next_unprepared_play.max(end);
    }
}

/// In the warm-up a request that is free goes at once, so it gets no timer.
fn arm<'a>(
    timers: &'a mut BTreeSet<(Duration, RequestId)>,
    warmup: &'a mut Option<WarmupState>,
    play: u64,
) -> impl FnMut(u32, Duration) + 'a {
    move |node, due| match warmup {
        Some(warmup) => warmup.offer(play, node),
        None => _ = timers.insert((due, RequestId::new(play, node))),
    }
}
