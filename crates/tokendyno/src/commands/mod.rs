//! One module for each command: its flags, and how they become a call.

pub mod demo;
pub mod report;
pub mod run;
pub mod sim;
pub mod tokenizer;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tokendyno_plan::{ApiKey, BUILTIN_TOKENIZER, Plan};

use crate::preflight::Order;

const DEFAULT_URL: &str = "http://127.0.0.1:8000";
const TOKENIZER_HELP: &str =
    "A model's folder, a hub id as [modelscope:]ORG/NAME[@REVISION], or `builtin`";

/// Where a measurement's results go.
#[derive(Args)]
#[command(next_help_heading = "Results")]
pub struct OutputFlags {
    /// The run directory [default: a new folder under ./runs]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace the run that --out already holds
    #[arg(long, requires = "out")]
    overwrite: bool,
    /// Print summary.json in place of the table
    #[arg(long)]
    json: bool,
}

impl OutputFlags {
    fn order(self, plan: Plan, key: Option<ApiKey>) -> Order {
        let out = self.out.unwrap_or_else(|| {
            // Jobs that start in the same second each need their own.
            let (now, tag) =
                (jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), rand::random::<u16>());
            Path::new("runs").join(format!("{now}-{tag:04x}"))
        });
        Order { plan, earlier: None, key, out, overwrite: self.overwrite, json: self.json }
    }
}

/// Parsed here because clap's own errors would repeat the value.
fn api_key(given: Option<&str>) -> Result<Option<ApiKey>> {
    let given = given.filter(|key| !key.trim().is_empty());
    given.map(str::parse).transpose().context("--api-key or OPENAI_API_KEY")
}

/// A tokenizer's source, in a form that means the same from any folder.
fn tokenizer_source(given: &str, revision: Option<&str>) -> Result<String> {
    let is_local = Path::new(given).exists();
    if let Some(revision) = revision {
        ensure!(
            !is_local && given != BUILTIN_TOKENIZER && !given.contains('@'),
            "--tokenizer-revision applies to a hub id that has none, and {given} is not one; leave it out"
        );
        return Ok(format!("{given}@{revision}"));
    }
    if given == BUILTIN_TOKENIZER || !is_local {
        return Ok(given.into());
    }
    Ok(std::path::absolute(given)?.to_string_lossy().into())
}

/// Likewise for a dataset.
fn dataset_source(given: &Path) -> Result<PathBuf> {
    Ok(match crate::sources::hub_name(given) {
        Some(_) => given.into(),
        None => std::path::absolute(given)?,
    })
}

/// Small enough that every JSON reader keeps it exact.
fn draw_seed() -> u64 {
    rand::random::<u32>().into()
}
