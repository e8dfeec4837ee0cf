//! The requests before the measurement: first the primers, then turns without delays.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::play::Play;
use crate::{Action, Anchor, RequestId, Rules, Warmup};

pub(crate) struct WarmupState {
    rules: Warmup,
    /// The latest first.
    primers: Vec<(Duration, RequestId)>,
    /// Absent until every primer is back.
    turns_began: Option<Duration>,
    /// Requests that wait for nothing. What the quotas leave of them opens the measurement.
    ready: VecDeque<(u64, u32)>,
    sent_by_lane: BTreeMap<u32, u32>,
    sent_turns: u64,
    last_sent: Option<Duration>,
    pub is_over: bool,
}

fn id(play: u64, node: u32) -> RequestId {
    RequestId { play, node, is_warmup: true }
}

impl WarmupState {
    /// Primers keep their recorded distances from the start points, as far as the idle cap allows.
    pub fn new(rules: &Rules, plays: &BTreeMap<u64, Play>) -> Self {
        let cap = if rules.warmup.burst { Some(Duration::ZERO) } else { rules.idle_caps.system };
        let leads = plays.iter().flat_map(|(&number, play)| {
            play.primers()
                .map(move |(node, lead)| (cap.map_or(lead, |cap| cap.min(lead)), id(number, node)))
        });
        let leads: Vec<_> = leads.collect();
        let first = leads.iter().map(|&(lead, _)| lead).max().unwrap_or_default();
        let mut primers: Vec<_> = leads.into_iter().map(|(lead, id)| (first - lead, id)).collect();
        primers.sort_unstable_by(|a, b| b.cmp(a));
        let ready = plays
            .iter()
            .flat_map(|(&number, play)| play.armed().map(move |(node, _)| (number, node)));
        Self {
            rules: rules.warmup,
            primers,
            turns_began: None,
            ready: ready.collect(),
            sent_by_lane: BTreeMap::new(),
            sent_turns: 0,
            last_sent: None,
            is_over: false,
        }
    }

    fn has_turns(&self) -> bool {
        let Warmup { requests_per_lane, requests, duration, .. } = self.rules;
        requests_per_lane.is_some() || requests.is_some() || duration.is_some()
    }

    /// Whether its count and its time leave room for a request.
    pub fn takes_turn_at(&self, at: Duration) -> bool {
        let began = self.turns_began.unwrap_or_default();
        self.has_turns()
            && self.rules.requests.is_none_or(|quota| self.sent_turns < quota)
            && self.rules.duration.is_none_or(|duration| at < began + duration)
    }

    pub fn is_needed(&self) -> bool {
        self.has_turns() || !self.primers.is_empty()
    }

    pub fn is_priming(&self) -> bool {
        self.turns_began.is_none()
    }

    pub fn opening_requests(&self, lead: Duration) -> Vec<RequestId> {
        self.primers.iter().rev().take_while(|(due, _)| *due <= lead).map(|&(_, id)| id).collect()
    }

    pub fn offer(&mut self, play: u64, node: u32) {
        self.ready.push_back((play, node));
    }

    /// Returns how many requests it sent.
    pub fn send(
        &mut self,
        plays: &mut BTreeMap<u64, Play>,
        (now, lead): (Duration, Duration),
        is_quiet: bool,
        actions: &mut Vec<Action>,
    ) -> u64 {
        let before = actions.len();
        if self.primers.is_empty() && is_quiet {
            self.turns_began.get_or_insert(now);
        }
        while let Some((due, request)) = self.primers.pop_if(|(due, _)| *due <= now + lead) {
            actions.push(Action::Send {
                request,
                lane: plays[&request.play].lane,
                due,
                queued: Duration::ZERO,
            });
            self.last_sent = Some(due);
        }
        while self.turns_began.is_some()
            && let Some((number, node)) = self.ready.pop_front()
        {
            let Some(play) = plays.get_mut(&number).filter(|play| !play.is_sent(node)) else {
                continue;
            };
            let sent_by_lane = self.sent_by_lane.get(&play.lane).copied().unwrap_or(0);
            if self.takes_turn_at(now)
                && self.rules.requests_per_lane.is_none_or(|quota| sent_by_lane < quota)
            {
                actions.push(Action::Send {
                    request: id(number, node),
                    lane: play.lane,
                    due: now,
                    queued: Duration::ZERO,
                });
                self.sent_by_lane.insert(play.lane, sent_by_lane + 1);
                (self.sent_turns, self.last_sent) = (self.sent_turns + 1, Some(now));
                play.sent(node, Duration::ZERO, |_| {});
                play.settle(node, Anchor::Sent, now, |node, _| {
                    self.ready.push_back((number, node))
                });
            }
        }
        (actions.len() - before) as u64
    }

    pub fn next_primer(&self) -> Option<Duration> {
        self.primers.last().map(|&(due, _)| due)
    }

    pub fn grace_end(&self) -> Option<Duration> {
        Some(self.last_sent.filter(|_| self.primers.is_empty())? + self.rules.grace?)
    }
}
