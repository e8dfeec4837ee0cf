//! The one run loop: it feeds the scheduler the clock and the events, and carries out its actions.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use tokendyno_record::{Cause, EarlyEnd, Ending, Outcome};
use tokendyno_schedule::{Abort, Action, Mix, ReplyStatus, RequestId, Unsent, split_session};

use crate::backoff::CircuitBreaker;
use crate::bodies::{Bodies, Built, ScheduledSend};
use crate::event::{self, Event, Inbox, Outbox};
use crate::exchange::{Job, Peer};
use crate::worker::{Command, Worker, WorkerHandle};
use crate::{Error, Finished, LEAD, Observer, Options, RequestSource};

const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// The longest wait for the first connections. Much longer, and the earliest would go stale.
const MAX_OPENING: Duration = Duration::from_secs(2);

/// Runs `scheduler` to its end. The clock starts once the first bodies and connections are ready.
pub fn run<'s>(
    options: &Options,
    scheduler: impl Into<Mix<'s>>,
    requests: &dyn RequestSource,
    observer: &mut dyn Observer,
) -> Result<Finished, Error> {
    let scheduler = scheduler.into();
    thread::scope(|scope| {
        let (sender, events) = event::queue();
        let (bodies, builder) = Bodies::new(requests);
        for number in 0..options.builder_threads {
            let (builder, events) = (builder.clone(), sender.clone());
            let deliver = move |id, built| events.post(Event::Built(id, built));
            spawn(scope, format!("build-{number}"), &sender, move || builder.run(deliver))?;
        }
        let (mut workers, mut threads) = (Vec::new(), Vec::new());
        for number in 0..options.io_threads {
            let (worker, handle) = Worker::new(options, sender.clone())?;
            workers.push(handle);
            threads.push(spawn(scope, format!("io-{number}"), &sender, || Ok(worker.run()?))?);
        }
        let coordinator = Coordinator {
            options,
            requests,
            unbuilt: vec![0; scheduler.members()],
            scheduler,
            observer,
            bodies,
            workers,
            events,
            start: Instant::now(),
            unopened: 0,
            circuit_breaker: CircuitBreaker::default(),
            ending: Ending::Completed,
        };
        let (ending, ended_early, at, unsent) = coordinator.run()?;
        let ends = Vec::from_iter(threads.into_iter().filter_map(|thread| thread.join().ok()));
        Ok(Finished {
            ending,
            ended_early,
            at,
            busiest_io_thread_cpu: ends.iter().filter_map(|(_, cpu)| *cpu).max(),
            timer_lag: ends.iter().filter_map(|(lag, _)| *lag).max().unwrap_or_default(),
            unsent: Unsent::total(&unsent),
            unsent_of_each: unsent,
        })
    })
}

/// How a run ends whose scheduler gave up.
pub fn ending_of(abort: Abort) -> Ending {
    match abort {
        Abort::WarmupFailed => Ending::WarmupFailed,
        Abort::WarmupTimedOut => Ending::WarmupTimedOut,
        Abort::TooManyFailures => Ending::TooManyFailures,
    }
}

/// A thread's result unless it failed, and its CPU time.
type ThreadEnd<T> = (Option<T>, Option<Duration>);

/// Starts a thread that reports its own failure.
fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: String,
    events: &Outbox,
    work: impl FnOnce() -> Result<T, Error> + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, ThreadEnd<T>>, Error> {
    let events = events.clone();
    Ok(thread::Builder::new().name(name).spawn_scoped(scope, move || {
        let panicked = |_| Err(std::io::Error::other("a thread panicked").into());
        let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked);
        let result = result.map_err(|error| events.post(Event::Failed(error)));
        (result.ok(), tokendyno_os::thread_cpu_time())
    })?)
}

struct Coordinator<'a, 's, 'o> {
    options: &'a Options,
    requests: &'a dyn RequestSource,
    scheduler: Mix<'s>,
    observer: &'o mut dyn Observer,
    bodies: Bodies<'a>,
    workers: Vec<WorkerHandle>,
    events: Inbox,
    start: Instant,
    unopened: usize,
    circuit_breaker: CircuitBreaker,
    ending: Ending,
    /// Requests that were long due when the run ended, and had no body yet, for each schedule.
    unbuilt: Vec<u64>,
}

impl Coordinator<'_, '_, '_> {
    fn run(mut self) -> Result<(Ending, Option<EarlyEnd>, Instant, Vec<Unsent>), Error> {
        if !self.scheduler.is_warming_up() {
            self.observer.before_measuring();
        }
        self.get_ready()?;
        self.start = Instant::now();
        self.observer.started(self.start);
        let (mut actions, mut ended_early) = (Vec::new(), None);
        loop {
            if self.observer.wants_stop() {
                self.stop(Ending::Interrupted);
            }
            let now = self.start.elapsed();
            if ended_early.is_none() {
                let ends =
                    |&why: &EarlyEnd| self.scheduler.end_sending(now, why == EarlyEnd::Enough);
                ended_early = self.observer.early_end().filter(ends);
            }
            self.scheduler.advance(now, &mut actions);
            // Requests go out before any builder is woken to compete with them for a core.
            actions.sort_by_key(|action| matches!(action, Action::Prepare(_)));
            self.bodies.begin_turn();
            for action in actions.drain(..) {
                self.carry_out(action)?;
            }
            self.wake_workers()?;
            self.observer.in_flight(self.scheduler.in_flight());
            if self.scheduler.is_finished() {
                let ending = self.scheduler.abort().map_or(self.ending, ending_of);
                let (at, mut unsent) = (Instant::now(), self.scheduler.unsent());
                unsent
                    .iter_mut()
                    .zip(self.unbuilt)
                    .for_each(|(unsent, more)| unsent.arrivals += more);
                return Ok((ending, ended_early, at, unsent));
            }
            let wake = self.scheduler.next_wake();
            self.take_events(wake.map(|wake| self.start + wake))?;
        }
    }

    fn get_ready(&mut self) -> Result<(), Error> {
        let opening = self.scheduler.opening_requests();
        opening.iter().for_each(|&(id, _)| self.bodies.hint(id));
        while self.bodies.is_building() && !self.observer.wants_stop() {
            self.take_events(None)?;
        }
        self.unopened = opening.len();
        let deadline = Instant::now() + MAX_OPENING;
        for &(id, slot) in &opening {
            let peer = self.peer(id);
            self.worker(slot).push(Command::Open { peer, until: deadline });
        }
        self.wake_workers()?;

        while self.unopened > 0 && Instant::now() < deadline && !self.observer.wants_stop() {
            self.take_events(Some(deadline))?;
        }
        Ok(())
    }

    fn stop(&mut self, ending: Ending) {
        if self.ending == Ending::Completed {
            self.ending = ending;
            self.scheduler.interrupt();
        }
    }

    fn carry_out(&mut self, action: Action) -> Result<(), Error> {
        match action {
            Action::Prepare(id) => {
                self.wake_workers()?;
                self.bodies.hint(id);
            }
            Action::Send { request, slot, due, queued } => {
                let send = ScheduledSend { slot, due, queued };
                if let Some(built) = self.bodies.schedule(request, send) {
                    self.dispatch(request, send, *built);
                }
            }
            Action::Discard(id) => self.bodies.discard(id),
            Action::ReleaseSession(session) => self.requests.release_session(session),
            Action::WarmedUp => self.observer.before_measuring(),
            Action::Measure(at) => self.observer.measuring(at),
            Action::CancelAll => {
                self.workers.iter_mut().for_each(|worker| worker.push(Command::CancelAll));
                let now = self.start.elapsed();
                for id in self.bodies.withdraw(now.saturating_sub(LEAD)) {
                    let (member, _) = split_session(id.session, self.unbuilt.len());
                    self.unbuilt[member] += u64::from(!id.is_warmup);
                    self.scheduler.ended(id, now, ReplyStatus::Answered);
                }
            }
        }
        Ok(())
    }

    fn dispatch(
        &mut self,
        id: RequestId,
        send: ScheduledSend,
        Built { mut request, bytes, .. }: Built,
    ) {
        request.slot = send.slot;
        let job = Job {
            id,
            request,
            held: Some(self.bodies.hold(bytes.body.len())),
            peer: self.peer(id),
            bytes,
            due: self.start + send.due,
            queued: send.queued,
            run_start: self.start,
        };
        self.worker(send.slot).push(Command::Send(Box::new(job)));
    }

    /// A session keeps to one address, which has its cache.
    fn peer(&self, id: RequestId) -> Peer {
        let (server, endpoints) = (self.requests.server(id), &self.options.endpoints);
        let (_, session) = split_session(id.session, self.scheduler.members());
        Peer { server, address: endpoints[server].address_for(session / endpoints.len() as u64) }
    }

    /// A slot keeps to one thread, which holds its last connection.
    fn worker(&mut self, slot: u32) -> &mut WorkerHandle {
        let (member, own) = split_session(slot.into(), self.scheduler.members());
        let index = (member + own as usize) % self.workers.len();
        &mut self.workers[index]
    }

    fn wake_workers(&mut self) -> Result<(), Error> {
        Ok(self.workers.iter_mut().try_for_each(WorkerHandle::wake)?)
    }

    /// Waits for an event, and handles it with those that are already queued behind it.
    fn take_events(&mut self, deadline: Option<Instant>) -> Result<(), Error> {
        let next_check = Instant::now() + STOP_CHECK_INTERVAL;
        let deadline = deadline.map_or(next_check, |deadline| deadline.min(next_check));
        for _ in 0..self.events.wait(deadline) {
            if let Some(event) = self.events.take() {
                self.handle(event)?;
            }
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Result<(), Error> {
        match event {
            Event::Built(id, built) => {
                if let Some((send, built)) = self.bodies.deliver(id, built) {
                    self.dispatch(id, send, *built);
                }
            }
            Event::Opened => self.unopened = self.unopened.saturating_sub(1),
            Event::FirstToken(id, at) => self.scheduler.first_token(id, at),
            Event::Ended(mut ended) => {
                let status = self.status(&mut ended.record.outcome);
                self.requests.on_response(ended.id, &ended.record);
                let has_tripped =
                    self.circuit_breaker.add(&ended.record, self.options.give_up_after);
                let backoff = if self.options.backs_off {
                    self.circuit_breaker.backoff_after(&ended.record)
                } else {
                    Duration::ZERO
                };
                self.scheduler.ended(ended.id, ended.released + backoff, status);
                if has_tripped {
                    self.stop(Ending::GaveUp);
                }
                self.observer.ended(ended.record);
            }
            Event::Stalled { silence, has_begun } => self.observer.stalled(silence, has_begun),
            Event::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn status(&self, outcome: &mut Outcome) -> ReplyStatus {
        let Outcome::Failed(failure) = outcome else { return ReplyStatus::Answered };
        if let Some(phrases) = &self.options.overflow_phrases {
            let message = failure.message.to_lowercase();
            failure.cause = match failure.cause {
                _ if phrases.iter().any(|phrase| message.contains(phrase)) => {
                    Cause::ContextOverflow
                }
                Cause::ContextOverflow => Cause::HttpStatus,
                other => other,
            };
        }
        if failure.cause == Cause::ContextOverflow {
            ReplyStatus::Overflowed
        } else {
            ReplyStatus::Failed
        }
    }
}
