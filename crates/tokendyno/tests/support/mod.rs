//! Runs the binary as a user would. The suites and the benchmark each use a part of this.
#![allow(dead_code)]

use std::fs;
use std::io::{BufRead, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// `words` are split at spaces. The environment is empty, so that no key or proxy of ours gets in.
pub fn tokendyno(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tokendyno"));
    command.env_clear().args(words.split_whitespace());
    command
}

/// A process that ends when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Sim {
    pub url: String,
    pub process: Running,
}

impl Sim {
    pub fn start(flags: &str) -> Self {
        Self::from(tokendyno("sim --port 0").args(flags.split_whitespace()))
    }

    pub fn from(command: &mut Command) -> Self {
        let mut process = Running(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(process.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let url = line.split_whitespace().last().expect("sim prints its address").into();
        Self { url, process }
    }

    pub fn run_command(&self, flags: &str) -> Command {
        tokendyno(&format!("run --url {} {flags}", self.url))
    }

    pub fn run(&self, flags: &str) -> Run {
        Run::of(&mut self.run_command(flags))
    }
}

#[derive(Debug)]
pub struct Printed {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Printed {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

pub fn finish(command: &mut Command) -> Printed {
    command.output().unwrap().into()
}

pub fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> Printed {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
    finish(command.stdin(file))
}

/// A measuring command that has ended, and its run directory.
pub struct Run {
    pub printed: Printed,
    folder: TempDir,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        Self { printed: finish(command.arg("--out").arg(folder.path().join("run"))), folder }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("run")
    }

    /// The summary of a run that passed.
    #[track_caller]
    pub fn summary(&self) -> Value {
        assert_eq!(self.printed.code, Some(0), "{:#?}", self.printed);
        json(&self.path().join("summary.json"))
    }

    pub fn records(&self) -> Vec<Value> {
        json_lines(&self.path().join("records.jsonl"))
    }

    /// What was said of a run that was refused before any load.
    #[track_caller]
    pub fn refusal(&self) -> &str {
        assert_eq!(
            (self.printed.code, self.path().exists()),
            (Some(2), false),
            "{:#?}",
            self.printed
        );
        &self.printed.stderr
    }
}

#[track_caller]
pub fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

pub fn json(path: &Path) -> Value {
    serde_json::from_str(&text(path)).unwrap()
}

pub fn json_lines(path: &Path) -> Vec<Value> {
    parse_lines(&text(path))
}

pub fn parse_lines(text: &str) -> Vec<Value> {
    text.split_terminator('\n').map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn warning_kinds(summary: &Value) -> Vec<&str> {
    let warnings = summary["warnings"].as_array().unwrap();
    warnings.iter().map(|warning| warning["kind"].as_str().unwrap()).collect()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
