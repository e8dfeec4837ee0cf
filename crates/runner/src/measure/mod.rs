//! One measurement, from a run that has passed preflight to its run directory.

mod mixed_requests;
mod monitor;
pub(crate) mod pacing;
mod profiler;
mod recorder;
mod requests;
mod stop_rules;
pub(crate) mod virtual_backend;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::{Result, ensure};
use tokendyno_engine::{Endpoint, Options, Timeouts};
use tokendyno_plan::{Plan, Seconds};
use tokendyno_record::{Ending, RunDirectory};
use tokendyno_schedule::{Mix, SessionSource, Unsent};
use tokendyno_workload::RequestGenerator;

pub use self::mixed_requests::MixedRequests;
use self::monitor::{EngineObserver, LoadState, MAX_UNWRITTEN_RECORDS, Monitor};
use self::profiler::Profiler;
use self::recorder::Recorder;
pub use self::requests::image_parts;
pub use self::stop_rules::{Moment, StopRule, StopRules};
use self::virtual_backend::{StoredRecords, VirtualRun};
use crate::cancel::CancelToken;
use crate::context::Context;
use crate::event::Event;
use crate::preflight::{Load, Ready};
use crate::ranks::{Rendezvous, Shard, ShardSessions};
use crate::replies::ReplyChecker;
use crate::result::RunResult;
use crate::scrape::Scraper;
use crate::spec::{Backend, RunSpec};
use crate::store;

/// How others can start or stop a measurement.
#[derive(Default)]
pub struct LoadControls<'a> {
    /// The other ranks of a distributed run.
    pub rendezvous: Option<&'a Rendezvous>,
    /// Ends this load alone, as when the server that a sweep started has died.
    pub stop: CancelToken,
    /// Ends the sending once it has seen enough.
    pub rule: Option<Box<dyn StopRule>>,
}

pub struct Measured {
    pub run: RunDirectory,
    /// What cut the run short on our side. The records so far are still worth a summary.
    pub error: Option<anyhow::Error>,
}

impl Measured {
    /// Derives the summary, and stores it with its report. A run that was cut short never passes.
    pub fn into_result(self, context: &Context) -> Result<RunResult> {
        let Self { run: directory, error } = self;
        let mut summary = tokendyno_analysis::summarize(&directory)?;
        if let Some(error) = error.as_ref().filter(|_| summary.ending != Some(Ending::WriteFailed))
        {
            summary.verdict.fail(format!("{error:#}"));
        }
        store::store(context, &directory, &summary, None)?;
        Ok(RunResult { plan: directory.plan()?, directory, summary, error })
    }

    /// The run, unless it was cut short.
    pub fn into_whole_run(self) -> Result<RunDirectory> {
        self.error.map_or(Ok(self.run), Err)
    }
}

/// If it returns an error, nothing was sent.
pub fn measure(
    context: &Context,
    spec: &RunSpec,
    ready: Ready,
    controls: LoadControls,
) -> Result<Measured> {
    let Ready { stored, loads, endpoints, began, .. } = ready;
    ensure!(!spec.offline, "a run that was checked offline has no server to measure");
    ensure!(!context.is_cancelled(), "the run was interrupted before it sent any load");
    let shard = controls.rendezvous.map_or(Shard::WHOLE, |rendezvous| rendezvous.shard);
    let (generator, pooled) = (&loads[0].generator, stored.pooled().plan);
    let plan = &shard.of(&pooled, generator.first_measured_session())?;
    let sessions = Vec::from_iter(loads.iter().map(|load| ShardSessions(&load.generator, shard)));
    let schedulers = loads.iter().zip(&sessions).map(|(load, sessions)| {
        let own = shard.of(&load.plan, load.generator.first_measured_session())?;
        Ok(pacing::scheduler(&own, &load.plan, sessions))
    });
    let scheduler = Mix::new(schedulers.collect::<Result<_>>()?);
    let mut secrets = spec.secrets.clone();
    for load in &loads {
        load.secrets_of_rows
            .iter()
            .map(|(_, of_class)| of_class)
            .chain(load.class.as_ref().map(|_| &load.secrets))
            .for_each(|of_class| secrets.hide_too(of_class));
    }
    let secrets = &secrets;
    let needs_sockets = |Load { plan, .. }: &Load| {
        plan.shaping.max_prefills.or(plan.warmup.max_prefills).is_some()
            || plan.shaping.cancel_share.is_some()
            || plan.target.api.is_pooling()
            || plan.images.most_in_message() > 0
            || plan.check_replies
    };
    ensure!(
        matches!(spec.backend, Backend::Sockets) || !loads.iter().any(needs_sockets),
        "a virtual server has no images, embeddings, rerank, text to check, cancelled requests or limit on prefills; measure `sim` in its place"
    );
    let (run, writer) = RunDirectory::create(&spec.out, spec.overwrite, &stored)?;
    let reserve = reserve_room(run.path());
    context.emit(Event::Started { plan: &stored, out: &spec.out });
    let rules = StopRules::new(plan, controls.rule);
    if let Backend::Virtual(server) = &spec.backend {
        let mut records = StoredRecords { context, writer };
        let load = VirtualRun::new(
            &context.cancel,
            scheduler,
            MixedRequests::new(&loads, shard, None),
            rules,
            &mut records,
        );
        let facts = load.run(&mut server.lock().expect("nothing panics under this lock"));
        let stored = facts
            .and_then(|facts| Ok(records.writer.flush().and_then(|()| run.write_facts(&facts))?));
        let error = stored.err();
        context.emit(Event::LoadEnded);
        return Ok(Measured { run, error });
    }
    let earlier_peak_memory = if spec.process_start.is_some() {
        0
    } else {
        tokendyno_os::resource_usage().map_or(0, |usage| usage.peak_memory_bytes)
    };

    let backs_off = loads.iter().any(|load| !load.plan.is_open_loop());
    let probe_options = Options {
        io_threads: 1,
        builder_threads: 1,
        reports_first_tokens: false,
        ..engine_options(plan, endpoints.clone(), false)
    };
    let (options, state) = (engine_options(plan, endpoints, backs_off), LoadState::default());
    let saved = plan.client.save_requests.then(|| run.create_bodies()).transpose()?.map(Mutex::new);
    let requests = MixedRequests::new(&loads, shard, saved.as_ref());
    let mut checker = None;
    if stored.plan.checks_any_replies() {
        let (log, shared) = (run.create_checks()?, (secrets, &context.cancel));
        checker
            .insert(ReplyChecker::new(&loads, &requests, shared, probe_options, log)?)
            .before_load(controls.rendezvous)?;
    }
    let scrapes = plan.scraping.enabled.then(|| run.create_scrapes()).transpose()?;
    let scraper = scrapes.map(|log| Scraper::start(plan, secrets, log)).transpose()?;
    let profiler = Profiler::new(context, plan, secrets);
    let (sender, records) = crossbeam_channel::bounded(MAX_UNWRITTEN_RECORDS);
    let tokenizer = plan.counts_tokens().then(|| generator.pool().tokenizer());
    let mut monitor = Monitor {
        context,
        run: &run,
        state: &state,
        recorder: Recorder::new(writer, tokenizer, secrets, &plan.client),
        checker: checker.as_ref(),
        duration: plan.stop.duration.map(Seconds::get),
        expected_requests: expected_requests(&stored.plan, generator)
            .map(|all| all / u64::from(shard.size)),
        io_threads: options.io_threads,
        began: spec.process_start.unwrap_or(began),
        earlier_peak_memory,
        facts: None,
        rules,
        is_mix: plan.is_mix(),
    };

    context.has_sent_load.store(true, Relaxed);
    let send_load = || {
        thread::scope(|scope| {
            let mut observer = EngineObserver {
                state: &state,
                cancel: &context.cancel,
                stop: controls.stop,
                records: sender,
                scraper: scraper.as_ref(),
                profiler: &profiler,
                rendezvous: controls.rendezvous,
                monitor: thread::current(),
            };
            let (options, requests) = (&options, &requests);
            let engine = scope
                .spawn(move || tokendyno_engine::run(options, scheduler, requests, &mut observer));
            let recorded = monitor.until_over(records);
            let finished = engine.join().expect("the engine does not panic");
            drop(reserve);
            let has_write_failed =
                recorded.as_ref().is_err_and(|error| error.is::<tokendyno_record::Error>());
            let ended = finished
                .map_err(Into::into)
                .and_then(|finished| monitor.write_end(&finished, has_write_failed));
            recorded.and(ended)
        })
    };
    let load = || {
        let result = send_load();
        context.emit(Event::LoadEnded);
        profiler.stop();
        result
    };
    let (result, checked) = match &checker {
        Some(checker) => checker.during(controls.rendezvous, load),
        None => (load(), Ok(())),
    };
    let scraped = scraper.map_or(Ok(()), |scraper| scraper.finish(plan.scraping.settle.get()));
    Ok(Measured { error: result.and(checked).and(scraped.map_err(Into::into)).err(), run })
}

fn unsent_of_loads(unsent: &[Unsent], is_mix: bool) -> Vec<u64> {
    unsent.iter().filter(|_| is_mix).map(|load| load.arrivals).collect()
}

/// A file without a name, whose room is enough to record the run's end on a disk that has filled.
fn reserve_room(folder: &Path) -> Option<File> {
    let mut file = tempfile::tempfile_in(folder).ok()?;
    file.write_all(&[0; 32 * 1024]).ok().map(|()| file)
}

fn engine_options(plan: &Plan, endpoints: Vec<Endpoint>, backs_off: bool) -> Options {
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let io_threads = plan.client.io_threads.map_or((cores / 2).clamp(1, 4), u32::from);
    Options {
        endpoints,
        io_threads: io_threads.min(plan.concurrency().unwrap_or(u32::MAX)),
        builder_threads: (cores / 4).clamp(1, 4),
        timeouts: Timeouts::of(plan),
        give_up_after: plan.client.give_up_after.get(),
        backs_off,
        reports_first_tokens: plan.shaping.max_prefills.or(plan.warmup.max_prefills).is_some(),
        overflow_phrases: plan.client.overflow_phrases.clone(),
    }
}

fn expected_requests(plan: &Plan, generator: &RequestGenerator) -> Option<u64> {
    let cycle = generator.dataset().traces().unwrap_or(1) as u64;
    let in_first = |sessions: u64| {
        (0..sessions).map(|session| u64::from(generator.graph(session).requests())).sum::<u64>()
    };
    let in_sessions = |sessions: u64| {
        (sessions / cycle)
            .saturating_mul(in_first(cycle))
            .saturating_add(in_first(sessions % cycle))
    };
    let limits =
        [plan.stop.requests.map(u64::from), plan.stop.sessions.map(u64::from).map(in_sessions)];
    limits.into_iter().flatten().min()
}
