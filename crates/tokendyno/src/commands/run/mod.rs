mod flags;
mod resolve;
mod scenario;

pub use flags::Flags;
use tokendyno_plan::{Secrets, TraceFormat};

use crate::Exit;
use crate::preflight::Order;

pub fn execute(flags: Flags) -> anyhow::Result<Exit> {
    let earlier = resolve::earlier(&flags)?;
    let mut plan = resolve::plan(&flags, earlier.as_ref())?;
    let (scenario, note) = scenario::review(&flags, earlier.as_ref(), &mut plan)?.unzip();
    resolve::check_effects(&flags, &plan)?;
    let secrets = Secrets::new(flags.server.api_key.as_deref(), &flags.server.header)?;
    let names_traces = flags.workload.trace.is_some();
    let is_open = names_traces && scenario.is_none() && !flags.replay.no_fixed_schedule;
    let timed: &[_] = if is_open { &[TraceFormat::Mooncake] } else { &[] };
    flags.output.carry_out(&Order {
        earlier,
        scenario,
        notes: Vec::from_iter(note.flatten()),
        timed: (timed, flags.load.concurrency),
        ..flags.output.order(plan, secrets)
    })
}
