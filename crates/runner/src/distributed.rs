//! One run, spread over the processes that Slurm, Open MPI or Kubernetes starts.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;
use tokendyno_plan::scenario::Violation;
use tokendyno_record::files::lock_folder;
use tokendyno_record::{RankManifest, RunDirectory};

use crate::context::Context;
use crate::measure::{self, LoadControls, Measured};
use crate::preflight::{self, Ready};
use crate::ranks::{Rendezvous, Shard, Stage};
use crate::result::RunResult;
use crate::spec::RunSpec;
use crate::store;

/// How long the others get to write their ends once all are interrupted. `mpirun` kills after a second.
const LAST_WAIT: Duration = Duration::from_millis(400);
const LOCK: &str = ".run.lock";

/// This process's place in a distributed run. All ranks need the same [`RunSpec`].
pub struct RankSpec {
    /// Which rank this is.
    pub shard: Shard,
    /// The run goes on without a rank that is silent for this long.
    pub timeout: Duration,
    /// A scenario that needs one process is run anyway, and stamped invalid.
    pub unsafe_override: bool,
}

pub fn run(context: &Context, mut spec: RunSpec, rank: &RankSpec) -> Result<Option<RunResult>> {
    ensure!(
        spec.plan.stop.precision.is_none(),
        "each rank sees only its own requests, so none can tell when the run is precise enough; give --duration in place of --precision"
    );
    ensure!(
        spec.plan.shaping.max_prefills.is_none(),
        "a limit on prefills counts the requests of the whole run, and each rank sees only its own; leave it out, or run in one process"
    );
    ensure!(
        !spec.plan.warmup.has_own_load() && spec.plan.warmup.sessions.is_none(),
        "every rank would send the whole of a warm-up that has its own load or sessions; give --warmup-requests or --warmup-duration in its place, or run in one process"
    );
    let (out, is_first) = (spec.out.clone(), rank.shard.rank == 0);
    let rendezvous = Rendezvous::join(context, &out, rank.shard, spec.plan.seed, rank.timeout)?;
    let (ready, _lock) = agree(context, &mut spec, rank, &rendezvous)
        .inspect_err(|error| rendezvous.refuse(error))?;
    let mut manifest =
        RankManifest { size: rank.shard.size, salt: ready.stored.salt.clone(), skew_ns: None };
    if is_first {
        store::forget_results(&out, None)?;
        manifest.write(&out)?;
    }
    rendezvous.leave(Stage::Checked)?;

    let controls = LoadControls { rendezvous: Some(&rendezvous), ..LoadControls::default() };
    let Measured { error, .. } = measure::measure(context, &spec, ready, controls)
        .inspect_err(|error| rendezvous.refuse(error))?;
    if let Some(refusal) = rendezvous.refusal() {
        context.has_sent_load.store(false, Relaxed);
        bail!(refusal);
    }
    error.iter().for_each(|error| context.report_error(error));
    if rendezvous.gather(Stage::Done).is_err() && is_first {
        std::thread::sleep(LAST_WAIT);
    }
    rendezvous.exchange();
    // Rank 0 gives the verdict. A launcher would kill it, were another to fail first.
    if !is_first {
        return Ok(None);
    }
    manifest.skew_ns = rendezvous.skew().map(|skew| skew.as_nanos() as u64);
    manifest.write(&out)?;
    let directory = manifest.merge(&out)?;
    let summary = store::summarize(context, &directory)?;
    Ok(Some(RunResult { plan: directory.plan()?, directory, summary, error }))
}

/// The run in `folder`. The records of a distributed run are pooled again, or for a mere reader if they never were.
pub fn open_pooled(context: &Context, folder: &Path) -> Result<RunDirectory> {
    let pooled = RunDirectory::open(folder);
    match RankManifest::read(folder)? {
        Some(manifest) if !context.is_read_only || pooled.is_err() => {
            let _lock =
                lock_folder(folder, LOCK, "run").context("cannot pool the ranks' records yet")?;
            Ok(manifest.merge(folder)?)
        }
        _ => Ok(pooled?),
    }
}

/// Every rank runs preflight with rank 0's seed, and all must come to the same plan.
fn agree(
    context: &Context,
    spec: &mut RunSpec,
    rank_spec: &RankSpec,
    rendezvous: &Rendezvous,
) -> Result<(Ready, Option<fs::File>)> {
    let (out, Shard { rank, size }) = (spec.out.clone(), rank_spec.shard);
    let lock = (rank == 0).then(|| lock_folder(&out, LOCK, "run")).transpose()?;
    RunDirectory::check_vacant(&out, spec.overwrite || rank > 0)?;
    note_idle_cap(spec, rank_spec)?;
    let (seed, salt) = rendezvous.seed_and_salt()?;
    (spec.plan.seed, spec.salt) = (seed, Some(salt));
    (spec.out, spec.overwrite) = (RankManifest::folder_of(&out, rank), true);
    // Each rank would size it by its own probe.
    spec.first_look = None;
    let ready = preflight::prepare_alone(context, spec)?;
    for load in &ready.loads {
        let part = rank_spec.shard.of(&load.plan, 0);
        match &load.class {
            Some(name) => part.with_context(|| format!("class {name}"))?,
            None => part?,
        };
    }

    let stored = &ready.stored;
    let plan = json!({
        "ranks": size,
        "version": stored.tokendyno_version,
        "plan": stored.plan,
        "classes": stored.loads,
        "tokenizer": stored.tokenizer_fingerprint,
        "text": stored.text_fingerprint,
        "dataset": stored.dataset,
    });
    rendezvous.update(|state| state.plan = Some(plan.clone()));
    for (rank, state) in rendezvous.gather(Stage::Checked)? {
        let changes = tokendyno_plan::differences(&plan, &state.plan.unwrap_or_default());
        ensure!(
            changes.is_empty(),
            "rank {rank} has another plan than rank 0: {}; give every rank the same command and files",
            changes.join("; ")
        );
    }
    if rank > 0 {
        rendezvous.leave(Stage::Checked)?;
    }
    Ok((ready, lock))
}

/// Each rank knows only whether it is idle itself.
fn note_idle_cap(spec: &mut RunSpec, rank: &RankSpec) -> Result<()> {
    if rank.shard.size == 1
        || spec.plan.is_open_loop()
        || spec.plan.is_mix()
        || spec.plan.workload.replay().is_none_or(|replay| replay.system_idle_cap.is_none())
    {
        return Ok(());
    }
    spec.notes.push("Each rank skips its own idle time, even while another is busy; --system-idle-cap off keeps every pause.".into());
    if let Some(scenario) = &mut spec.scenario {
        ensure!(
            rank.unsafe_override,
            "{} skips idle time only while nothing at all runs, which no rank can know; run it in one process, or add --unsafe-override for a run that is stamped invalid",
            scenario.name
        );
        scenario.violations.push(Violation {
            flag: "--distributed".into(),
            given: format!("{} ranks", rank.shard.size),
            required: "one process".into(),
            is_short_duration: false,
        });
    }
    Ok(())
}
