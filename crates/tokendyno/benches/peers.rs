//! Runs tokendyno and its peers in turn against one simulated server, and compares their CPU time.
//!
//! docs/performance.md has the method.

#[path = "../tests/support/mod.rs"]
mod support;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use serde::Deserialize;
use tempfile::TempDir;

use crate::support::{Running, Sim, tokendyno};

/// Compare tokendyno's CPU time with that of its peers. Give paths in full.
#[derive(Parser)]
struct Flags {
    /// The vllm-bench executable
    #[arg(long, value_name = "PATH")]
    vllm_bench: PathBuf,
    /// A folder with a tokenizer.json, for the server and every client
    #[arg(long, value_name = "DIR")]
    tokenizer: PathBuf,
    /// Runs of each client for each figure
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// Cargo passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy)]
struct Load {
    requests: u32,
    concurrency: u32,
    input_tokens: u32,
    output_tokens: u32,
}

#[derive(Clone, Copy)]
enum Figure {
    MicrosPerChunk,
    SecondsNetOfTokenizer,
}

struct Trial {
    name: &'static str,
    server: &'static str,
    load: Load,
    figure: Figure,
    /// The most that our figure may be, as a share of the peer's.
    target: f64,
}

const TRIALS: [Trial; 3] = [
    Trial {
        name: "CPU µs per chunk, 512 paced streams",
        server: "--ttft 50ms --itl 10ms",
        load: Load { requests: 1536, concurrency: 512, input_tokens: 64, output_tokens: 100 },
        figure: Figure::MicrosPerChunk,
        target: 0.7,
    },
    Trial {
        name: "CPU µs per chunk, flood",
        server: "--mode flood",
        load: Load { requests: 2048, concurrency: 64, input_tokens: 64, output_tokens: 1000 },
        figure: Figure::MicrosPerChunk,
        target: 0.5,
    },
    Trial {
        name: "CPU s for 1,000 prompts of 8,192 tokens",
        server: "--mode flood",
        load: Load { requests: 1000, concurrency: 8, input_tokens: 8192, output_tokens: 1 },
        figure: Figure::SecondsNetOfTokenizer,
        target: 0.05,
    },
];

#[derive(Clone, Copy)]
enum Client {
    Tokendyno,
    VllmBench,
}

struct CpuTime {
    whole: Duration,
    before_first_request: Duration,
}

/// One server, and the clients that take turns on it.
struct Stand<'a> {
    flags: &'a Flags,
    sim: Sim,
    scratch: TempDir,
    runs: u32,
}

fn main() -> Result<ExitCode> {
    let flags = Flags::parse();
    ensure!(flags.bench, "run this with `cargo bench`, which builds the optimised binary");
    println!(
        "| Median (least to most) | tokendyno | vllm-bench | Ratio | Target |\n|---|---|---|---|---|"
    );
    let mut all_met = true;
    for trial in &TRIALS {
        let mut stand = Stand::start(&flags, trial.server)?;
        let mut figures = [Vec::new(), Vec::new()];
        for _ in 0..flags.repeats {
            for (client, figures) in
                [Client::Tokendyno, Client::VllmBench].into_iter().zip(&mut figures)
            {
                figures.push(stand.figure(client, trial)?);
            }
        }
        let [(ours, our_cell), (theirs, their_cell)] = figures.map(median_and_cell);
        let (ratio, Trial { name, target, .. }) = (ours / theirs, trial);
        let verdict = if ratio <= *target { "met" } else { "MISSED" };
        println!("| {name} | {our_cell} | {their_cell} | {ratio:.3} | {target}, {verdict} |");
        all_met &= ratio <= *target;
    }
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn median_and_cell(mut figures: Vec<f64>) -> (f64, String) {
    figures.sort_by(f64::total_cmp);
    let last = figures.len() - 1;
    let median = figures[last / 2].midpoint(figures[last.div_ceil(2)]);
    (median, format!("{median:.2} ({:.2} to {:.2})", figures[0], figures[last]))
}

fn sim_command(flags: &Flags) -> Command {
    let mut command = tokendyno("sim --port 0 --tokenizer");
    command.arg(&flags.tokenizer);
    command
}

impl<'a> Stand<'a> {
    fn start(flags: &'a Flags, server: &str) -> Result<Self> {
        let scratch = TempDir::new()?;
        let log = scratch.path().join("sent.jsonl");
        let sim = Sim::from(sim_command(flags).args(server.split(' ')).arg("--send-log").arg(log));
        Ok(Self { flags, sim, scratch, runs: 0 })
    }

    fn figure(&mut self, client: Client, Trial { load, figure, .. }: &Trial) -> Result<f64> {
        let cpu = self.run(client, *load)?;
        Ok(match figure {
            Figure::MicrosPerChunk => {
                let chunks = load.requests * load.output_tokens;
                (cpu.whole - cpu.before_first_request).as_secs_f64() * 1e6 / f64::from(chunks)
            }
            Figure::SecondsNetOfTokenizer => {
                cpu.whole.as_secs_f64() - self.tokenizer_load(client)?.as_secs_f64()
            }
        })
    }

    /// Ours is the start of `sim`, which builds no text pool. The peer's is a whole tiny run.
    fn tokenizer_load(&mut self, client: Client) -> Result<Duration> {
        match client {
            Client::Tokendyno => cpu_time_of(&Sim::from(&mut sim_command(self.flags)).process),
            Client::VllmBench => {
                let tiny = Load { requests: 1, concurrency: 1, input_tokens: 16, output_tokens: 1 };
                Ok(self.run(client, tiny)?.whole)
            }
        }
    }

    fn command(&self, client: Client, load: Load) -> Command {
        let Load { requests, concurrency, input_tokens, output_tokens } = load;
        let (url, seed) = (&self.sim.url, self.runs);
        let mut command = match client {
            Client::Tokendyno => self.sim.run_command(&format!(
                "--requests {requests} --concurrency {concurrency} --seed {seed} \
                 --input-tokens {input_tokens} --output-tokens {output_tokens}"
            )),
            Client::VllmBench => {
                let words = format!(
                    "--backend openai-chat --base-url {url} --model sim --dataset-name random \
                     --num-prompts {requests} --max-concurrency {concurrency} --seed {seed} \
                     --random-input-len {input_tokens} --random-output-len {output_tokens} \
                     --ignore-eos --disable-tqdm"
                );
                let mut command = Command::new(&self.flags.vllm_bench);
                command.env_clear().env("HOME", self.scratch.path()).args(words.split_whitespace());
                command
            }
        };
        command.arg("--tokenizer").arg(&self.flags.tokenizer).current_dir(self.scratch.path());
        command
    }

    fn run(&mut self, client: Client, load: Load) -> Result<CpuTime> {
        self.runs += 1;
        let (log, printed) =
            (self.scratch.path().join("sent.jsonl"), self.scratch.path().join("printed"));
        let (logged_before, cpu_before) =
            (fs::metadata(&log)?.len(), cpu_time_of_ended_children()?);
        let (mut command, output) = (self.command(client, load), File::create(&printed)?);
        let child = command.stdout(output.try_clone()?).stderr(output).spawn();
        let mut child = Running(child.with_context(|| format!("cannot start {command:?}"))?);

        // The log says when the first request arrived only once one has ended, so sample till then.
        let mut samples = vec![(Duration::ZERO, Duration::ZERO)];
        while fs::metadata(&log)?.len() == logged_before && child.0.try_wait()?.is_none() {
            let cpu = cpu_time_of(&child).ok();
            samples.extend(SystemTime::UNIX_EPOCH.elapsed().ok().zip(cpu));
            sleep(Duration::from_millis(1));
        }
        ensure!(child.0.wait()?.success(), "{command:?} failed:\n{}", support::text(&printed));
        let whole = cpu_time_of_ended_children()? - cpu_before;
        let first_request = check_log(&log, logged_before, load)?;
        let before = samples.partition_point(|&(at, _)| at <= first_request);
        Ok(CpuTime { whole, before_first_request: samples[before - 1].1 })
    }
}

/// Checks that the server sent the whole load, and returns when its first request arrived.
fn check_log(log: &Path, offset: u64, load: Load) -> Result<Duration> {
    #[derive(Deserialize)]
    struct Sent {
        arrived_unix_ns: u64,
        chunks_sent_ns: Vec<u64>,
    }

    let mut file = File::open(log)?;
    file.seek(SeekFrom::Start(offset))?;
    let (mut first, mut whole_replies) = (u64::MAX, 0);
    for line in BufReader::new(file).lines() {
        let sent: Sent = serde_json::from_str(&line?)?;
        if sent.chunks_sent_ns.len() == load.output_tokens as usize {
            (first, whole_replies) = (first.min(sent.arrived_unix_ns), whole_replies + 1);
        }
    }
    ensure!(
        whole_replies == load.requests,
        "the server sent {whole_replies} of {} replies",
        load.requests
    );
    Ok(Duration::from_nanos(first))
}

fn cpu_time_of(process: &Running) -> Result<Duration> {
    Ok(clock_getcpuclockid(Pid::from_raw(process.0.id() as i32))?.now()?.into())
}

fn cpu_time_of_ended_children() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok(Duration::from_micros(
        (usage.user_time() + usage.system_time()).num_microseconds().unsigned_abs(),
    ))
}
