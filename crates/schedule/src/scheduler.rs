use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::play::Play;
use crate::{Action, Anchor, Plays, RequestId, Rules};

/// Feed it [`ended`](Self::ended), call [`advance`](Self::advance), sleep until
/// [`next_wake`](Self::next_wake) or the next end, and repeat until it is finished.
pub struct Scheduler<'a> {
    source: &'a (dyn Plays + Sync),
    rules: Rules,
    plays: FxHashMap<u64, Play>,
    /// Armed requests, on a clock that runs `skipped` ahead, so that one sum moves them all.
    timers: BTreeSet<(Duration, RequestId)>,
    skipped: Duration,
    /// When each idle play's cap runs out. The system cap does not move these.
    idle_deadlines: BTreeSet<(Duration, u64)>,
    next_play: u64,
    next_unprepared_play: u64,
    issued: u64,
    in_flight: u64,
    last_end: Duration,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Sending,
    Draining,
    Interrupted,
    Cancelling,
}

impl<'a> Scheduler<'a> {
    pub fn new(source: &'a (dyn Plays + Sync), rules: Rules) -> Self {
        let mut scheduler = Self {
            source,
            rules,
            plays: FxHashMap::default(),
            timers: BTreeSet::new(),
            skipped: Duration::ZERO,
            idle_deadlines: BTreeSet::new(),
            next_play: 0,
            next_unprepared_play: 0,
            issued: 0,
            in_flight: 0,
            last_end: Duration::ZERO,
            stage: Stage::Sending,
        };
        (0..rules.lanes).for_each(|lane| scheduler.start_play(lane, Duration::ZERO));
        scheduler.next_unprepared_play = scheduler.next_play;
        scheduler
    }

    /// Before the first `advance`: the requests that it will send, and their lanes.
    pub fn opening_requests(&self) -> impl Iterator<Item = (RequestId, u32)> {
        let limit = self.rules.limits.requests.map_or(usize::MAX, |limit| limit as usize);
        self.timers.iter().take(limit).map(|&(_, id)| (id, self.plays[&id.play].lane))
    }

    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    pub fn is_finished(&self) -> bool {
        self.in_flight == 0 && (self.stage != Stage::Sending || self.plays.is_empty())
    }

    /// Sends nothing more, and cancels what is in flight at the next `advance`.
    pub fn interrupt(&mut self) {
        if self.stage != Stage::Cancelling {
            self.stage = Stage::Interrupted;
        }
    }

    /// # Panics
    /// If `request` is not in flight.
    pub fn ended(&mut self, request: RequestId, at: Duration) {
        self.in_flight -= 1;
        self.last_end = self.last_end.max(at);
        let play = self.plays.get_mut(&request.play).expect("only sent requests end");
        play.ended();
        let arm = arm(&mut self.timers, request.play);
        play.settle(request.node, Anchor::Ended, at + self.skipped, arm);
        if play.is_over() {
            let lane = play.lane;
            self.plays.remove(&request.play);
            self.start_play(lane, at);
        } else if let (0, Some(cap)) = (play.in_flight, self.rules.idle_caps.play) {
            play.idle_deadline = Some(at + cap);
            self.idle_deadlines.insert((at + cap, request.play));
        }
    }

    pub fn advance(&mut self, now: Duration, actions: &mut Vec<Action>) {
        if self.stage == Stage::Sending {
            let horizon = now + self.rules.lead;
            self.cap_idle_system();
            self.cap_idle_plays(horizon);
            self.send_due(horizon, actions);
            self.prepare_coming_plays(actions);
            if self.rules.limits.duration.is_some_and(|duration| now >= duration) {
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
    pub fn next_wake(&self) -> Option<Duration> {
        match self.stage {
            Stage::Sending => {
                let idle_deadline = self.idle_deadlines.first().map(|&(at, _)| at);
                let next = [self.next_due(), idle_deadline].into_iter().flatten();
                let next = next.map(|at| at.saturating_sub(self.rules.lead));
                next.chain(self.rules.limits.duration).min()
            }
            Stage::Draining => self.grace_end(),
            Stage::Interrupted => Some(Duration::ZERO),
            Stage::Cancelling => None,
        }
    }

    fn grace_end(&self) -> Option<Duration> {
        self.rules.limits.duration.map(|duration| duration + self.rules.limits.grace)
    }

    /// The earliest timer, if it falls within the run.
    fn next_due(&self) -> Option<Duration> {
        let due = self.timers.first()?.0.saturating_sub(self.skipped);
        self.rules.limits.duration.is_none_or(|duration| due < duration).then_some(due)
    }

    fn play_limit(&self) -> u64 {
        let limits = self.rules.limits;
        // Every play has a request, so more plays than requests would go unused.
        limits.plays.into_iter().chain(limits.requests).min().unwrap_or(u64::MAX)
    }

    fn start_play(&mut self, lane: u32, at: Duration) {
        if self.stage != Stage::Sending || self.next_play >= self.play_limit() {
            return;
        }
        let number = self.next_play;
        self.next_play += 1;
        let arm = arm(&mut self.timers, number);
        let play = Play::start(self.source.graph(number), lane, at + self.skipped, arm);
        self.plays.insert(number, play);
    }

    fn cap_idle_system(&mut self) {
        if let (0, Some(cap), Some(&(first, _))) =
            (self.in_flight, self.rules.idle_caps.system, self.timers.first())
        {
            self.skipped += first.saturating_sub(self.skipped + self.last_end + cap);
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
                self.timers.remove(&(due, RequestId { play: number, node }));
            }
            play.move_up(first.saturating_sub(deadline + self.skipped));
            let mut arm = arm(&mut self.timers, number);
            play.armed().for_each(|(node, due)| arm(node, due));
        }
    }

    fn send_due(&mut self, horizon: Duration, actions: &mut Vec<Action>) {
        while self.stage == Stage::Sending
            && let Some(due) = self.next_due().filter(|&due| due <= horizon)
            && let Some((timer, request)) = self.timers.pop_first()
        {
            let play = self.plays.get_mut(&request.play).expect("timers belong to running plays");
            actions.push(Action::Send { request, lane: play.lane, due });
            play.sent(request.node, self.rules.lead, |node| {
                actions.push(Action::Prepare(RequestId { node, ..request }));
            });
            play.settle(request.node, Anchor::Sent, timer, arm(&mut self.timers, request.play));
            if let Some(deadline) = play.idle_deadline.take() {
                self.idle_deadlines.remove(&(deadline, request.play));
            }
            self.in_flight += 1;
            self.issued += 1;
            if Some(self.issued) == self.rules.limits.requests {
                self.stage = Stage::Draining;
            }
        }
    }

    /// Any lane may be freed at any moment, so each has a play ready.
    fn prepare_coming_plays(&mut self, actions: &mut Vec<Action>) {
        let end = self.play_limit().min(self.next_play + u64::from(self.rules.lanes));
        for play in self.next_unprepared_play.max(self.next_play)..end {
            let graph = self.source.graph(play);
            actions.extend(graph.roots().map(|node| Action::Prepare(RequestId { play, node })));
        }
        self.next_unprepared_play = end;
    }
}

fn arm(timers: &mut BTreeSet<(Duration, RequestId)>, play: u64) -> impl FnMut(u32, Duration) {
    move |node, due| {
        timers.insert((due, RequestId { play, node }));
    }
}
