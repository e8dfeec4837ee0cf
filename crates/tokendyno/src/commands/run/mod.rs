mod flags;
mod resolve;
mod scenario;

use std::num::{NonZeroU32, NonZeroU64};

use anyhow::Result;
use tokendyno_plan::{Seconds, Secrets, Stop, TraceFormat, Workload};

pub use self::flags::Flags;
pub use self::resolve::Base;
use crate::Exit;
use crate::preflight::{FirstLook, Order};
use crate::ranks::{Share, Spread};

const FIRST_LOOK_REQUESTS: u64 = 100;
const FIRST_LOOK_TIME: Seconds = Seconds::whole(30);

#[derive(clap::Args)]
#[command(next_help_heading = "Many machines")]
pub struct RankFlags {
    /// Be one of the ranks that srun, mpirun or an Indexed Job starts; all need the same --out
    #[arg(long, requires = "out")]
    distributed: bool,
    /// How many there are; only Kubernetes does not tell
    #[arg(long, value_name = "N", requires = "distributed", value_parser = tokendyno_plan::parse::count::<NonZeroU32>)]
    ranks: Option<NonZeroU32>,
    /// Go on without a rank that is silent for this long [default: 60s]
    #[arg(long, value_name = "TIME", requires = "distributed")]
    rank_timeout: Option<Seconds>,
}

pub fn execute(flags: Flags, ranks: &RankFlags) -> Result<Exit> {
    let base = flags.plan.as_deref().map(Base::read).transpose()?.unwrap_or_default();
    let order = order(&flags, &base)?;
    if !ranks.distributed {
        return flags.output.carry_out(&order);
    }
    let timeout = ranks.rank_timeout.unwrap_or(Seconds::whole(60)).get();
    anyhow::ensure!(timeout.as_secs() >= 1, "--rank-timeout must be at least a second");
    let share = Share::from_environment(ranks.ranks, |name| std::env::var(name).ok())?;
    crate::ranks::run(
        order,
        &Spread {
            share,
            timeout,
            overrides_scenario: flags.unsafe_override,
            as_json: flags.output.json,
        },
    )
}

pub fn order(flags: &Flags, base: &Base) -> Result<Order> {
    let mut plan = resolve::plan(flags, base.plan.clone())?;
    let (scenario, note) = scenario::review(flags, base, &mut plan)?.unzip();
    resolve::check_effects(flags, &plan)?;
    // With nothing said of the load, a slow server must not make a first look take an hour.
    let has_load = flags.plan.is_some()
        || flags.load.concurrency.is_some()
        || plan.is_open_loop()
        || plan.stop != Stop::default();
    let first_look =
        (!has_load && matches!(plan.workload, Workload::Synthetic(_))).then_some(FirstLook {
            chooses_input: flags.synthetic == Default::default(),
            chooses_output: flags.workload.output_tokens.is_none(),
        });
    if first_look.is_some() {
        (plan.stop.requests, plan.stop.duration) =
            (NonZeroU64::new(FIRST_LOOK_REQUESTS), Some(FIRST_LOOK_TIME));
    }
    let secrets = Secrets::new(flags.server.api_key.as_deref(), &flags.server.header)?;
    let is_open = flags.workload.trace.is_some()
        && scenario.is_none()
        && !flags.replay.no_fixed_schedule
        && !plan.is_open_loop();
    let timed: &[_] = if is_open { &[TraceFormat::Mooncake] } else { &[] };
    Ok(Order {
        has_usual_idle_cap: flags.replay.system_idle_cap.is_none()
            && scenario.is_none()
            && base.written.pointer("/workload/replay/system_idle_cap").is_none(),
        earlier: base.earlier.clone(),
        scenario,
        notes: note
            .flatten()
            .into_iter()
            .chain(base.doubts_of_goals().into_iter().filter(|_| flags.load.goodput.is_none()))
            .collect(),
        first_look,
        timed: (timed, flags.load.concurrency),
        wait: flags.wait.map(Seconds::get).unwrap_or_default(),
        probes: flags.probes,
        ..flags.output.order(plan, secrets)
    })
}
