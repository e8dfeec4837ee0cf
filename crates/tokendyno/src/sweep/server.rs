//! Starts a variant's server, watches it, and leaves it clean between points.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tokendyno_http::{Answer, Server};
use tokendyno_plan::{BaseUrl, Plan, Seconds, Secrets};
use tokendyno_scrape::Endpoint;

use super::file::ServerSettings;
use crate::signals;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const USUAL_READY_TIMEOUT: Duration = Duration::from_secs(1800);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(300);
const RESET_TIMEOUT: Duration = Duration::from_secs(10);
const LOG_TAIL_BYTES: i64 = 1500;

/// It is stopped when this is dropped.
pub struct Started {
    pub url: BaseUrl,
    pub has_ended: Arc<AtomicBool>,
    log: PathBuf,
    running: Option<(Option<ChildStdin>, JoinHandle<()>)>,
}

/// Whether the command's program could be run.
pub fn check_program(settings: &ServerSettings) -> Result<()> {
    let Some(program) =
        settings.command.first().map(|word| &word.0).filter(|program| *program != "{tokendyno}")
    else {
        return Ok(());
    };
    let search = settings
        .env
        .get("PATH")
        .map(|word| word.0.as_str().into())
        .or(std::env::var_os("PATH"))
        .unwrap_or_default();
    let places: Vec<_> = if program.contains('/') {
        vec![program.into()]
    } else {
        std::env::split_paths(&search).map(|folder| folder.join(program)).collect()
    };
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    ensure!(
        places.iter().any(is_program),
        "there is no program {program:?}; a command is a list of words, and no shell reads it"
    );
    Ok(())
}

impl Started {
    /// The guard keeps `lock` open until the server is gone.
    pub fn new(
        settings: &ServerSettings,
        usual_url: &BaseUrl,
        log: PathBuf,
        lock: &File,
    ) -> Result<Self> {
        let (mut settings, own) = (settings.clone(), std::env::current_exe()?);
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let local = settings.uses_port().then(|| format!("http://127.0.0.1:{port}"));
        settings.fill("port", &port.to_string());
        settings.fill("tokendyno", &own.to_string_lossy());
        let url = settings
            .url
            .map(|word| word.0)
            .or(local)
            .map_or_else(|| Ok(usual_url.clone()), |url| url.parse())?;
        ensure!(
            TcpStream::connect((url.host(), url.port())).is_err(),
            "something already listens at {url}; stop it, or use {{port}} in the command"
        );
        fs::create_dir_all(log.parent().unwrap_or(Path::new(".")))?;
        let file = File::options()
            .create(true)
            .append(true)
            .open(&log)
            .with_context(|| format!("cannot write {}", log.display()))?;
        let mut command = Command::new(own);
        command
            .args(["guard", "--"])
            .args(settings.command.iter().chain(&settings.args).map(|word| &word.0));
        command.envs(settings.env.iter().map(|(name, value)| (name, &value.0)));
        let mut guard = command
            .stdin(Stdio::piped())
            .stdout(lock.try_clone()?)
            .stderr(file)
            .process_group(0)
            .spawn()?;
        let (pipe, has_ended) = (guard.stdin.take(), Arc::new(AtomicBool::new(false)));
        let flag = Arc::clone(&has_ended);
        let watcher = thread::spawn(move || {
            let _ = guard.wait();
            flag.store(true, Relaxed);
        });
        Ok(Self { url, has_ended, log, running: Some((pipe, watcher)) })
    }

    /// Returns false if the time ran out. Preflight's generation is the final proof.
    pub fn wait_until_ready(
        &self,
        settings: &ServerSettings,
        plan: &Plan,
        secrets: &Secrets,
    ) -> Result<bool> {
        let deadline =
            Instant::now() + settings.ready_timeout.map_or(USUAL_READY_TIMEOUT, Seconds::get);
        let server = Server::of(&self.url, &plan.target, secrets);
        while !signals::have_come() && !server.is_ready() {
            ensure!(
                !self.has_ended.load(Relaxed),
                "the server ended before it was ready: {}",
                self.last_words()
            );
            if Instant::now() >= deadline {
                return Ok(false);
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(true)
    }

    pub fn last_words(&self) -> String {
        let mut tail = Vec::new();
        let _ = File::open(&self.log).and_then(|mut file| {
            let _ = file.seek(SeekFrom::End(-LOG_TAIL_BYTES));
            file.read_to_end(&mut tail)
        });
        let text = String::from_utf8_lossy(&tail);
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let (earlier, last) = lines.split_at(lines.len().saturating_sub(2));
        let error = earlier
            .iter()
            .rfind(|line| line.to_lowercase().contains("error"))
            .map(|line| format!("{line} … "));
        format!("{}{} (see {})", error.unwrap_or_default(), last.join(" "), self.log.display())
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if let Some((pipe, watcher)) = self.running.take() {
            drop(pipe);
            let _ = watcher.join();
        }
    }
}

/// Waits until the engines say that they have nothing left to do. One that does not tell is taken to be idle.
pub fn drain(plan: &Plan, secrets: &Secrets) -> Result<()> {
    let deadline = Instant::now() + DRAIN_TIMEOUT;
    for mut endpoint in Endpoint::all(plan, secrets, RESET_TIMEOUT) {
        while let Some(active @ 1.0..) = endpoint
            .fetch()
            .ok()
            .and_then(|page| tokendyno_scrape::active_requests(&page))
            .filter(|_| !signals::have_come())
        {
            let url = endpoint.url();
            ensure!(
                Instant::now() < deadline,
                "{url} still shows {active} requests after {DRAIN_TIMEOUT:?}; stop other clients, or add --no-server-metrics"
            );
            thread::sleep(POLL_INTERVAL);
        }
    }
    Ok(())
}

/// By vLLM's route or SGLang's. Both decline while anything still runs.
pub fn reset_cache(plan: &Plan, secrets: &Secrets) -> Result<()> {
    for url in plan.target.urls() {
        let (server, deadline) =
            (Server::of(url, &plan.target, secrets), Instant::now() + RESET_TIMEOUT);
        let lacks = |answer: &Answer| match answer {
            Answer::Refused(said) => said.starts_with("HTTP 404") || said.starts_with("HTTP 405"),
            _ => false,
        };
        loop {
            let first = server.post("/reset_prefix_cache?reset_external=true", &json!({}))?;
            let answer =
                if lacks(&first) { server.post("/flush_cache", &json!({}))? } else { first };
            ensure!(
                !lacks(&answer),
                "{url} has no route to reset its cache; start vLLM with VLLM_SERVER_DEV_MODE=1, or do without, since each point's text is salted"
            );
            let said = match answer {
                Answer::Json(reply) if reply["success"] == false => {
                    secrets.redact(&reply.to_string())
                }
                Answer::Refused(said) if !said.starts_with("HTTP 2") => said,
                _ => break,
            };
            if Instant::now() >= deadline {
                bail!("{url} did not reset its cache: it says {said}; stop other clients");
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
    Ok(())
}
