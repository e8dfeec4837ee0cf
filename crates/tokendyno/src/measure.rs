//! One measurement, from an order to its summary.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use signal_hook::consts::{SIGINT, SIGTERM};
use tokendyno_engine::{Observer, Options};
use tokendyno_plan::{Plan, Seconds};
use tokendyno_record::{Record, RunDirectory, RunEnd, RunFacts};
use tokendyno_report::{ProgressDisplay, Snapshot, describe_plan, printable};
use tokendyno_schedule::{IdleCaps, Limits, Plays, Rules, Scheduler};
use tokendyno_workload::Playbook;

use crate::preflight::{self, Order, Ready};
use crate::recorder::Recorder;
use crate::requests::PlannedRequests;
use crate::{Exit, PROCESS_START, output};

/// How often records reach the operating system. Batches spare a wake-up for each.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);
/// If the disk falls this far behind, the scheduler waits for it, which shows as send lag.
const MAX_UNWRITTEN_RECORDS: usize = 16_384;

/// An error is a refusal: nothing was sent.
pub fn measure(order: &Order) -> Result<Exit> {
    let Ready { stored, playbook, tokenizer, endpoint } = preflight::prepare(order)?;
    let plan = &stored.plan;
    let shared = Shared { stop: stop_on_signals()?, ..Shared::default() };
    let (run, writer) = RunDirectory::create(&order.out, order.overwrite, &stored)?;
    output::status(&format!(
        "{}{:<12}{}\n",
        describe_plan(&stored),
        "Writing to",
        printable(&order.out.to_string_lossy())
    ));

    let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let options = Options {
        endpoint,
        io_threads: plan
            .client
            .io_threads
            .map_or((cores / 2).clamp(1, 4), u32::from)
            .min(plan.lanes()),
        builder_threads: (cores / 4).clamp(1, 4),
        stall_timeout: plan.client.stall_timeout.get(),
    };
    let requests = PlannedRequests::new(&playbook, &plan.target, order.key.as_ref());
    let (sender, records) = crossbeam_channel::bounded(MAX_UNWRITTEN_RECORDS);
    let mut watch = Watch {
        run: &run,
        shared: &shared,
        recorder: Recorder {
            writer,
            tokenizer: &tokenizer,
            key: order.key.as_ref(),
            save_replies: plan.client.save_replies,
            totals: Snapshot::default(),
            records: 0,
        },
        duration: plan.stop.duration.map(Seconds::get),
        expected_requests: expected_requests(plan, &playbook),
        io_threads: options.io_threads,
        facts: None,
    };
    let result = thread::scope(|scope| {
        let mut relay = Relay { shared: &shared, records: sender, watcher: thread::current() };
        let (options, scheduler, requests) =
            (&options, Scheduler::new(&playbook, rules(plan)), &requests);
        let engine =
            scope.spawn(move || tokendyno_engine::run(options, scheduler, requests, &mut relay));
        let watched = watch.until_over(records);
        let finished = engine.join().expect("the engine does not panic");
        watched.and_then(|()| watch.write_end(&finished?))
    });
    // Whatever went wrong, the records so far are worth a summary.
    let published = output::publish(&run, order.json);
    Ok(result.and(published).unwrap_or_else(|error| {
        output::error(&error);
        Exit::Failed
    }))
}

/// The first signal ends the run in good order. A second ends the process.
fn stop_on_signals() -> Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(
            signal,
            Exit::Interrupted as i32,
            Arc::clone(&stop),
        )?;
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    Ok(stop)
}

fn rules(plan: &Plan) -> Rules {
    let idle_caps = plan.workload.replay().map(|replay| IdleCaps {
        system: replay.system_idle_cap.map(Seconds::get),
        play: replay.trace_idle_cap.map(Seconds::get),
    });
    let limits = Limits {
        duration: plan.stop.duration.map(Seconds::get),
        grace: plan.stop.grace.get(),
        requests: plan.stop.requests.map(u64::from),
        plays: plan.stop.plays.map(u64::from),
    };
    Rules {
        lanes: plan.lanes(),
        limits,
        idle_caps: idle_caps.unwrap_or_default(),
        lead: tokendyno_engine::LEAD,
    }
}

fn expected_requests(plan: &Plan, playbook: &Playbook) -> Option<u64> {
    let cycle = playbook.dataset().corpus().map_or(1, |corpus| corpus.traces().len() as u64);
    let in_first =
        |plays: u64| (0..plays).map(|play| u64::from(playbook.graph(play).requests())).sum::<u64>();
    let in_plays = |plays: u64| {
        (plays / cycle).saturating_mul(in_first(cycle)).saturating_add(in_first(plays % cycle))
    };
    let limits = [plan.stop.requests.map(u64::from), plan.stop.plays.map(u64::from).map(in_plays)];
    limits.into_iter().flatten().min()
}

/// What the engine's thread and the watching thread both see.
#[derive(Default)]
struct Shared {
    stop: Arc<AtomicBool>,
    /// The run's start, and the CPU time that the process had used by then.
    start: OnceLock<(Instant, Duration)>,
    in_flight: AtomicU64,
}

struct Relay<'a> {
    shared: &'a Shared,
    records: Sender<Record>,
    watcher: thread::Thread,
}

impl Observer for Relay<'_> {
    fn started(&mut self, at: Instant) {
        let cpu = tokendyno_os::resource_usage().map(|usage| usage.cpu).unwrap_or_default();
        self.shared.start.get_or_init(|| (at, cpu));
    }

    fn ended(&mut self, record: Record) {
        if self.records.len() == MAX_UNWRITTEN_RECORDS / 2 {
            self.watcher.unpark();
        }
        // Records that cannot be written are not worth more of the server's time.
        if self.records.send(record).is_err() {
            self.shared.stop.store(true, Relaxed);
        }
    }

    fn in_flight(&mut self, requests: u64) {
        self.shared.in_flight.store(requests, Relaxed);
    }

    fn wants_stop(&self) -> bool {
        self.shared.stop.load(Relaxed)
    }
}

/// Writes the run directory and shows progress.
struct Watch<'a> {
    run: &'a RunDirectory,
    shared: &'a Shared,
    recorder: Recorder<'a>,
    duration: Option<Duration>,
    expected_requests: Option<u64>,
    io_threads: u32,
    facts: Option<RunFacts>,
}

impl Watch<'_> {
    fn until_over(&mut self, records: Receiver<Record>) -> Result<()> {
        let mut display = ProgressDisplay::start();
        loop {
            thread::park_timeout(WRITE_INTERVAL);
            // One more than is there, to hear whether the engine has finished.
            let mut is_over = false;
            for received in (0..=records.len()).map(|_| records.try_recv()) {
                match received {
                    Ok(record) => self.recorder.record(record)?,
                    Err(error) => is_over = error.is_disconnected(),
                }
            }
            self.recorder.writer.flush()?;
            if let Some(&(start, _)) = self.shared.start.get() {
                self.write_start(start)?;
                display.show(&self.snapshot(start.elapsed()));
            }
            if is_over {
                return Ok(());
            }
        }
    }

    fn snapshot(&self, elapsed: Duration) -> Snapshot {
        let by_time = self.duration.map_or(0.0, |duration| elapsed.div_duration_f64(duration));
        let by_count =
            self.expected_requests.map_or(0.0, |all| self.recorder.records as f64 / all as f64);
        let in_flight = self.shared.in_flight.load(Relaxed);
        Snapshot {
            elapsed,
            done: by_time.max(by_count).min(1.0),
            in_flight,
            ..self.recorder.totals
        }
    }

    fn write_start(&mut self, start: Instant) -> Result<()> {
        if self.facts.is_none() {
            self.run.write_facts(self.facts.insert(RunFacts {
                started_at: (jiff::Timestamp::now() - start.elapsed()).to_string(),
                startup_ns: (start - *PROCESS_START).as_nanos() as u64,
                io_threads: self.io_threads,
                end: None,
            }))?;
        }
        Ok(())
    }

    fn write_end(&mut self, finished: &tokendyno_engine::Finished) -> Result<()> {
        let (Some(facts), Some(&(start, cpu_before))) = (&mut self.facts, self.shared.start.get())
        else {
            return Ok(());
        };
        let (usage, nanos) =
            (tokendyno_os::resource_usage()?, |time: Duration| time.as_nanos() as u64);
        facts.end = Some(RunEnd {
            ending: finished.ending,
            elapsed_ns: nanos(finished.at - start),
            cpu_ns: nanos(usage.cpu - cpu_before),
            io_thread_cpu_ns: finished.busiest_io_thread_cpu.map(nanos),
            peak_memory_bytes: usage.peak_memory_bytes,
        });
        Ok(self.run.write_facts(facts)?)
    }
}
