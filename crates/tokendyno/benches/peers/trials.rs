//! What is measured, and each target.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, json};

use crate::clients::Client::{self, Aiperf, Floor, Guidellm, InferenceX, Tokendyno, VllmBench};
use crate::clients::Load;
use crate::support::tokendyno;
use crate::testbed::{Observed, Testbed};
use crate::{Figures, Flags, Table, serving, timing};

type Trial = fn(&Flags, &mut Table) -> Result<()>;

pub const ALL: [(&str, Trial); 15] = [
    ("paced", paced),
    ("tls", timing::tls),
    ("flood", flood),
    ("requests", requests),
    ("classes", classes),
    ("memory", memory),
    ("serve-memory", serving::memory),
    ("start", start),
    ("prompts", prompts),
    ("uploads", timing::long_prompts),
    ("image-uploads", timing::images),
    ("rate", timing::rate),
    ("corpus", corpus),
    ("images", serving::images),
    ("embeddings", serving::embeddings),
];

pub const PACED: &str = "--ttft 50ms --itl 10ms";
pub const PACED_LOAD: Load = Load { requests: 1536, concurrency: 512, input: 64, output: 100 };
pub const FLOOD: &str = "--mode flood";
const TINY: Load = Load { requests: 1, concurrency: 1, input: 16, output: 1 };

/// Each client's runs. They take turns.
pub fn turns(
    flags: &Flags,
    server: &str,
    tokenizer: &Path,
    clients: &[Client],
    load: Load,
) -> Result<Vec<Vec<Observed>>> {
    let (testbed, mut runs) =
        (Testbed::start(server, tokenizer)?, Vec::from_iter(clients.iter().map(|_| Vec::new())));
    for seed in 0..flags.repeats {
        for (client, runs) in clients.iter().zip(&mut runs) {
            let command = client.command(flags, &testbed.sim.url, tokenizer, load, seed);
            runs.extend(
                command
                    .map(|command| {
                        testbed.observe(command, load.requests, |chunks| {
                            chunks == load.output as usize
                        })
                    })
                    .transpose()?,
            );
        }
    }
    Ok(runs)
}

pub fn figures(runs: &[Observed], pick: impl Fn(&Observed) -> f64) -> Figures {
    Figures::of(runs.iter().map(pick))
}

pub fn name_of(tokenizer: &Path) -> impl std::fmt::Display {
    tokenizer.file_name().unwrap_or_default().display()
}

pub fn beside(
    table: &mut Table,
    measure: &str,
    runs: &[Vec<Observed>],
    pick: fn(&Observed) -> f64,
    target: f64,
) {
    table.row(
        measure,
        &figures(&runs[0], pick),
        (VllmBench.name(), &figures(&runs[1], pick)),
        Some(target),
    );
}

fn paced(flags: &Flags, table: &mut Table) -> Result<()> {
    let clients = [Tokendyno, VllmBench, Floor, InferenceX, Aiperf, Guidellm];
    let runs = turns(flags, PACED, &flags.tokenizer[0], &clients, PACED_LOAD)?;
    let error = |client: Client, run: &Observed, index: usize| {
        Some((client.reported(run.folder.path())[index]? - run.truth()[index]).abs())
    };
    let measures = [
        ("CPU µs per chunk, 512 paced streams", None, 0.55),
        ("TTFT error at p99, ms", Some(0), 0.1),
        ("ITL error at p99, ms", Some(1), 0.1),
    ];
    for (measure, index, target) in measures {
        let of = |client: Client| {
            Figures::of(runs[client as usize].iter().filter_map(|run| {
                index.map_or(Some(run.micros_per_chunk()), |index| error(client, run, index))
            }))
        };
        for other in clients[1..].iter().copied().filter(|&other| !of(other).0.is_empty()) {
            table.row(
                measure,
                &of(Tokendyno),
                (other.name(), &of(other)),
                [(VllmBench, target), (Floor, 1.15)]
                    .into_iter()
                    .find(|&(client, _)| client == other)
                    .map(|(_, ratio)| ratio),
            );
        }
    }
    Ok(())
}

fn flood(flags: &Flags, table: &mut Table) -> Result<()> {
    let runs = turns(
        flags,
        FLOOD,
        &flags.tokenizer[0],
        &[Tokendyno, VllmBench],
        Load { requests: 2048, concurrency: 64, input: 64, output: 1000 },
    )?;
    beside(table, "CPU µs per chunk, flood", &runs, Observed::micros_per_chunk, 0.1);
    Ok(())
}

fn requests(flags: &Flags, table: &mut Table) -> Result<()> {
    let load = Load { requests: 50_000, concurrency: 64, input: 64, output: 1 };
    let runs = turns(flags, FLOOD, &flags.tokenizer[0], &[Tokendyno, VllmBench, Floor], load)?;
    let (measure, pick) = ("CPU µs per request of one token", Observed::micros_per_request);
    beside(table, measure, &runs, pick, 0.15);
    table.row(measure, &figures(&runs[0], pick), (Floor.name(), &figures(&runs[2], pick)), None);
    Ok(())
}

/// The paced load, as one class and as eight.
fn classes(flags: &Flags, table: &mut Table) -> Result<()> {
    let (testbed, mut runs) = (Testbed::start(PACED, &flags.tokenizer[0])?, [vec![], vec![]]);
    for (count, index) in (0..flags.repeats).flat_map(|_| [(8, 0), (1, 1)]) {
        let class = json!({ "input_tokens": 64, "output_tokens": 100, "concurrency": 512 / count });
        let classes =
            Map::from_iter((0..count).map(|number| (format!("c{number}"), class.clone())));
        let command = testbed.plan_command(&json!({ "duration": "4s", "classes": classes }))?;
        runs[index].push(testbed.observe(command, 1024, |chunks| chunks == 100)?);
    }
    let [eight, one] = runs.map(|runs| figures(&runs, Observed::micros_per_chunk));
    table.row("CPU µs per chunk, eight classes", &eight, ("one class", &one), Some(1.1));
    Ok(())
}

fn memory(flags: &Flags, table: &mut Table) -> Result<()> {
    let load = |concurrency| Load { requests: concurrency, concurrency, input: 64, output: 100 };
    let runs = turns(
        flags,
        PACED,
        &flags.tokenizer[0],
        &[Tokendyno, VllmBench],
        Load { requests: 3000, ..load(1000) },
    )?;
    beside(table, "Memory at 1,000 streams, MB", &runs, |run| run.memory_mb, 0.5);
    // Slower, so that the server can keep all the streams going.
    let many =
        turns(flags, "--ttft 1s --itl 50ms", &flags.tokenizer[0], &[Tokendyno], load(10_000))?;
    table.row(
        "Memory for each of 10,000 streams, kB",
        &figures(&many[0], |run| run.memory_mb / 10.0),
        ("1,000 streams", &figures(&runs[0], |run| run.memory_mb)),
        Some(1.0),
    );
    Ok(())
}

fn start(flags: &Flags, table: &mut Table) -> Result<()> {
    for tokenizer in &flags.tokenizer {
        let runs = turns(
            flags,
            FLOOD,
            tokenizer,
            &[Tokendyno, VllmBench],
            Load { requests: 16, concurrency: 16, input: 64, output: 100 },
        )?;
        beside(
            table,
            &format!("Start to first request, s, {}", name_of(tokenizer)),
            &runs,
            |run| run.start_s,
            1.0,
        );
    }
    Ok(())
}

fn prompts(flags: &Flags, table: &mut Table) -> Result<()> {
    let run = |load| turns(flags, FLOOD, &flags.tokenizer[0], &[Tokendyno, VllmBench], load);
    let (long, tiny) =
        (run(Load { requests: 1000, concurrency: 8, input: 8192, output: 1 })?, run(TINY)?);
    let net = |client: usize| {
        figures(&long[client], |run| run.cpu_s - figures(&tiny[client], |run| run.cpu_s).median())
    };
    table.row(
        "CPU s for 1,000 prompts of 8,192 tokens",
        &net(0),
        (VllmBench.name(), &net(1)),
        Some(0.02),
    );
    Ok(())
}

fn corpus(flags: &Flags, table: &mut Table) -> Result<()> {
    let Some((corpus, tokenizer)) = flags.corpus.as_ref().zip(flags.tokenizer.last()) else {
        return Ok(());
    };
    let testbed = Testbed::start(FLOOD, tokenizer)?;
    let run = |_| {
        let mut command = tokendyno(&format!(
            "run --url {} --concurrency 64 --duration 2 --trace",
            testbed.sim.url
        ));
        command.arg(corpus);
        testbed.observe(command, 1, |chunks| chunks != 16)
    };
    let runs = (0..flags.repeats).map(run).collect::<Result<Vec<_>>>()?;
    table.row(
        "The corpus to its first request, s",
        &figures(&runs, |run| run.start_s),
        ("the limit", &Figures::of([2.0])),
        Some(1.0),
    );
    table.row(
        "Its memory, MB",
        &figures(&runs, |run| run.memory_mb),
        ("the limit", &Figures::of([300.0])),
        Some(1.0),
    );
    Ok(())
}
