//! One module for each command: its flags, and how they become a call.

pub mod calibrate;
pub mod compare;
pub mod demo;
pub mod eval;
pub mod gate;
pub mod manual;
pub mod profile;
pub mod report;
pub mod run;
pub mod scenario;
pub mod serving;
mod shared;
pub mod sim;
pub mod sweep;
pub mod tokenizer;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use tokendyno_plan::{Plan, Secrets};

use self::shared::{ConnectionFlags, HardwareFlags};

use crate::preflight::{self, Order};
use crate::{Exit, measure, output};

const TOKENIZER_HELP: &str =
    "A model's folder, a hub id as [modelscope:]ORG/NAME[@REVISION], or `builtin`";

/// Where a measurement's results go.
#[derive(Args)]
#[command(next_help_heading = "Results")]
pub struct OutputFlags {
    /// The run directory [default: a new folder under ./runs]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace the run that --out already holds
    #[arg(long, requires = "out")]
    pub overwrite: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

impl OutputFlags {
    fn order(&self, plan: Plan, secrets: Secrets) -> Order {
        let out = self.out.clone().unwrap_or_else(|| new_folder(Path::new("runs")));
        Order { overwrite: self.overwrite, ..Order::new(plan, secrets, out) }
    }

    fn carry_out(&self, order: &Order) -> Result<Exit> {
        let measured = measure::measure(order, preflight::prepare(order)?)?;
        measured.trouble.iter().for_each(output::error);
        output::forget_other_results(measured.run.path(), "plan.json")?;
        let summary = measured.summarize()?;
        output::print(&measured.run, &summary, self.json)?;
        Ok(if measured.trouble.is_some() { Exit::Failed } else { output::exit_for(&summary) })
    }
}

pub fn new_folder(parent: &Path) -> PathBuf {
    // Jobs that start in the same second each need their own.
    let (now, tag) = (jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), rand::random::<u16>());
    parent.join(format!("{now}-{tag:04x}"))
}
