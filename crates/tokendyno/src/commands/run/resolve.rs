//! Lays `run`'s flags over a stored plan, or over the defaults.

use std::num::NonZeroU32;

use anyhow::{Context, Result, bail, ensure};
use tokendyno_plan::{Api, Pacing, Plan, Replay, Target, TraceSource, Workload};
use tokendyno_record::StoredPlan;

use super::flags::{Flags, LoadFlags, ReplayFlags, ServerFlags, WorkloadFlags};
use crate::commands::{DEFAULT_URL, dataset_source, draw_seed, tokenizer_source};

const DEFAULT_INPUT_TOKENS: NonZeroU32 = NonZeroU32::new(1024).unwrap();
const DEFAULT_OUTPUT_TOKENS: NonZeroU32 = NonZeroU32::new(128).unwrap();
const MAX_IO_THREADS: u32 = 256;

/// The earlier run that this one repeats.
pub fn earlier(flags: &Flags) -> Result<Option<StoredPlan>> {
    let Some(path) = &flags.plan else { return Ok(None) };
    let file = if path.is_dir() { &path.join("plan.json") } else { path };
    Ok(Some(StoredPlan::read(file)?))
}

pub fn plan(flags: &Flags, earlier: Option<&StoredPlan>) -> Result<Plan> {
    let mut plan = match earlier {
        Some(earlier) => earlier.plan.clone(),
        None => {
            let (input_tokens, output_tokens) = (DEFAULT_INPUT_TOKENS, DEFAULT_OUTPUT_TOKENS);
            let target = Target::new(DEFAULT_URL.parse()?, Vec::new());
            Plan::new(
                target,
                String::new(),
                Workload::Synthetic { input_tokens, output_tokens },
                draw_seed(),
            )
        }
    };
    apply_server(&flags.server, &mut plan.target)?;
    if let Some(given) = &flags.server.tokenizer {
        plan.tokenizer = tokenizer_source(given, flags.server.tokenizer_revision.as_deref())?;
    }
    apply_workload(&flags.workload, &mut plan)?;
    match &mut plan.workload {
        Workload::Traces { replay, .. } => apply_replay(&flags.replay, replay),
        Workload::Synthetic { .. } => ensure!(
            flags.replay == ReplayFlags::default(),
            "cache-bust, wrapping, caps and think time apply to traces; add --trace, or leave them out"
        ),
    }
    apply_load(&flags.load, &mut plan)?;
    plan.client.save_replies |= flags.save_replies;
    set(&mut plan.max_failure_rate, flags.max_failure_rate);
    Ok(plan)
}

fn set<T>(setting: &mut T, flag: Option<T>) {
    if let Some(value) = flag {
        *setting = value;
    }
}

fn apply_server(flags: &ServerFlags, target: &mut Target) -> Result<()> {
    set(&mut target.url, flags.url.as_deref().map(str::parse).transpose().context("--url")?);
    let named = flags.url.as_deref().and_then(Api::named_by);
    ensure!(
        named.zip(flags.api).is_none_or(|(named, given)| named == given),
        "--url ends in one API's route and --api names the other; leave out one of them"
    );
    set(&mut target.api, flags.api.or(named));
    if !flags.model.is_empty() {
        target.models = flags.model.iter().map(|name| name.trim().into()).collect();
    }
    target.stream &= !flags.no_stream;
    target.ignore_eos &= !flags.no_ignore_eos;
    ensure!(
        target.stream || flags.usage.is_none(),
        "--usage applies to streams, and this plan does not stream"
    );
    set(&mut target.usage, flags.usage);
    set(&mut target.session_headers.correlation, flags.session_header.clone());
    if !flags.affinity_header.is_empty() {
        let named = flags.affinity_header.iter().filter(|name| name.to_string() != "none");
        target.session_headers.affinity = named.cloned().collect();
    }
    Ok(())
}

fn apply_workload(flags: &WorkloadFlags, plan: &mut Plan) -> Result<()> {
    let replay = plan.workload.replay().copied().unwrap_or_default();
    if let Some(path) = &flags.trace {
        plan.workload =
            Workload::Traces { source: TraceSource::Weka { path: dataset_source(path)? }, replay };
    } else if let Some(traces) = flags.generate_traces {
        let scale = match plan.workload {
            Workload::Traces { source: TraceSource::Generated { scale, .. }, .. } => scale,
            _ => 1.0,
        };
        plan.workload =
            Workload::Traces { source: TraceSource::Generated { traces, scale }, replay };
    }
    match &mut plan.workload {
        Workload::Synthetic { input_tokens, output_tokens } => {
            set(input_tokens, flags.input_tokens);
            set(output_tokens, flags.output_tokens);
        }
        Workload::Traces { .. } => ensure!(
            flags.input_tokens.or(flags.output_tokens).is_none(),
            "this plan replays traces, which have their own lengths; leave out --input-tokens and --output-tokens"
        ),
    }
    match (&mut plan.workload, flags.trace_scale) {
        (Workload::Traces { source: TraceSource::Generated { scale, .. }, .. }, given) => {
            set(scale, given)
        }
        (_, Some(_)) => bail!("--trace-scale needs --generate-traces"),
        (_, None) => {}
    }
    set(&mut plan.corpus, flags.corpus.as_deref().map(dataset_source).transpose()?.map(Some));
    set(&mut plan.seed, flags.seed);
    Ok(())
}

fn apply_replay(flags: &ReplayFlags, replay: &mut Replay) {
    set(&mut replay.cache_bust, flags.cache_bust);
    replay.allow_wrap |= flags.allow_dataset_wrap;
    replay.think_time_only |= flags.think_time_only;
    set(&mut replay.delay_cap, flags.delay_cap.map(|cap| cap.0));
    set(&mut replay.trace_idle_cap, flags.trace_idle_cap.map(|cap| cap.0));
    set(&mut replay.system_idle_cap, flags.system_idle_cap.map(|cap| cap.0));
}

fn apply_load(flags: &LoadFlags, plan: &mut Plan) -> Result<()> {
    set(&mut plan.pacing, flags.concurrency.map(|lanes| Pacing::ClosedLoop { lanes }));
    let stop = &mut plan.stop;
    // A limit replaces all those of a stored plan, or the old one could cut the new one short.
    if flags.duration.is_some() || flags.requests.is_some() || flags.plays.is_some() {
        (stop.duration, stop.requests, stop.plays) = (flags.duration, flags.requests, flags.plays);
    }
    ensure!(
        flags.grace.is_none() || stop.duration.is_some(),
        "--grace follows --duration; give that too"
    );
    set(&mut stop.grace, flags.grace);
    ensure!(
        stop.duration.is_none_or(|time| !time.get().is_zero()),
        "--duration must be more than 0"
    );
    let client = &mut plan.client;
    set(&mut client.stall_timeout, flags.stall_timeout);
    ensure!(!client.stall_timeout.get().is_zero(), "--stall-timeout must be more than 0");
    set(&mut client.io_threads, flags.io_threads.map(Some));
    ensure!(
        client.io_threads.is_none_or(|threads| threads.get() <= MAX_IO_THREADS),
        "--io-threads can be at most {MAX_IO_THREADS}"
    );
    Ok(())
}
