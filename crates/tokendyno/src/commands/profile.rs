//! `aiperf profile`, by way of the compat crate.

use std::ffi::OsString;

use anyhow::Result;
use tokendyno_compat::aiperf::{Environment, Flags, Profile, Verbosity};
use tokendyno_record::RunDirectory;
use tokendyno_report::{Progress, describe_plan, printable, render_summary};

use crate::measure::{self, Measured};
use crate::preflight::{self, Order};
use crate::{Exit, output};

/// aiperf has one exit code for all that goes wrong.
pub fn execute(arguments: &[OsString]) -> Exit {
    let flags = match Flags::read(arguments) {
        Ok(flags) => flags,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { Exit::Failed } else { Exit::Passed };
        }
    };
    profile(&flags).unwrap_or_else(|error| {
        output::error(&error);
        Exit::Failed
    })
}

fn profile(flags: &Flags) -> Result<Exit> {
    let Profile {
        plan,
        secrets,
        scenario,
        notes,
        timed,
        wait,
        dry_run,
        verbosity,
        stats_interval,
        artifacts,
    } = flags.resolve(Environment(&|name| std::env::var(name).ok()))?;
    let progress = match (verbosity, stats_interval) {
        (Verbosity::Quiet, _) => Progress::Off,
        (_, Some(interval)) if interval.is_zero() => Progress::Off,
        (_, interval) => interval.map_or(Progress::Auto, Progress::Lines),
    };
    let out = super::new_folder(&artifacts.folder.join("tokendyno"));
    let order = Order {
        scenario,
        notes,
        timed,
        wait,
        offline: dry_run,
        // aiperf's rows have no such fields.
        body_fields: tokendyno_workload::BodyFields::Ignored,
        probes: flags.probes,
        progress,
        ..Order::new(plan, secrets, out)
    };
    let ready = preflight::prepare(&order)?;
    if verbosity == Verbosity::Debug {
        output::status(&RunDirectory::file_text(&ready.stored));
    }
    if dry_run {
        return Ok(output::dry_run(&ready.stored));
    }
    artifacts.clear()?;
    let measured = measure::measure(&order, ready)?;
    measured.trouble.iter().for_each(output::error);
    let (summary, Measured { run, trouble }) = (measured.summarize()?, measured);
    output::print(&run, &summary, false)?;
    let stored = run.plan()?;
    let notes = artifacts.write(
        &run,
        &summary,
        [&describe_plan(&stored), &render_summary(&stored, &summary)],
    )?;
    notes.iter().for_each(|note| output::status(&format!("warning: {note}")));
    output::result(&format!(
        "{:<12}{}\n",
        "Artifacts",
        printable(&artifacts.folder.to_string_lossy())
    ));
    Ok(if trouble.is_none() && tokendyno_compat::aiperf::has_passed(&summary) {
        Exit::Passed
    } else {
        Exit::Failed
    })
}
