//! One server, and the observation of a client that runs against it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use tempfile::TempDir;
use tokendyno_analysis::Samples;
use tokendyno_sim::SendLogEntry;

use crate::support::{Running, Sim, text, tokendyno};

pub struct Testbed {
    pub sim: Sim,
    scratch: TempDir,
}

pub struct Observed {
    pub folder: TempDir,
    pub start_s: f64,
    pub cpu_s: f64,
    pub cpu_before_s: f64,
    /// The sum of the peaks of the client's processes.
    pub memory_mb: f64,
    /// The replies of the load, by the server's log.
    pub sent: Vec<SendLogEntry>,
}

impl Observed {
    pub fn micros_per_chunk(&self) -> f64 {
        (self.cpu_s - self.cpu_before_s) * 1e6
            / self.sent.iter().map(|reply| reply.chunks_sent_ns.len()).sum::<usize>() as f64
    }

    /// Of the whole process, since vllm-bench makes its prompts before the first request.
    pub fn micros_per_request(&self) -> f64 {
        self.cpu_s * 1e6 / self.sent.len() as f64
    }

    /// The true p99 of TTFT and of ITL, in milliseconds.
    pub fn truth(&self) -> [f64; 2] {
        let [mut ttft, mut itl] = <[Samples; 2]>::default();
        for SendLogEntry { chunks_sent_ns: times, .. } in &self.sent {
            ttft.add(times[0]);
            times.windows(2).for_each(|pair| itl.add(pair[1] - pair[0]));
        }
        [ttft, itl].map(|mut samples| samples.quantile(0.99) / 1e6)
    }
}

impl Testbed {
    pub fn start(flags: &str, tokenizer: &Path) -> Result<Self> {
        let scratch = TempDir::new()?;
        let mut command = tokendyno(&format!("sim --port 0 --keep-alive 600 {flags} --tokenizer"));
        Ok(Self {
            sim: Sim::from(
                command.arg(tokenizer).arg("--send-log").arg(scratch.path().join("sent.jsonl")),
            ),
            scratch,
        })
    }

    /// Our command for a plan, which stays valid until the next one is made.
    pub fn plan_command(&self, plan: &serde_json::Value) -> Result<Command> {
        let (path, mut command) =
            (self.scratch.path().join("plan.json"), self.sim.run_command("--out run"));
        fs::write(&path, plan.to_string())?;
        command.arg(path);
        Ok(command)
    }

    /// Replies that `is_of_load` are the load, of which there must be `requests`; probes have other lengths.
    pub fn observe(
        &self,
        mut command: Command,
        requests: u32,
        is_of_load: impl Fn(usize) -> bool,
    ) -> Result<Observed> {
        let (folder, log) = (TempDir::new()?, self.scratch.path().join("sent.jsonl"));
        let (printed, offset, cpu_before) =
            (folder.path().join("printed"), fs::metadata(&log)?.len(), cpu_of_ended_children()?);
        let output = File::create(&printed)?;
        command
            .current_dir(folder.path())
            .env("HOME", self.scratch.path())
            .stdout(output.try_clone()?)
            .stderr(output);
        let mut samples = vec![(now()?, 0.0)];
        let mut child =
            Running(command.spawn().with_context(|| format!("cannot start {command:?}"))?);
        let mut memory_mb = 0f64;
        while child.0.try_wait()?.is_none() {
            let family = family(child.0.id());
            samples.push((now()?, family.iter().filter_map(|&process| cpu_s(process)).sum()));
            memory_mb = memory_mb.max(family.iter().filter_map(|&process| peak_mb(process)).sum());
            // Closely at first, to know the CPU time at the first request.
            sleep(
                (now()? - samples[0].0)
                    .div_f64(100.0)
                    .clamp(Duration::from_millis(1), Duration::from_millis(50)),
            );
        }
        ensure!(child.0.wait()?.success(), "{command:?} failed:\n{}", text(&printed));
        let sent = Vec::from_iter(
            read_log(log, offset)?
                .into_iter()
                .filter(|reply| is_of_load(reply.chunks_sent_ns.len())),
        );
        ensure!(
            sent.len() >= requests as usize,
            "the server sent {} of {requests} replies to {command:?}",
            sent.len()
        );
        let first =
            Duration::from_nanos(sent.iter().map(|reply| reply.arrived_unix_ns).min().unwrap_or(0));
        let cpu_before_s = samples[samples.partition_point(|&(at, _)| at <= first) - 1].1;
        let cpu_s = (cpu_of_ended_children()? - cpu_before)
            .max(samples.iter().map(|&(_, cpu_s)| cpu_s).fold(0.0, f64::max));
        Ok(Observed {
            folder,
            start_s: (first - samples[0].0).as_secs_f64(),
            cpu_s,
            cpu_before_s,
            memory_mb,
            sent,
        })
    }
}

fn now() -> Result<Duration> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?)
}

fn read_log(log: PathBuf, offset: u64) -> Result<Vec<SendLogEntry>> {
    let mut file = File::open(log)?;
    file.seek(SeekFrom::Start(offset))?;
    BufReader::new(file).lines().map(|line| Ok(serde_json::from_str(&line?)?)).collect()
}

fn family(process: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let children = String::from_iter(
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()),
    );
    children
        .split_whitespace()
        .filter_map(|child| child.parse().ok())
        .flat_map(family)
        .chain([process])
        .collect()
}

fn cpu_s(process: u32) -> Option<f64> {
    Some(
        Duration::from(clock_getcpuclockid(Pid::from_raw(process as i32)).ok()?.now().ok()?)
            .as_secs_f64(),
    )
}

fn peak_mb(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(
        status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0
            / 1e6,
    )
}

fn cpu_of_ended_children() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}
