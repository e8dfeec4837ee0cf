//! Builds a scheduler for each kind of load, with its first sessions open.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Counts, Scheduler, Stage};
use crate::session::Session;
use crate::slots::{Prefills, Slots};
use crate::warmup::WarmupState;
use crate::{Arrivals, OpenLoop, RequestId, SchedulerConfig, SessionSource, Warmup};

impl<'a> Scheduler<'a> {
    /// A closed loop: each slot starts a session as soon as its last one is over.
    pub fn new(source: &'a (dyn SessionSource + Sync), config: SchedulerConfig) -> Self {
        Self::closed_loop(source, config, None)
    }

    /// A closed loop whose warm-up may have arrivals.
    pub fn closed_loop(
        source: &'a (dyn SessionSource + Sync),
        config: SchedulerConfig,
        warmup_arrivals: Option<Arrivals<'a>>,
    ) -> Self {
        let mut scheduler = Self::empty(source, config);
        scheduler.has_paced_warmup = warmup_arrivals.is_some();
        scheduler.starts_afresh |= scheduler.has_paced_warmup;
        scheduler.warmup_arrivals = warmup_arrivals.map(Iterator::peekable);
        let slots = scheduler.session_limit().min(config.slots.into());
        scheduler.open(slots)
    }

    /// An open loop whose warm-up is a closed loop, and which has any number of connections.
    pub fn with_arrivals(
        source: &'a (dyn SessionSource + Sync),
        config: SchedulerConfig,
        arrivals: Arrivals<'a>,
    ) -> Self {
        Self::open_loop(source, config, arrivals.into())
    }

    /// An open loop: a session starts at its arrival, or else when a slot is free.
    pub fn open_loop(
        source: &'a (dyn SessionSource + Sync),
        mut config: SchedulerConfig,
        load: OpenLoop<'a>,
    ) -> Self {
        let Warmup { requests, requests_per_slot, .. } = config.warmup;
        let cap = Some(u64::from(config.slots)).filter(|_| config.slots < u32::MAX);
        let has_warmup = config.warmup.has_turns();
        let warmup_arrivals = load.warmup_arrivals.filter(|_| has_warmup).map(Iterator::peekable);
        let slots = match warmup_arrivals {
            None if has_warmup => requests.into_iter().chain(cap).min().unwrap_or(1),
            None => 0,
            // Arrivals take whichever slot is free, so the slots share their quotas.
            Some(_) => {
                let shared = requests_per_slot.map(|each| u64::from(each) * cap.unwrap_or(1));
                (config.warmup.requests, config.warmup.requests_per_slot) =
                    (requests.into_iter().chain(shared).min(), None);
                0
            }
        };
        let mut scheduler = Self {
            arrivals: Some(load.arrivals.peekable()),
            has_paced_warmup: warmup_arrivals.is_some(),
            warmup_arrivals,
            max_in_flight: load.max_in_flight,
            ..Self::empty(source, config)
        }
        .open(slots);
        if !has_warmup {
            scheduler.admit_arrivals(config.lead);
        }
        scheduler
    }

    fn open(mut self, mut slots: u64) -> Self {
        if self.starts_afresh {
            let Warmup { slots: own, ramp_up, .. } = self.config.warmup;
            let is_paced_by_slots = !self.has_paced_warmup && self.arrivals.is_some();
            let all =
                own.unwrap_or(if is_paced_by_slots { slots as u32 } else { self.config.slots });
            (self.slots, slots) = match self.has_paced_warmup && ramp_up.is_none() {
                true => (Slots::all_open(all), 0),
                false => (Slots::closed(all, Duration::ZERO, ramp_up), 0),
            };
        }
        for number in 0..slots {
            let mut session =
                Session::start(self.source.graph(number), number as u32, Duration::ZERO);
            self.source.start_point(number).into_iter().for_each(|point| session.skip_to(point));
            self.sessions.insert(number, session);
        }
        self.next_session = slots;
        self.warmup =
            Some(WarmupState::new(&self.config, &self.sessions)).filter(WarmupState::is_needed);
        if self.warmup.is_none() {
            self.begin_measuring(Duration::ZERO);
        }
        self
    }

    fn empty(source: &'a (dyn SessionSource + Sync), config: SchedulerConfig) -> Self {
        let Warmup { sessions, slots, ramp_up, max_prefills, .. } = config.warmup;
        let mut prefills = Prefills::default();
        prefills.limit = max_prefills.or(config.max_prefills);
        Self {
            source,
            config,
            starts_afresh: sessions.is_some()
                || slots.is_some()
                || ramp_up.or(config.ramp_up).is_some(),
            slots: Slots::all_open(config.slots),
            prefills,
            sessions: BTreeMap::new(),
            arrivals: None,
            warmup_arrivals: None,
            has_paced_warmup: false,
            max_in_flight: u64::MAX,
            sending_until: Duration::ZERO,
            free_slots: Vec::new(),
            warmup: None,
            began: Duration::ZERO,
            timers: BTreeSet::new(),
            skipped: Duration::ZERO,
            idle_deadlines: BTreeSet::new(),
            next_session: 0,
            next_unprepared_session: 0,
            counts: Counts::default(),
            last_end: Duration::ZERO,
            stage: Stage::Sending,
            abort: None,
            pending: Vec::new(),
        }
    }

    /// The requests that the first `advance` will send, each with its slot, so that they can be
    /// prepared before the clock starts.
    pub fn opening_requests(&self) -> Vec<(RequestId, u32)> {
        let limit = self.config.limits.requests.map_or(usize::MAX, |limit| limit as usize);
        let due = self.timers.iter().take_while(|(due, _)| *due <= self.config.lead).take(limit);
        let cache_fills =
            self.warmup.iter().flat_map(|warmup| warmup.opening_requests(self.config.lead));
        due.map(|&(_, id)| id)
            .chain(cache_fills)
            .map(|id| (id, self.sessions[&id.session].slot))
            .collect()
    }
}
