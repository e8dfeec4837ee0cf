//! The trials of how exact the client's times are.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tokendyno_analysis::{TimingError, summarize};
use tokendyno_record::RunDirectory;

use crate::clients::Client::{Tokendyno, VllmBench};
use crate::testbed::{Observed, Testbed};
use crate::trials::{PACED, PACED_LOAD, beside, turns};
use crate::{Figures, Flags, Table, floor};

/// The p99 of each single TTFT's error in each run, and the same for ITL.
fn own_errors(runs: &[Observed]) -> Result<[(&'static str, Figures); 2]> {
    let of_run = |run: &Observed| {
        let sent = run.sent.iter().map(|reply| {
            (reply.request_id.clone().unwrap_or_default(), reply.chunks_sent_ns.clone())
        });
        let directory = RunDirectory::open(&run.folder.path().join("run"))?;
        let TimingError { ttft, itl, .. } = TimingError::of(&directory, &sent.collect())?;
        ttft.zip(itl).context("no request of the run is in the server's log")
    };
    let errors = runs.iter().map(of_run).collect::<Result<Vec<_>>>()?;
    Ok([
        ("TTFT", Figures::of(errors.iter().map(|(ttft, _)| ttft.p99))),
        ("ITL", Figures::of(errors.iter().map(|(_, itl)| itl.p99))),
    ])
}

/// `command` sends text streams of 100 tokens, with the uploads or without.
fn beside_uploads(
    (flags, table): (&Flags, &mut Table),
    testbed: &Testbed,
    uploads: &str,
    command: impl Fn(bool) -> Result<Command>,
) -> Result<()> {
    let mut runs = [vec![], vec![]];
    for has_uploads in (0..flags.repeats).flat_map(|_| [false, true]) {
        let run = testbed.observe(command(has_uploads)?, 1, |chunks| chunks == 100)?;
        runs[usize::from(has_uploads)].push(run);
    }
    for ((name, without), (_, with)) in own_errors(&runs[0])?.iter().zip(own_errors(&runs[1])?) {
        let measure = format!("p99 of each {name}'s own error, ms, with {uploads}");
        table.row(&measure, &with, ("without them", without), Some(2.0));
    }
    Ok(())
}

/// Short requests come at a rate that keeps 512 going, and long ones at one that keeps 64.
pub fn long_prompts(flags: &Flags, table: &mut Table) -> Result<()> {
    const SECONDS: f64 = 4.0;
    let (testbed, trace) = (
        Testbed::start(PACED, &flags.tokenizer[flags.tokenizer.len() - 1])?,
        tempfile::NamedTempFile::new()?,
    );
    let rows = |concurrency: f64, input: u32, output: u32| {
        let gap_ms = (40.0 + 10.0 * f64::from(output)) / concurrency;
        (0..(SECONDS * 1e3 / gap_ms) as u32).map(move |index| {
            format!(
                "{{\"timestamp\":{},\"input_length\":{input},\"output_length\":{output}}}\n",
                f64::from(index) * gap_ms
            )
        })
    };
    let uploads = "64 concurrent prompts of 100,000 tokens";
    beside_uploads((flags, table), &testbed, uploads, |has_uploads| {
        let long = rows(64.0, 100_000, 300).filter(|_| has_uploads);
        std::fs::write(trace.path(), String::from_iter(rows(512.0, 64, 100).chain(long)))?;
        let mut command = testbed.sim.run_command("--out run --trace");
        command.arg(trace.path());
        Ok(command)
    })
}

pub fn images(flags: &Flags, table: &mut Table) -> Result<()> {
    let testbed = Testbed::start(PACED, &flags.tokenizer[0])?;
    let uploads = "20 images of 2048 × 2048 a second";
    beside_uploads((flags, table), &testbed, uploads, |has_uploads| {
        let mut classes =
            json!({ "text": { "input_tokens": 64, "output_tokens": 100, "rate": 490 } });
        if has_uploads {
            classes["images"] = json!({
                "input_tokens": 64, "output_tokens": 4, "rate": 20,
                "images": { "count": 1, "sizes": ["2048x2048"] }
            });
        }
        testbed.plan_command(&json!({ "duration": "4s", "classes": classes }))
    })
}

pub fn tls(flags: &Flags, table: &mut Table) -> Result<()> {
    let (made, pem) = (
        rcgen::generate_simple_self_signed(["localhost".into()])?,
        tempfile::NamedTempFile::new()?,
    );
    std::fs::write(pem.path(), made.cert.pem() + &made.signing_key.serialize_pem())?;
    let server = format!("{PACED} --tls {}", pem.path().display());
    let runs = turns(flags, &server, &flags.tokenizer[0], &[Tokendyno, VllmBench], PACED_LOAD)?;
    beside(table, "CPU µs per chunk over TLS", &runs, Observed::micros_per_chunk, 0.6);
    for (name, errors) in own_errors(&runs[0])? {
        let measure = format!("p99 of each {name}'s own error over TLS, ms");
        table.row(&measure, &errors, ("the limit", &Figures::of([0.2])), Some(1.0));
    }
    Ok(())
}

pub fn rate(flags: &Flags, table: &mut Table) -> Result<()> {
    let (testbed, mut runs) = (Testbed::start(PACED, &flags.tokenizer[0])?, Vec::new());
    for _ in 0..flags.repeats {
        let command = testbed.sim.run_command("--out run --rate 2000 --arrivals constant --requests 10000 --input-tokens 64 --output-tokens 4");
        let run = testbed.observe(command, 10_000, |chunks| chunks == 4)?;
        let summary = summarize(&RunDirectory::open(&run.folder.path().join("run"))?)?;
        let sent = summary
            .open_loop
            .and_then(|open_loop| open_loop.sent_per_s)
            .context("it has a rate")?;
        runs.push([
            summary.client.send_lag_ms.context("it has a lag")?.p99,
            floor::timer_lateness(Duration::from_micros(500), 10_000)?,
            (sent - 2000.0).abs() / 20.0,
        ]);
    }
    let [lag, timer, drift] = [0, 1, 2].map(|index| Figures::of(runs.iter().map(|run| run[index])));
    let (name, other, target) = if 1.5 * timer.median() > 0.5 {
        ("a bare timer", timer, 1.5)
    } else {
        ("the limit", Figures::of([0.5]), 1.0)
    };
    table.row("Send lag at p99, ms, 2,000 requests/s", &lag, (name, &other), Some(target));
    table.row("Error of that rate, %", &drift, ("the limit", &Figures::of([1.0])), Some(1.0));
    Ok(())
}
