//! Drives the warm-up, and hands its slots and sessions over to the measurement.

use std::time::Duration;

use super::Scheduler;
use crate::session::Session;
use crate::slots::Slots;
use crate::{Abort, Action, RequestId, SchedulerConfig};

impl Scheduler<'_> {
    pub(super) fn warm_up(&mut self, now: Duration, actions: &mut Vec<Action>) {
        if self.warmup.as_ref().is_some_and(|warmup| warmup.is_over) {
            self.warmup = None;
            // The lead gives the first requests their time to be built.
            return self.begin_measuring(now + self.config.lead);
        }
        if self.warmup.is_some() {
            self.open_slots(now);
        }
        loop {
            let Some(warmup) = &mut self.warmup else { return };
            let (state, before) =
                ((self.counts.in_flight == 0, self.prefills.room()), actions.len());
            self.counts.in_flight +=
                warmup.send(&mut self.sessions, (now, self.config.lead), state, actions);
            for action in &actions[before..] {
                if let Action::Send { request, .. } = action {
                    self.prefills.begin(*request);
                }
            }
            // An arrival that has waited past the warm-up's time is not sent any more.
            self.warmup_arrivals.take_if(|_| !warmup.takes_turn_at(now));
            match self.next_warmup_arrival() {
                Some(arrival) if arrival <= now => {
                    self.warmup_arrivals.iter_mut().for_each(|arrivals| _ = arrivals.next());
                    let slot =
                        self.free_slots.pop().map_or(self.sessions.len() as u32, |free| free.0);
                    self.start_session(slot, now);
                }
                Some(_) => return,
                None => break,
            }
        }
        let Some(warmup) = &mut self.warmup else { return };
        if self.counts.in_flight == 0 && !warmup.is_filling_cache() {
            warmup.is_over = true;
            actions.push(Action::WarmedUp);
        } else if warmup.grace_end().is_some_and(|end| now >= end) {
            self.give_up(Abort::WarmupTimedOut);
        }
    }

    /// The warm-up's next arrival, if the warm-up and a slot could take it.
    pub(super) fn next_warmup_arrival(&mut self) -> Option<Duration> {
        let has_room = self.has_room() && self.next_session < self.warmup_session_limit();
        let arrival = *self.warmup_arrivals.as_mut()?.peek()?;
        (has_room && self.warmup.as_ref()?.takes_turn_at(arrival)).then_some(arrival)
    }

    pub(super) fn warmup_session_limit(&self) -> u64 {
        self.config.warmup.sessions.unwrap_or(u64::MAX)
    }

    /// Ends the warm-up's sessions. In an open loop, every measured session must start at an
    /// arrival.
    fn clear_slots(&mut self) {
        while self
            .sessions
            .last_entry()
            .is_some_and(|last| *last.key() + 1 == self.next_session && !last.get().has_begun())
        {
            self.sessions.pop_last();
            self.next_session -= 1;
        }
        self.pending
            .extend(std::mem::take(&mut self.sessions).into_keys().map(Action::ReleaseSession));
        self.counts.warmup_sessions = self.next_session;
        self.free_slots.clear();
        self.warmup_arrivals = None;
    }

    /// Branches keep their recorded offsets, and the earliest request that is ready is sent at
    /// once.
    pub(super) fn begin_measuring(&mut self, at: Duration) {
        if self.arrivals.is_some() || self.starts_afresh {
            self.clear_slots();
        }
        let earliest =
            |session: &Session| session.armed().map(|(node, _)| session.offset(node)).min();
        let earliest_of_all = self.sessions.values().filter_map(earliest).min();
        for (&number, session) in &mut self.sessions {
            let skipped =
                if self.config.warmup.burst { earliest(session) } else { earliest_of_all };
            session.resume(at, skipped.unwrap_or_default());
            self.timers
                .extend(session.armed().map(|(node, due)| (due, RequestId::new(number, node))));
            session.idle_deadline = self.config.idle_caps.session.map(|cap| at + cap);
            self.idle_deadlines.extend(session.idle_deadline.map(|deadline| (deadline, number)));
        }
        (self.began, self.last_end, self.next_unprepared_session) = (at, at, self.next_session);
        self.pending.push(Action::Measure(at));
        self.prefills.limit = self.config.max_prefills;
        let SchedulerConfig { slots, ramp_up, .. } = self.config;
        self.slots = match self.starts_afresh && (ramp_up.is_some() || self.arrivals.is_none()) {
            true => Slots::closed(slots, at, ramp_up),
            false => Slots::all_open(slots),
        };
        self.open_slots(at);
    }
}
