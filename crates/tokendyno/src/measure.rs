//! One measurement, from a checked order to its run directory.

use std::sync::Arc;
use std::thread;

use anyhow::Result;
use tokendyno_engine::{Endpoint, LEAD, Options, Timeouts};
use tokendyno_plan::{Pacing, Plan, Seconds};
use tokendyno_record::RunDirectory;
use tokendyno_report::{Snapshot, printable};
use tokendyno_schedule::{Arrivals, IdleCaps, Limits, Plays, Rules, Scheduler, Warmup};
use tokendyno_scrape::Scraper;
use tokendyno_workload::Playbook;

use crate::preflight::{Order, Ready};
use crate::profiler::Profiler;
use crate::ranks::{OwnPlays, Share};
use crate::recorder::Recorder;
use crate::requests::PlannedRequests;
use crate::watch::{MAX_UNWRITTEN_RECORDS, Relay, Shared, Watch};
use crate::{output, signals};

pub struct Measured {
    pub run: RunDirectory,
    /// What cut the run short on our side. The records so far are still worth a summary.
    pub trouble: Option<anyhow::Error>,
}

/// An error is a refusal: nothing was sent.
pub fn measure(order: &Order, ready: Ready) -> Result<Measured> {
    let Ready { stored, playbook, endpoints } = ready;
    let (share, first_play) = (
        order.meeting.as_ref().map_or(Share::WHOLE, |own| own.share),
        playbook.first_measured_play(),
    );
    let (plan, secrets, plays) =
        (&share.of(&stored.plan, first_play)?, &order.secrets, OwnPlays(&playbook, share));
    signals::catch()?;
    // What preflight used would otherwise stay resident.
    mimalloc::collect(true);
    let shared = Shared::new(Arc::clone(&order.abandoned));
    let (run, writer) = RunDirectory::create(&order.out, order.overwrite, &stored)?;
    let place = printable(&order.out.to_string_lossy());
    if order.announces {
        output::status(&format!("{}{:<12}{place}\n", output::checked_plan(&stored), "Writing to"));
    }

    let options = engine_options(plan, endpoints);
    let saved = plan.client.save_requests.then(|| run.create_bodies()).transpose()?;
    let requests = PlannedRequests::new(&plays, plan, secrets, saved);
    let scrapes = plan.scraping.enabled.then(|| run.create_scrapes()).transpose()?;
    let scraper = scrapes.map(|log| Scraper::start(plan, secrets, log)).transpose()?;
    let profiler = Profiler::new(plan, secrets);
    let (sender, records) = crossbeam_channel::bounded(MAX_UNWRITTEN_RECORDS);
    let mut watch = Watch {
        run: &run,
        shared: &shared,
        recorder: Recorder {
            writer,
            tokenizer: plan.counts_tokens().then(|| playbook.pool().tokenizer()),
            secrets,
            save_replies: plan.client.save_replies,
            totals: Snapshot { is_warming_up: true, ..Snapshot::default() },
            records: 0,
            rolling: Default::default(),
        },
        duration: plan.stop.duration.map(Seconds::get),
        expected_requests: expected_requests(&stored.plan, &playbook)
            .map(|all| all / u64::from(share.size)),
        io_threads: options.io_threads,
        facts: None,
    };
    let result = thread::scope(|scope| {
        let mut relay = Relay {
            shared: &shared,
            records: sender,
            scraper: scraper.as_ref(),
            profiler: &profiler,
            meeting: order.meeting.as_deref(),
            watcher: thread::current(),
        };
        let (options, scheduler, requests) =
            (&options, scheduler(plan, &stored.plan, &plays), &requests);
        let engine =
            scope.spawn(move || tokendyno_engine::run(options, scheduler, requests, &mut relay));
        let watched = watch.until_over(records, order.progress);
        let finished = engine.join().expect("the engine does not panic");
        watched.and_then(|()| watch.write_end(&finished?))
    });
    profiler.stop();
    let scraped = scraper.map_or(Ok(()), |scraper| scraper.finish(plan.scraping.settle.get()));
    Ok(Measured { trouble: result.and(scraped.map_err(Into::into)).err(), run })
}

fn engine_options(plan: &Plan, endpoints: Vec<Endpoint>) -> Options {
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let io_threads = plan.client.io_threads.map_or((cores / 2).clamp(1, 4), u32::from);
    Options {
        endpoints,
        io_threads: io_threads.min(plan.lanes().unwrap_or(u32::MAX)),
        builder_threads: (cores / 4).clamp(1, 4),
        timeouts: Timeouts::of(plan),
        give_up_after: plan.client.give_up_after.get(),
        backs_off: !plan.is_open_loop(),
        overflow_phrases: plan.client.overflow_phrases.clone(),
    }
}

/// Arrivals are those of the `whole` plan, of which each rank takes its own.
fn scheduler<'a>(
    plan: &Plan,
    whole: &Plan,
    plays @ &OwnPlays(playbook, share): &'a OwnPlays,
) -> Scheduler<'a> {
    let arrivals: Arrivals = match whole.pacing {
        Pacing::ClosedLoop { .. } => return Scheduler::new(plays, rules(plan)),
        Pacing::Timestamps { .. } => Box::new(playbook.arrivals().into_iter()),
        Pacing::Rate(rate) => Box::new(tokendyno_workload::arrivals(rate, whole.stop, whole.seed)),
    };
    let own = arrivals
        .zip(playbook.first_measured_play()..)
        .filter_map(move |(time, play)| share.has(play).then_some(time));
    Scheduler::with_arrivals(plays, rules(plan), Box::new(own))
}

fn rules(plan: &Plan) -> Rules {
    let replay = plan.workload.replay();
    let idle_caps = replay.map(|replay| IdleCaps {
        // Skipping idle time would raise a rate.
        system: replay
            .system_idle_cap
            .map(Seconds::get)
            .filter(|_| !matches!(plan.pacing, Pacing::Rate(_))),
        play: replay.trace_idle_cap.map(Seconds::get),
    });
    let limits = Limits {
        duration: plan.stop.duration.map(Seconds::get),
        grace: plan.stop.grace.get(),
        requests: plan.stop.requests.map(u64::from),
        plays: plan.stop.plays.map(u64::from),
        failure_share: plan.stop.failure_share,
    };
    let warmup = Warmup {
        requests_per_lane: plan.warmup.requests_per_lane.map(u32::from),
        requests: plan.warmup.requests.map(u64::from),
        duration: plan.warmup.duration.map(Seconds::get),
        grace: plan.warmup.grace.map(Seconds::get),
        roots_must_succeed: replay.is_some() && !plan.is_open_loop(),
        burst: replay.is_some_and(|replay| replay.burst_starts),
    };
    let (lanes, idle_caps) = (plan.lanes().unwrap_or(u32::MAX), idle_caps.unwrap_or_default());
    Rules { lanes, warmup, limits, idle_caps, lead: LEAD }
}

fn expected_requests(plan: &Plan, playbook: &Playbook) -> Option<u64> {
    let cycle = playbook.dataset().traces().unwrap_or(1) as u64;
    let in_first =
        |plays: u64| (0..plays).map(|play| u64::from(playbook.graph(play).requests())).sum::<u64>();
    let in_plays = |plays: u64| {
        (plays / cycle).saturating_mul(in_first(cycle)).saturating_add(in_first(plays % cycle))
    };
    let limits = [plan.stop.requests.map(u64::from), plan.stop.plays.map(u64::from).map(in_plays)];
    limits.into_iter().flatten().min()
}
