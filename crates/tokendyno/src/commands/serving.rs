//! `benchmark_serving.py` and `vllm bench serve`, by way of the compat crate.

use std::ffi::OsString;

use anyhow::Result;
use tokendyno_compat::serving::{Benchmark, Dialect, Flags};
use tokendyno_report::{Progress, describe_doubts, printable};

use crate::measure::{self, Measured};
use crate::preflight::{self, Order};
use crate::{Exit, output};

/// Both tools exit 2 on a bad flag, and 1 on all else that goes wrong.
pub fn execute(dialect: Dialect, arguments: &[OsString]) -> Exit {
    let flags = Flags::read(dialect, arguments).unwrap_or_else(|error| error.exit());
    benchmark(&flags).unwrap_or_else(|error| {
        output::error(&error);
        Exit::Failed
    })
}

fn benchmark(flags: &Flags) -> Result<Exit> {
    let Benchmark { plan, secrets, notes, wait, dry_run, probes, shows_progress, output: results } =
        flags.resolve(std::env::var("OPENAI_API_KEY").ok().as_deref())?;
    let progress = if shows_progress { Progress::Auto } else { Progress::Off };
    let out = super::new_folder(&results.folder.join("tokendyno"));
    let order =
        Order { notes, wait, offline: dry_run, probes, progress, ..Order::new(plan, secrets, out) };
    let ready = preflight::prepare(&order)?;
    if dry_run {
        return Ok(output::dry_run(&ready.stored));
    }
    results.prepare()?;
    let measured = measure::measure(&order, ready)?;
    measured.trouble.iter().for_each(output::error);
    let (summary, Measured { run, trouble }) = (measured.summarize()?, measured);
    let published = results.publish(&run, &summary)?;
    output::result(&published.console);
    let warnings = published.warnings.iter().map(|warning| format!("{:<12}{warning}\n", "Warning"));
    output::status(&(warnings.collect::<String>() + describe_doubts(&summary).trim_end()));
    if let Some(path) = published.saved.transpose()? {
        output::status(&format!("{:<12}{}", "Result", printable(&path.to_string_lossy())));
    }
    published.failure.iter().for_each(|failure| output::status(&printable(failure)));
    Ok(if trouble.is_none() && published.failure.is_none() { Exit::Passed } else { Exit::Failed })
}
