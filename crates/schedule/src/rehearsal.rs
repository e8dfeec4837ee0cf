use std::collections::BTreeSet;
use std::time::Duration;

use crate::{Action, Fate, Plays, RequestId, Rules, Scheduler};

/// One request of a rehearsal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rehearsed {
    pub request: RequestId,
    pub lane: u32,
    pub queued: Duration,
    pub sent: Duration,
    pub ended: Duration,
    pub fate: Fate,
    pub cancelled: bool,
}

/// Runs a schedule on a fake clock, against a server that takes `reply_time` for each request.
///
/// `rules` must have a limit. The requests come back in the order in which they were handed out.
pub fn rehearse(
    plays: &(dyn Plays + Sync),
    rules: Rules,
    mut reply_time: impl FnMut(RequestId) -> Duration,
) -> Vec<Rehearsed> {
    rehearse_with(&mut Scheduler::new(plays, rules), |request| {
        (reply_time(request), Fate::Answered)
    })
}

/// Like [`rehearse`], against a server that can also fail.
pub fn rehearse_with(
    scheduler: &mut Scheduler,
    mut reply: impl FnMut(RequestId) -> (Duration, Fate),
) -> Vec<Rehearsed> {
    let (mut log, mut actions) = (Vec::<Rehearsed>::new(), Vec::new());
    let mut in_flight = BTreeSet::new();
    let mut now = Duration::ZERO;
    loop {
        scheduler.advance(now, &mut actions);
        for action in actions.drain(..) {
            match action {
                Action::Prepare(_)
                | Action::Discard(_)
                | Action::Retire(_)
                | Action::Measure(_)
                | Action::WarmedUp => {}
                Action::Send { request, lane, due, queued } => {
                    let sent = due.max(now);
                    let (time, fate) = reply(request);
                    let ended = sent + time;
                    in_flight.insert((ended, log.len()));
                    log.push(Rehearsed {
                        request,
                        lane,
                        queued,
                        sent,
                        ended,
                        fate,
                        cancelled: false,
                    });
                }
                Action::CancelAll => {
                    for (_, index) in std::mem::take(&mut in_flight) {
                        (log[index].ended, log[index].cancelled) = (now, true);
                        in_flight.insert((now, index));
                    }
                }
            }
        }
        if scheduler.is_finished() {
            return log;
        }
        let next_end = in_flight.first().map(|&(ended, _)| ended);
        let next = next_end.into_iter().chain(scheduler.next_wake()).min();
        now = now.max(next.expect("an unfinished schedule waits for a reply or a time"));
        while let Some(&(ended, index)) = in_flight.first().filter(|(ended, _)| *ended <= now) {
            in_flight.pop_first();
            scheduler.ended(log[index].request, ended, log[index].fate);
        }
    }
}
