//! Runs tokendyno and its peers in turn against one simulated server. docs/performance.md has the method.

mod clients;
mod floor;
mod serving;
#[path = "../../tests/support/mod.rs"]
mod support;
mod testbed;
mod timing;
mod trials;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

/// Compare tokendyno with its peers. Give paths in full.
#[derive(Parser)]
struct Flags {
    /// The vllm-bench executable
    #[arg(long, value_name = "PATH")]
    vllm_bench: PathBuf,
    /// The aiperf executable
    #[arg(long, value_name = "PATH")]
    aiperf: Option<PathBuf>,
    /// The guidellm executable
    #[arg(long, value_name = "PATH")]
    guidellm: Option<PathBuf>,
    /// A Python, and InferenceX's benchmark_serving.py
    #[arg(long, value_names = ["PYTHON", "SCRIPT"], num_args = 2)]
    inferencex: Vec<PathBuf>,
    /// Tokenizer folders. The start and the memory of `bench serve` are measured with each, long prompts use the last, and the rest the first
    #[arg(long, value_name = "DIR", required = true)]
    tokenizer: Vec<PathBuf>,
    /// Traces, for the trial of the corpus
    #[arg(long, value_name = "DIR")]
    corpus: Option<PathBuf>,
    /// Only these trials
    #[arg(long, value_delimiter = ',', value_parser = trials::ALL.map(|(name, _)| name))]
    only: Vec<String>,
    /// Runs of each client in each trial
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// Cargo passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

/// One client's figure in each repeat.
struct Figures(Vec<f64>);

impl Figures {
    fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    fn median(&self) -> f64 {
        self.0[(self.0.len() - 1) / 2].midpoint(self.0[self.0.len() / 2])
    }

    fn cell(&self) -> String {
        let [median, least, most] =
            [self.median(), self.0[0], self.0[self.0.len() - 1]].map(tokendyno_report::figure);
        if least == most { median } else { format!("{median} ({least}–{most})") }
    }
}

#[derive(Default)]
struct Table {
    misses: u32,
}

impl Table {
    /// `target` is the most that our figure may be, as a multiple of the other.
    fn row(
        &mut self,
        measure: &str,
        ours: &Figures,
        (name, other): (&str, &Figures),
        target: Option<f64>,
    ) {
        let ratio = ours.median() / other.median();
        self.misses += u32::from(target.is_some_and(|most| ratio > most));
        let verdict =
            target.map(|most| format!("{most}, {}", if ratio > most { "MISSED" } else { "met" }));
        println!(
            "| {measure} | {} | {name} | {} | {} | {} |",
            ours.cell(),
            other.cell(),
            tokendyno_report::figure(ratio),
            verdict.unwrap_or_default()
        );
    }
}

fn main() -> Result<ExitCode> {
    if let Ok(order) = std::env::var(floor::VARIABLE) {
        return floor::read_only(&order).map(|()| ExitCode::SUCCESS);
    }
    let (flags, mut table) = (Flags::parse(), Table::default());
    ensure!(flags.bench, "run this with `cargo bench`, which builds the optimised binary");
    tokendyno_os::raise_file_limit()?;
    println!(
        "| Median (range) | tokendyno | Against | Its figure | Ratio | Target |\n|---|---|---|---|---|---|"
    );
    for (_, trial) in trials::ALL
        .iter()
        .filter(|(name, _)| flags.only.is_empty() || flags.only.iter().any(|chosen| chosen == name))
    {
        trial(&flags, &mut table)?;
    }
    Ok(if table.misses == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
