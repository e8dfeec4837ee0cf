//! `--check-replies`: judges the content of the load's replies, and sends probes beside the load.
//!
//! The load never waits for any of it. A reply that finds the queue full is skipped, and the
//! analysis counts it by its missing line.
//!
//! Of several ranks, the first alone asks the idle server, while the others send nothing. A fault
//! that came again under their load would pass for the model's own.

pub mod contract;
mod form;
mod history;
mod judge;
mod probes;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use serde::{Deserialize, Serialize};
use tokendyno_engine::Options;
use tokendyno_plan::Secrets;
use tokendyno_record::{CheckPurpose, CheckedReply, FaultKind, LogWriter, Outcome, Phase, Record};
use tokendyno_schedule::{RequestId, split_session};

use self::history::History;
use self::judge::{Finished, Judge, Origin};
use self::probes::{Probe, ProbeSender};
use crate::cancel::CancelToken;
use crate::measure::MixedRequests;
use crate::preflight::Load;
use crate::ranks::{Rendezvous, Stage};

const MAX_QUEUED_REPLIES: usize = 32_768;
const MAX_QUEUED_BYTES: usize = 64 << 20;
/// The pool sleeps this long between batches, which spares a wake-up for each reply.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The probes that fell due during one round are spread over the next.
const ROUND: Duration = Duration::from_millis(200);
const IDLE_PROBES: usize = 12;
/// The most requests of each kind that are sent again after the load.
const IDLE_REPEATS: usize = 24;
/// The caps of a probe's reply, without reasoning and with it.
const CAPS: [u32; 2] = [64, 4096];
/// How long the probes that are under way may go on after the load.
const PROBE_GRACE: Duration = Duration::from_secs(30);
/// How long the requests to the idle server may take, before the load and again after it.
const IDLE_TIME: Duration = Duration::from_secs(180);

fn shortened(text: &str) -> String {
    text.chars().take(300).collect()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}

/// What the idle server is asked after the load, to tell the load's faults from the model's own.
#[derive(Default, Serialize, Deserialize)]
struct Doubts {
    missed: Vec<Probe>,
    /// The first requests whose form was judged, whatever was found in them.
    sample: Vec<Probe>,
    needs_sample: bool,
}

pub struct ReplyChecker<'a> {
    loads: &'a [Load],
    cancel: &'a CancelToken,
    judge: Judge<'a>,
    sender: ProbeSender<'a>,
    log: Mutex<LogWriter>,
    queue: (Sender<Finished>, Receiver<Finished>),
    queued_bytes: AtomicUsize,
    history: Mutex<History>,
    doubts: Mutex<Doubts>,
    /// When the load's latest reply ended, which stands for the time of a probe.
    latest_ns: AtomicU64,
    load_ended: OnceLock<Instant>,
}

impl<'a> ReplyChecker<'a> {
    /// `options` are those of the engine that sends the probes.
    pub fn new(
        loads: &'a [Load],
        requests: &'a MixedRequests<'a>,
        (secrets, cancel): (&'a Secrets, &'a CancelToken),
        options: Options,
        log: LogWriter,
    ) -> Result<Self> {
        Ok(Self {
            loads,
            cancel,
            judge: Judge::new(loads, requests, secrets)?,
            sender: ProbeSender::new(loads, requests, options, CAPS[0]),
            log: log.into(),
            queue: crossbeam_channel::bounded(MAX_QUEUED_REPLIES),
            queued_bytes: AtomicUsize::new(0),
            history: Mutex::default(),
            doubts: Mutex::default(),
            latest_ns: AtomicU64::new(0),
            load_ended: OnceLock::new(),
        })
    }

    /// Finds out whether the model can name a code at all.
    pub fn before_load(&mut self, ranks: Option<&Rendezvous>) -> Result<()> {
        self.sender.cap = match ranks {
            Some(ranks) => ranks.broadcast(Stage::Probed, || self.probe_idle_server()),
            None => self.probe_idle_server(),
        }?;
        Ok(())
    }

    /// Returns the cap that a probe's reply needs.
    fn probe_idle_server(&mut self) -> Result<u32> {
        for (load, Load { plan, generator, .. }) in self.loads.iter().enumerate() {
            let sessions = sessions_with_codes(generator, plan.target.api).take(IDLE_PROBES);
            let probes = Vec::from_iter(sessions.zip(0..).map(|(session, draw)| Probe {
                origin: Origin { load, request: RequestId::new(session, 0) },
                purpose: CheckPurpose::IdleProbe,
                draw,
            }));
            let (first, rest) = probes.split_at(probes.len().min(1));
            let mut replies = self.ask_idle(first)?;
            if self.sender.cap < CAPS[1]
                && replies.iter().any(|(_, reply)| reply.was_cut_in_thought())
            {
                self.sender.cap = CAPS[1];
                replies = self.ask_idle(first)?;
            }
            replies.extend(self.ask_idle(rest)?);
            self.store_probes(replies)?;
        }
        Ok(self.sender.cap)
    }

    /// Takes a record of the load. It never waits.
    pub fn offer(&self, record: &Record) {
        let (load, session) = split_session(record.request.session, self.loads.len());
        let is_warmup = record.request.phase == Phase::Warmup;
        let request = RequestId { session, node: record.request.node, is_warmup };
        self.latest_ns.fetch_max(record.times.ended_ns, Relaxed);
        let generator = &self.loads[load].generator;
        if record.outcome == Outcome::Succeeded && !is_warmup && generator.codes().is_some() {
            // A session's replies are freed at its end, so only its first prompt can be built again.
            let node = if generator.includes_replies(session) { 0 } else { request.node };
            lock(&self.history).add(Origin { load, request: RequestId { node, ..request } });
        }
        if self.queued_bytes.load(Relaxed) < MAX_QUEUED_BYTES && !self.queue.0.is_full() {
            let reply = Finished::of(record, Origin { load, request }, CheckPurpose::Load);
            self.queued_bytes.fetch_add(reply.bytes(), Relaxed);
            _ = self.queue.0.try_send(reply);
        }
    }

    /// Judges and probes while `load` runs, and then asks the idle server about what is in doubt.
    pub fn during<T>(
        &self,
        ranks: Option<&Rendezvous>,
        load: impl FnOnce() -> T,
    ) -> (T, Result<()>) {
        let judges =
            thread::available_parallelism().map_or(1, |cores| (cores.get() / 4).clamp(1, 4));
        let (result, checked) = thread::scope(|scope| {
            let mut threads =
                Vec::from_iter((0..judges).map(|_| scope.spawn(|| self.judge_queued())));
            threads.push(scope.spawn(|| self.probe()));
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(load));
            self.load_ended.get_or_init(Instant::now);
            let result = result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            (
                result,
                threads
                    .into_iter()
                    .try_for_each(|thread| thread.join().expect("checks do not panic")),
            )
        });
        (result, checked.and_then(|()| self.after_load(ranks)))
    }

    fn judge_queued(&self) -> Result<()> {
        loop {
            let is_last = self.load_ended.get().is_some();
            for reply in self.queue.1.try_iter() {
                self.queued_bytes.fetch_sub(reply.bytes(), Relaxed);
                let checked = self.judge.judge(&reply);
                if checked.is_form_judged {
                    let (mut doubts, origin) = (lock(&self.doubts), reply.origin);
                    doubts.needs_sample |=
                        checked.faults.iter().any(|fault| fault.kind.needs_baseline());
                    let is_repeatable = origin.request.node == 0
                        || !self.loads[origin.load]
                            .generator
                            .includes_replies(origin.request.session);
                    if doubts.sample.len() < IDLE_REPEATS && is_repeatable {
                        doubts.sample.push(Probe {
                            origin,
                            purpose: CheckPurpose::IdleSample,
                            draw: 0,
                        });
                    }
                }
                lock(&self.log).append(&checked)?;
            }
            lock(&self.log).flush()?;
            if is_last {
                return Ok(());
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn probe(&self) -> Result<()> {
        let wants_stop = || {
            self.cancel.is_cancelled()
                || self.load_ended.get().is_some_and(|at| at.elapsed() > PROBE_GRACE)
        };
        while !wants_stop() {
            let is_last = self.load_ended.get().is_some();
            let due = std::mem::take(&mut lock(&self.history).due);
            self.store_probes(self.sender.send(&due, Some(ROUND), &wants_stop)?)?;
            if is_last {
                break;
            } else if due.len() < 2 {
                thread::sleep(POLL_INTERVAL);
            }
        }
        Ok(())
    }

    fn after_load(&self, ranks: Option<&Rendezvous>) -> Result<()> {
        let own = std::mem::take(&mut *lock(&self.doubts));
        let all = match ranks {
            Some(ranks) => ranks.collect(Stage::Quiet, own),
            None => vec![own],
        };
        let needs_sample = all.iter().any(|doubts| doubts.needs_sample);
        let missed = all.iter().flat_map(|doubts| &doubts.missed).take(IDLE_REPEATS);
        let sample = all.iter().flat_map(|doubts| &doubts.sample).take(IDLE_REPEATS);
        let probes = Vec::from_iter(missed.chain(sample.filter(|_| needs_sample)).copied());
        self.store_probes(self.ask_idle(&probes)?)
    }

    fn ask_idle(&self, probes: &[Probe]) -> Result<Vec<(Probe, Finished)>> {
        let began = Instant::now();
        self.sender
            .send(probes, None, &|| self.cancel.is_cancelled() || began.elapsed() > IDLE_TIME)
    }

    fn store_probes(&self, replies: Vec<(Probe, Finished)>) -> Result<()> {
        for (probe, reply) in replies {
            let checked =
                CheckedReply { ended_ns: self.latest_ns.load(Relaxed), ..self.judge.judge(&reply) };
            let mut doubts = lock(&self.doubts);
            if probe.purpose == CheckPurpose::Probe
                && checked.has(FaultKind::Missed)
                && doubts.missed.len() < IDLE_REPEATS
            {
                doubts.missed.push(Probe { purpose: CheckPurpose::RepeatedProbe, ..probe });
            }
            lock(&self.log).append(&checked)?;
        }
        Ok(lock(&self.log).flush()?)
    }
}

/// Those among the first sessions whose first prompt has room for a code.
pub fn sessions_with_codes(
    generator: &tokendyno_workload::RequestGenerator,
    api: tokendyno_plan::Api,
) -> impl Iterator<Item = u64> {
    const SEARCHED_SESSIONS: usize = 100;
    let question = tokendyno_workload::Question { draw: 0, is_idle: true };
    let sessions = (generator.first_measured_session()..)
        .take(generator.codes().map_or(0, |_| SEARCHED_SESSIONS));
    sessions.filter(move |&session| {
        generator
            .with_question(RequestId::new(session, 0), api, question)
            .is_ok_and(|asked| asked.is_some())
    })
}
