//! Finds the root's turns that spawn and join a child.

use super::recording::{EPSILON_SECONDS, Request};

/// In the order in which the trace lists them, which need not be their order in time.
pub(super) struct RootTurns(Vec<Listed>);

struct Listed {
    outer: u32,
    turn: u32,
    start: f64,
    /// Of this turn and those listed before it.
    last_turn: u32,
    last_start: f64,
}

impl RootTurns {
    pub fn new(root: &[&Request]) -> Self {
        let mut turns = Vec::from_iter((0..).zip(root));
        turns.sort_by_key(|(_, request)| request.position);
        let (mut last_turn, mut last_start) = (0, f64::MIN);
        let listed = turns.into_iter().map(|(turn, &&Request { position, start, .. })| {
            (last_turn, last_start) = (last_turn.max(turn), last_start.max(start));
            Listed { outer: position.outer, turn, start, last_turn, last_start }
        });
        Self(listed.collect())
    }

    /// The last turn of those listed before `outer`.
    pub fn spawning(&self, outer: u32) -> Option<u32> {
        Some(self.0[..self.0.partition_point(|turn| turn.outer < outer)].last()?.last_turn)
    }

    /// The first turn listed after `outer` that does not start before `end`.
    pub fn joining(&self, outer: u32, end: f64) -> Option<u32> {
        let waits = |start: f64| start + EPSILON_SECONDS >= end;
        let first = self.0.partition_point(|turn| turn.outer <= outer || !waits(turn.last_start));
        Some(self.0[first..].iter().find(|turn| waits(turn.start))?.turn)
    }
}
