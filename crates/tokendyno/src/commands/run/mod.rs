mod flags;
mod resolve;
mod scenario;

use std::num::NonZeroU64;

pub use flags::Flags;
use tokendyno_plan::{Seconds, Secrets, Stop, TraceFormat, Workload};

use self::resolve::Base;
use crate::Exit;
use crate::preflight::Order;

pub fn execute(flags: Flags) -> anyhow::Result<Exit> {
    let base = flags.plan.as_deref().map(Base::read).transpose()?.unwrap_or_default();
    let mut plan = resolve::plan(&flags, base.plan.clone())?;
    let (scenario, note) = scenario::review(&flags, &base, &mut plan)?.unzip();
    resolve::check_effects(&flags, &plan)?;
    // With nothing said of the load, a slow server must not make a first look take an hour.
    if flags.plan.is_none()
        && plan.stop == Stop::default()
        && matches!(plan.workload, Workload::Synthetic(_))
        && flags.load.concurrency.is_none()
        && !plan.is_open_loop()
    {
        (plan.stop.requests, plan.stop.duration) = (NonZeroU64::new(100), Some(Seconds::whole(30)));
    }
    let secrets = Secrets::new(flags.server.api_key.as_deref(), &flags.server.header)?;
    let names_traces = flags.workload.trace.is_some();
    let is_open = names_traces
        && scenario.is_none()
        && !flags.replay.no_fixed_schedule
        && !plan.is_open_loop();
    let timed: &[_] = if is_open { &[TraceFormat::Mooncake] } else { &[] };
    flags.output.carry_out(&Order {
        earlier: base.earlier,
        scenario,
        notes: Vec::from_iter(note.flatten()),
        timed: (timed, flags.load.concurrency),
        ..flags.output.order(plan, secrets)
    })
}
