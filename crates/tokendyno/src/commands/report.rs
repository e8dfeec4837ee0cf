use std::path::PathBuf;

use clap::Args;
use tokendyno_record::RunDirectory;

use crate::{Exit, output};

/// Rebuild and print the summary of a run, even one that was killed
#[derive(Args)]
pub struct Flags {
    /// The run directory
    dir: PathBuf,
    /// Print summary.json in place of the table
    #[arg(long)]
    json: bool,
}

pub fn execute(flags: &Flags) -> anyhow::Result<Exit> {
    if tokendyno_eval::EvalFolder::holds_one(&flags.dir) {
        let folder = tokendyno_eval::EvalFolder(flags.dir.clone());
        let graded = folder.grade()?;
        folder.write_grades(&graded)?;
        return super::eval::publish(&flags.dir, &graded, flags.json);
    }
    Ok(output::exit_for(&output::publish(&RunDirectory::open(&flags.dir)?, flags.json)?))
}
