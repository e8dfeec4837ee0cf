//! One module for each command: its flags, and how they become a call.

pub mod demo;
pub mod report;
pub mod run;
pub mod sim;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use tokendyno_plan::{ApiKey, BUILTIN_TOKENIZER, Plan};

use crate::preflight::Order;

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
fn tokenizer_source(given: &str) -> Result<String> {
    if given == BUILTIN_TOKENIZER || !Path::new(given).exists() {
        return Ok(given.into());
    }
    Ok(std::path::absolute(given)?.to_string_lossy().into())
}

/// Small enough that every JSON reader keeps it exact.
fn draw_seed() -> u64 {
    rand::random::<u32>().into()
}
