use std::ffi::OsString;

use clap::Args;
use tokendyno_plan::Seconds;
use tokendyno_plan::file::Document;

use super::OutputFlags;
use crate::{Exit, output};

/// Sweep generated agentic traces over a simulated server, with and without offloading; needs no network and no files
#[derive(Args)]
pub struct Flags {
    /// How long each point sends requests
    #[arg(long, value_name = "TIME", default_value = "3s")]
    duration: Seconds,
    #[command(flatten)]
    output: OutputFlags,
}

pub fn execute(Flags { duration, output: results }: Flags) -> anyhow::Result<Exit> {
    output::status(
        "The server in this demo is simulated. To measure a real one, use `tokendyno run --url URL`.\n",
    );
    let mut arguments = vec![OsString::from(format!("--duration={}", f64::from(duration)))];
    arguments.extend(results.out.into_iter().flat_map(|out| ["--out".into(), out.into()]));
    arguments.extend(
        [(results.overwrite, "--overwrite"), (results.json, "--json")]
            .into_iter()
            .filter(|own| own.0)
            .map(|own| own.1.into()),
    );
    super::sweep::sweep_with(
        &arguments,
        Some(&Document::parse("demo".as_ref(), include_str!("demo.yaml"))?),
    )
}
