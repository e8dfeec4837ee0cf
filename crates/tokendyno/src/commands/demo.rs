use std::num::NonZeroU32;
use std::sync::Arc;

use clap::Args;
use tokendyno_plan::{
    BUILTIN_TOKENIZER, CacheBust, Pacing, Plan, Replay, Seconds, Target, TraceSource, Workload,
};
use tokendyno_sim::{Config, Server};

use super::OutputFlags;
use crate::{Exit, output};

const TRACES: NonZeroU32 = NonZeroU32::new(100).unwrap();
const LANES: NonZeroU32 = NonZeroU32::new(48).unwrap();
/// A fifth of real lengths and pauses, so that conversations get far in a few seconds.
const SCALE: f64 = 0.2;
const SEED: u64 = 1;

/// Replay generated agentic traces against a simulated server; needs no network and no files
#[derive(Args)]
pub struct Flags {
    /// How long to send requests
    #[arg(long, value_name = "TIME", default_value = "15s")]
    duration: Seconds,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn execute(flags: Flags) -> anyhow::Result<Exit> {
    output::status(
        "The server in this demo is simulated. To measure a real one, use `tokendyno run --url URL`.\n",
    );
    let config = Config { tokenizer_source: BUILTIN_TOKENIZER.into(), ..Config::default() };
    let server = Server::start(config, Arc::new(tokendyno_workload::builtin_tokenizer()))?;
    let replay = Replay {
        cache_bust: CacheBust::FirstTurnPrefix,
        trace_idle_cap: Some(Seconds::whole(1)),
        ..Replay::default()
    };
    let workload = Workload::Traces {
        source: TraceSource::Generated { traces: TRACES, scale: SCALE },
        replay,
    };
    let target = Target::new(server.url().parse()?, Vec::new());
    let mut plan = Plan::new(target, BUILTIN_TOKENIZER.into(), workload, SEED);
    plan.pacing = Pacing::ClosedLoop { lanes: LANES };
    plan.stop.duration = Some(flags.duration);
    plan.stop.grace = Seconds::whole(3);
    flags.output.carry_out(&flags.output.order(plan, Default::default()))
}
