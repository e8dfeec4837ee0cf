//! The thread that writes the run directory and reports progress while the engine runs.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use tokendyno_engine::{Finished, Observer};
use tokendyno_record::{EarlyEnd, Ending, Record, RunDirectory, RunEnd, RunFacts};

use super::profiler::Profiler;
use super::recorder::Recorder;
use super::stop_rules::{Moment, StopRules};
use crate::cancel::CancelToken;
use crate::context::Context;
use crate::event::{Event, Progress};
use crate::ranks::{Rendezvous, Stage};
use crate::replies::ReplyChecker;
use crate::scrape::Scraper;

/// How often records reach the operating system. Batches spare a wake-up for each.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// If the disk falls this far behind, the scheduler waits for it, which shows as send lag.
pub const MAX_UNWRITTEN_RECORDS: usize = 16_384;
/// The same for vectors that wait to be checked. The monitor is woken long before that.
const MAX_UNCHECKED_BYTES: u64 = 256 << 20;

/// What the engine's thread and the monitor's both see.
#[derive(Default)]
pub struct LoadState {
    /// The run's start, and the CPU time that the process had used by then.
    start: OnceLock<(Instant, Duration)>,
    /// How long after that the warm-up was over.
    measuring: OnceLock<Duration>,
    in_flight: AtomicU64,
    unchecked_bytes: AtomicU64,
    /// What the stop rules have decided.
    early_end: OnceLock<EarlyEnd>,
    /// Requests that fell silent since the last warning, and what to say of the latest.
    stalls: Mutex<(u64, String)>,
}

/// Runs on the engine's thread, and passes on what the engine reports.
pub struct EngineObserver<'a> {
    pub state: &'a LoadState,
    pub cancel: &'a CancelToken,
    /// Ends this load, and not the sweep that it may be part of.
    pub stop: CancelToken,
    pub records: Sender<Record>,
    pub scraper: Option<&'a Scraper>,
    pub profiler: &'a Profiler<'a>,
    pub rendezvous: Option<&'a Rendezvous>,
    pub monitor: thread::Thread,
}

impl Observer for EngineObserver<'_> {
    fn started(&mut self, at: Instant) {
        let cpu = tokendyno_os::resource_usage().map(|usage| usage.cpu).unwrap_or_default();
        self.state.start.get_or_init(|| (at, cpu));
    }

    fn before_measuring(&mut self) {
        self.profiler.start();
        if self.rendezvous.is_some_and(|rendezvous| !rendezvous.start_together()) {
            self.stop.cancel();
        }
    }

    fn measuring(&mut self, at: Duration) {
        self.state.measuring.get_or_init(|| at);
        self.rendezvous
            .iter()
            .for_each(|rendezvous| rendezvous.update(|state| state.stage = Stage::Measuring));
        self.scraper.filter(|_| !at.is_zero()).into_iter().for_each(Scraper::scrape_now);
    }

    fn ended(&mut self, record: Record) {
        let unchecked = &self.state.unchecked_bytes;
        let waiting = unchecked.fetch_add(record.reply.unchecked.len() as u64, Relaxed);
        if self.records.len() == MAX_UNWRITTEN_RECORDS / 2 || waiting > MAX_UNCHECKED_BYTES / 64 {
            self.monitor.unpark();
        }
        if waiting > MAX_UNCHECKED_BYTES {
            thread::sleep(WRITE_INTERVAL);
        }
        // Records that cannot be written are not worth more of the server's time.
        if self.records.send(record).is_err() {
            self.stop.cancel();
        }
    }

    fn in_flight(&mut self, requests: u64) {
        self.state.in_flight.store(requests, Relaxed);
    }

    fn stalled(&mut self, silence: Duration, has_begun: bool) {
        let mut stalls = self.state.stalls.lock().expect("nothing panics under this lock");
        let what = if has_begun {
            "a stream has stalled for"
        } else {
            "a request has had no first token for"
        };
        *stalls = (stalls.0 + 1, format!("{what} {:.1} s", silence.as_secs_f64()));
    }

    fn wants_stop(&self) -> bool {
        self.stop.is_cancelled() || self.cancel.is_cancelled()
    }

    fn early_end(&self) -> Option<EarlyEnd> {
        self.state.early_end.get().copied()
    }
}

/// Writes the run directory and reports progress.
pub struct Monitor<'a> {
    pub context: &'a Context,
    pub run: &'a RunDirectory,
    pub state: &'a LoadState,
    pub recorder: Recorder<'a>,
    pub checker: Option<&'a ReplyChecker<'a>>,
    pub duration: Option<Duration>,
    pub expected_requests: Option<u64>,
    pub io_threads: u32,
    /// When the preparation of this run began.
    pub began: Instant,
    /// The process's peak before this run. One that is no higher says nothing of the run.
    pub earlier_peak_memory: u64,
    pub facts: Option<RunFacts>,
    pub rules: StopRules,
    pub is_mix: bool,
}

impl Monitor<'_> {
    pub fn until_over(&mut self, records: Receiver<Record>) -> Result<()> {
        let mut next_warning = Instant::now();
        loop {
            thread::park_timeout(WRITE_INTERVAL);
            let mut is_over = false;
            // One more than is there, to hear whether the engine has finished.
            let arrivals = (0..=records.len()).map(|_| records.try_recv());
            // A killed run's records count only beside its start.
            let start = self.state.start.get().map(|&(start, _)| start);
            start.map_or(Ok(()), |start| self.write_start(start))?;
            for received in arrivals {
                match received {
                    Ok(mut record) => {
                        self.state
                            .unchecked_bytes
                            .fetch_sub(record.reply.unchecked.len() as u64, Relaxed);
                        self.checker.iter().for_each(|checker| checker.offer(&record));
                        self.recorder.record(&mut record)?;
                        self.rules.add(&record);
                        self.context.emit(Event::Request(&record));
                    }
                    Err(error) => is_over = error.is_disconnected(),
                }
            }
            self.recorder.writer.flush()?;
            if let Some(start) = start {
                self.ask_rules(start.elapsed());
                let totals = &self.progress(start.elapsed());
                self.context.emit(Event::Progress { totals, recent: &self.recorder.rolling });
            }
            if Instant::now() >= next_warning
                && let (count @ 1.., latest) = std::mem::take(
                    &mut *self.state.stalls.lock().expect("nothing panics under this lock"),
                )
            {
                let others =
                    if count > 1 { format!(", as have {} more", count - 1) } else { String::new() };
                self.context.warn(format!("{latest}{others}; look in the server's log"));
                next_warning = Instant::now() + WARNING_INTERVAL;
            }
            if is_over {
                return Ok(());
            }
        }
    }

    fn ask_rules(&mut self, now: Duration) {
        let (Some(began), None) = (self.state.measuring.get(), self.state.early_end.get()) else {
            return;
        };
        let in_flight = self.state.in_flight.load(Relaxed);
        let moment = Moment { began_s: began.as_secs_f64(), now_s: now.as_secs_f64(), in_flight };
        if let Some(why) = self.rules.decide(moment) {
            self.state.early_end.get_or_init(|| why);
        }
    }

    fn progress(&mut self, elapsed: Duration) -> Progress {
        let began = self.state.measuring.get().copied();
        if began.is_some() && self.recorder.totals.is_warming_up {
            self.recorder.begin_measuring();
        }
        let elapsed = elapsed.saturating_sub(began.unwrap_or_default());
        let by_time = self.duration.map_or(0.0, |duration| elapsed.div_duration_f64(duration));
        let by_count =
            self.expected_requests.map_or(0.0, |all| self.recorder.records as f64 / all as f64);
        let by_rule = f64::from(u8::from(self.state.early_end.get().is_some()));
        let in_flight = self.state.in_flight.load(Relaxed);
        Progress {
            elapsed,
            done: began.map_or(0.0, |_| by_time.max(by_count).max(by_rule).min(1.0)),
            may_end_early: self.rules.may_end_early(),
            in_flight,
            ..self.recorder.totals
        }
    }

    fn write_start(&mut self, start: Instant) -> Result<()> {
        let measuring_ns = self.state.measuring.get().map(|at| at.as_nanos() as u64);
        if self.facts.as_ref().is_none_or(|facts| facts.measuring_ns != measuring_ns) {
            let facts = self.facts.get_or_insert_with(|| RunFacts {
                started_at: (jiff::Timestamp::now() - start.elapsed()).to_string(),
                startup_ns: (start - self.began).as_nanos() as u64,
                io_threads: self.io_threads,
                measuring_ns,
                end: None,
            });
            facts.measuring_ns = measuring_ns;
            self.run.write_facts(facts)?;
        }
        Ok(())
    }

    pub fn write_end(&mut self, finished: &Finished, has_write_failed: bool) -> Result<()> {
        let Some(&(start, cpu_before)) = self.state.start.get() else { return Ok(()) };
        self.write_start(start)?;
        let Some(facts) = &mut self.facts else { return Ok(()) };
        let (usage, nanos) =
            (tokendyno_os::resource_usage()?, |time: Duration| time.as_nanos() as u64);
        facts.end = Some(RunEnd {
            ending: if has_write_failed { Ending::WriteFailed } else { finished.ending },
            elapsed_ns: nanos(finished.at - start),
            cpu_ns: nanos(usage.cpu - cpu_before),
            io_thread_cpu_ns: finished.busiest_io_thread_cpu.map(nanos),
            peak_memory_bytes: if usage.peak_memory_bytes > self.earlier_peak_memory {
                usage.peak_memory_bytes
            } else {
                0
            },
            records: (!has_write_failed).then_some(self.recorder.written),
            sending_ended_ns: Some(nanos(finished.unsent.sending_ended)),
            unsent: Some(finished.unsent.arrivals),
            unsent_of_loads: super::unsent_of_loads(&finished.unsent_of_each, self.is_mix),
            timer_lag: Some(finished.timer_lag),
            ended_early: finished.ended_early,
        });
        Ok(self.run.write_facts(facts)?)
    }
}
