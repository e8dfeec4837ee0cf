//! An I/O thread: one event loop that owns its connections and shares nothing.
//!
//! It reads as soon as bytes arrive. Delayed reads would save a little CPU time, but merge the chunks
//! of a fast server, and so would delayed ACKs when a server leaves Nagle's algorithm on. `io_uring`
//! costs more per chunk than `epoll`, since nearly every chunk is one wake-up and one read.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use slab::Slab;
use tokendyno_os::Alarm;
use tokendyno_record::{Cause, Failure, Outcome, TimerLag};

use crate::Options;
use crate::connection::{Connection, Step, dial_failure};
use crate::event::{Event, Outbox};
use crate::exchange::{Exchange, Job, Peer};
use crate::link::{Link, ReadBuffers};
use crate::timer_lag::Heartbeat;

const COMMANDS: Token = Token(usize::MAX);
const ALARM: Token = Token(usize::MAX - 1);
const TIMEOUT_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// Dialling thousands of connections takes seconds, in which the others must still be served.
const MAX_COMMAND_TIME: Duration = Duration::from_millis(10);
/// The coordinator hears of ended requests after at most so many sockets have had their turn.
const SOCKETS_PER_WAKE: usize = 32;

pub(crate) enum Command {
    /// Open a connection for later use, and report [`Event::Opened`] however that goes.
    /// Past `until` the run has begun without it, and its requests must not wait behind it.
    Open {
        peer: Peer,
        until: Instant,
    },
    Send(Box<Job>),
    /// End what is in flight, and whatever is sent from now on.
    CancelAll,
    Exit,
}

/// The coordinator's end of a worker. The worker exits when it is dropped.
pub(crate) struct WorkerHandle {
    commands: Sender<Command>,
    waker: Arc<Waker>,
    needs_wake: bool,
    cancelling: Arc<AtomicBool>,
}

impl WorkerHandle {
    /// Takes effect at the next `wake`, so that a burst costs one system call.
    pub fn push(&mut self, command: Command) {
        if let Command::CancelAll = command {
            self.cancelling.store(true, Relaxed);
        }
        // A worker that has gone has reported why.
        let _ = self.commands.send(command);
        self.needs_wake = true;
    }

    pub fn wake(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.needs_wake) { self.waker.wake() } else { Ok(()) }
    }
}

pub(crate) struct Worker<'a> {
    options: &'a Options,
    poll: Poll,
    commands: Receiver<Command>,
    /// Keeps the waker open, since a wake-up would be lost if dropping the handle closed it.
    _waker: Arc<Waker>,
    events: Outbox,
    connections: Slab<Connection>,
    /// The idle connections to each address of each server. The most recently used is last.
    idle: Vec<Vec<Vec<usize>>>,
    /// Connections that were dialled ahead of the run. Those that have opened or closed since are
    /// passed over.
    dialled_ahead: Vec<Vec<Vec<usize>>>,
    /// Connections whose request is not yet due, or is to be cancelled. A stale entry only causes a needless step.
    waiting: BinaryHeap<Reverse<(Instant, usize)>>,
    /// Connections that can go on without an event.
    busy: Vec<usize>,
    buffers: ReadBuffers,
    alarm: Alarm,
    alarm_set_for: Option<Instant>,
    next_timeout_check: Instant,
    heartbeat: Heartbeat,
    /// How many replies kept their body open after `[DONE]`, minus how many left a reusable
    /// connection. Above 0, we stop waiting for bodies to end.
    held_open: i64,
    has_commands_left: bool,
    /// Set before `CancelAll` is queued, so that requests queued ahead of it are not dialled.
    cancelling: Arc<AtomicBool>,
}

impl<'a> Worker<'a> {
    pub fn new(options: &'a Options, events: Outbox) -> io::Result<(Self, WorkerHandle)> {
        let (poll, alarm) = (Poll::new()?, Alarm::new()?);
        if let Some(descriptor) = alarm.descriptor() {
            poll.registry().register(&mut SourceFd(&descriptor), ALARM, Interest::READABLE)?;
        }
        // At most one command for each request in flight is ever queued.
        let (sender, commands) = unbounded();
        let waker = Arc::new(Waker::new(poll.registry(), COMMANDS)?);
        let for_each_address = Vec::from_iter(
            options.endpoints.iter().map(|endpoint| vec![Vec::new(); endpoint.addresses().len()]),
        );
        let worker = Self {
            options,
            poll,
            commands,
            _waker: Arc::clone(&waker),
            events,
            connections: Slab::new(),
            idle: for_each_address.clone(),
            dialled_ahead: for_each_address,
            waiting: BinaryHeap::new(),
            busy: Vec::new(),
            buffers: ReadBuffers::default(),
            alarm,
            alarm_set_for: None,
            next_timeout_check: Instant::now(),
            heartbeat: Heartbeat::default(),
            held_open: 0,
            has_commands_left: false,
            cancelling: Arc::default(),
        };
        let cancelling = Arc::clone(&worker.cancelling);
        Ok((worker, WorkerHandle { commands: sender, waker, needs_wake: false, cancelling }))
    }

    pub fn run(mut self) -> io::Result<TimerLag> {
        tokendyno_os::wake_promptly();
        let mut events = Events::with_capacity(1024);
        loop {
            let timeout = self.arm()?;
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                other => other?,
            }
            let busy = std::mem::take(&mut self.busy);
            let mut alarm_rang = self.alarm.descriptor().is_none();
            for (event, count) in events.iter().zip(1..) {
                if count % SOCKETS_PER_WAKE == 0 {
                    self.events.wake();
                }
                match event.token() {
                    ALARM => alarm_rang = true,
                    COMMANDS => {}
                    Token(key) => {
                        let closed = event.is_read_closed() || event.is_error();
                        if closed && let Some(connection) = self.connections.get_mut(key) {
                            connection.peer_closed = true;
                        }
                        self.step(key, closed || event.is_readable());
                    }
                }
            }
            busy.into_iter().for_each(|key| self.step(key, true));
            self.busy.sort_unstable();
            self.busy.dedup();
            if alarm_rang {
                self.on_alarm();
            }
            self.events.wake();
            if !self.take_commands() {
                return Ok(self.heartbeat.lag);
            }
            self.events.wake();
        }
    }

    /// Sets the alarm, and returns the timeout for the wait.
    fn arm(&mut self) -> io::Result<Option<Duration>> {
        let next_due = self.waiting.peek().map(|Reverse((due, _))| *due);
        let next = next_due
            .into_iter()
            .chain(self.heartbeat.next)
            .fold(self.next_timeout_check, Instant::min);
        if self.alarm_set_for.replace(next) != Some(next) {
            self.alarm.set(next)?;
        }
        Ok(if !self.busy.is_empty() || self.has_commands_left {
            Some(Duration::ZERO)
        } else {
            // A timeout would make the kernel start and stop a timer for every chunk.
            self.alarm.descriptor().is_none().then(|| next - Instant::now())
        })
    }

    fn on_alarm(&mut self) {
        self.alarm_set_for = None;
        let now = Instant::now();
        self.heartbeat.on_alarm(now);
        while let Some(&Reverse((due, key))) = self.waiting.peek()
            && due <= now
        {
            self.waiting.pop();
            let cancel_time =
                self.connections.get(key).and_then(|open| open.exchange.as_ref()?.cancel_time());
            if cancel_time.is_some_and(|time| time <= now)
                && let Some(exchange) = self.connections.remove(key).exchange
            {
                self.finish(exchange, Some(Outcome::Cancelled));
            }
            self.step(key, false);
        }
        if now < self.next_timeout_check {
            return;
        }
        self.next_timeout_check = now + TIMEOUT_CHECK_INTERVAL;
        for key in 0..self.connections.capacity() {
            if let Some(connection) = self.connections.get_mut(key) {
                let step = connection.check_timeouts(now, &self.options.timeouts);
                self.held_open += i64::from(matches!(step, Step::ReplyOver { .. }));
                self.follow(key, step);
            }
        }
        for idle in self.idle.iter_mut().flatten() {
            let expired = idle.partition_point(|&key| self.connections[key].is_idle_too_long(now));
            idle.drain(..expired).for_each(|key| _ = self.connections.remove(key));
        }
    }

    /// Returns false when it is time to exit.
    fn take_commands(&mut self) -> bool {
        // Commands that come meanwhile bring their own wake-up, after the sockets have had a turn.
        let mut began = None;
        self.has_commands_left = false;
        for _ in 0..self.commands.len() {
            if began.get_or_insert_with(Instant::now).elapsed() > MAX_COMMAND_TIME {
                self.has_commands_left = true;
                break;
            }
            match self.commands.try_recv() {
                Ok(Command::Open { until, .. }) if Instant::now() > until => {}
                Ok(Command::Open { peer, .. }) => match self.dial(peer) {
                    Ok(key) => self.dialled_ahead[peer.server][peer.address].push(key),
                    Err(_) => self.events.post(Event::Opened),
                },
                Ok(Command::Send(job)) => {
                    self.heartbeat.start();
                    self.assign(Exchange::new(*job));
                }
                Ok(Command::CancelAll) => {
                    self.idle.iter_mut().flatten().for_each(Vec::clear);
                    for (_, connection) in std::mem::take(&mut self.connections) {
                        if let Some(exchange) = connection.exchange {
                            self.finish(exchange, Some(Outcome::Cancelled));
                        }
                    }
                }
                Ok(Command::Exit) | Err(_) => return false,
            }
        }
        true
    }

    fn assign(&mut self, exchange: Box<Exchange>) {
        if self.cancelling.load(Relaxed) {
            return self.finish(exchange, Some(Outcome::Cancelled));
        }
        let needed_at = exchange.due().max(Instant::now());
        let Peer { server, address } = exchange.peer();
        let reused = self.idle[server][address]
            .pop_if(|key| !self.connections[*key].is_idle_too_long(needed_at));
        // Dialling beside one that is still opening would take twice the descriptors.
        let is_opening = |key: &usize| {
            self.connections
                .get(*key)
                .is_some_and(|spare| !spare.is_open() && spare.exchange.is_none())
        };
        let ahead = &mut self.dialled_ahead[server][address];
        match reused.or_else(|| std::iter::from_fn(|| ahead.pop()).find(is_opening)) {
            Some(key) => self.attach(key, exchange),
            None => self.assign_new_connection(exchange),
        }
    }

    fn assign_new_connection(&mut self, exchange: Box<Exchange>) {
        match self.dial(exchange.peer()) {
            Ok(key) => self.attach(key, exchange),
            Err(error) => self.finish(exchange, Some(Outcome::Failed(dial_failure(&error)))),
        }
    }

    fn attach(&mut self, key: usize, exchange: Box<Exchange>) {
        let due = exchange.due();
        self.connections[key].exchange = Some(exchange);
        if due > Instant::now() {
            self.waiting.push(Reverse((due, key)));
        } else if self.connections[key].is_open() {
            self.step(key, false);
        }
    }

    fn dial(&mut self, peer: Peer) -> io::Result<usize> {
        let mut link = Link::dial(&self.options.endpoints[peer.server], peer.address)?;
        let entry = self.connections.vacant_entry();
        let key = entry.key();
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut link.socket, Token(key), interest)?;
        entry.insert(Connection::new(link, peer));
        Ok(key)
    }

    #[inline]
    fn step(&mut self, key: usize, readable: bool) {
        if let Some(connection) = self.connections.get_mut(key) {
            let step = connection.step(readable, &mut self.buffers);
            if let Some(exchange) = &mut connection.exchange {
                self.waiting.extend(exchange.take_cancel_time().map(|time| Reverse((time, key))));
                if self.options.reports_first_tokens
                    && let Some((id, at)) = exchange.take_first_token()
                {
                    self.events.post(Event::FirstToken(id, at));
                }
            }
            self.follow(key, step);
        }
    }

    #[inline]
    fn follow(&mut self, key: usize, step: Step) {
        match step {
            // Waiting for a server that seldom ends its bodies would only hold up the slot.
            Step::Wait if self.held_open > 0 && self.connections[key].is_lingering() => {
                self.follow(key, Step::ReplyOver { reusable: false });
            }
            Step::Wait => {}
            Step::Stalled { silence, has_begun } => {
                self.events.post(Event::Stalled { silence, has_begun })
            }
            Step::Again => self.busy.push(key),
            Step::Opened => {
                self.mark_idle(key);
                self.events.post(Event::Opened);
            }
            Step::ReplyOver { reusable } => {
                let exchange = self.connections[key].exchange.take();
                if reusable {
                    self.held_open -= 1;
                    self.mark_idle(key);
                } else {
                    self.connections.remove(key);
                }
                self.finish(exchange.expect("a reply belongs to an exchange"), None);
            }
            Step::Broken(failure) => self.on_broken(key, failure),
        }
    }

    fn mark_idle(&mut self, key: usize) {
        self.connections[key].mark_idle();
        let Peer { server, address } = self.connections[key].peer;
        self.idle[server][address].push(key);
    }

    #[cold]
    fn on_broken(&mut self, key: usize, failure: Failure) {
        let connection = self.connections.remove(key);
        let (was_open, may_be_stale) = (connection.is_open(), connection.may_be_stale);
        match connection.exchange {
            None if was_open => self.idle[connection.peer.server][connection.peer.address]
                .retain(|&idle| idle != key),
            None => self.events.post(Event::Opened),
            Some(mut exchange) => {
                // The new connection cannot be stale, so a request is sent again at most once.
                if may_be_stale && failure.cause == Cause::Disconnected && exchange.rewind() {
                    self.assign_new_connection(exchange);
                } else {
                    self.finish(exchange, Some(Outcome::Failed(failure)));
                }
            }
        }
    }

    fn finish(&self, exchange: Box<Exchange>, cut_off: Option<Outcome>) {
        self.events.hold(Event::Ended(Box::new(exchange.finish(cut_off))));
    }
}

impl Drop for WorkerHandle {
    fn drop(&mut self) {
        self.push(Command::Exit);
        let _ = self.wake();
    }
}
