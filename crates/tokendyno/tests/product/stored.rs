//! The run directory: `report`, repeats, runs that were stopped, and every format version.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    self, Printed, Run, Running, Sim, assert_mentions, copy_of, finish, text, tokendyno,
    warning_kinds,
};

/// A run directory as that version of the format was released. These files never change.
pub fn fixture(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/run-v{version}"))
}

fn edit(path: &Path, change: impl FnOnce(String) -> String) {
    fs::write(path, change(text(path))).unwrap();
}

fn report(run: &Path) -> Printed {
    finish(tokendyno("report --json").arg(run))
}

fn reported(run: &Path) -> Value {
    serde_json::from_str(&report(run).stdout).unwrap()
}

/// Later releases may add fields, but every old one keeps its value.
pub fn assert_keeps(new: &Value, old: &Value, path: &str) {
    match old {
        Value::Object(fields) => {
            fields
                .iter()
                .for_each(|(key, old)| assert_keeps(&new[key], old, &format!("{path}.{key}")));
        }
        Value::Array(items) if new.as_array().is_some_and(|now| now.len() == items.len()) => {
            for (index, old) in items.iter().enumerate() {
                assert_keeps(&new[index], old, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn every_released_format_gives_the_figures_that_it_gave() {
    for version in 1..=tokendyno_record::FORMAT_VERSION {
        let old = support::json(&fixture(version).join("summary.json"));
        let new = reported(copy_of(&fixture(version)).path());
        for part in
            ["requests", "failures", "throughput", "latency_ms", "tokens", "cache", "client"]
        {
            assert_keeps(&new[part], &old[part], part);
        }
    }
}

#[test]
fn a_released_sweep_opens_resumes_and_compares() {
    let old = fixture(1).with_file_name("sweep-v1");
    let copy = copy_of(&old);
    assert_eq!(finish(tokendyno("compare").arg(&old).arg(copy.path())).code, Some(0));
    assert_keeps(&reported(copy.path()), &support::json(&old.join("sweep_summary.json")), "");
    let resumed =
        finish(tokendyno("sweep").arg(old.with_extension("yaml")).arg("--out").arg(copy.path()));
    assert_eq!((resumed.code, &*resumed.stderr), (Some(0), ""));
    assert_keeps(
        &reported(copy.path())["points"][1],
        &support::json(&old.join("sweep_summary.json"))["points"][1],
        "",
    );
}

#[test]
fn report_prints_what_the_run_did() {
    let run = Sim::start("--mode flood").run("--requests 5");
    assert_eq!(finish(tokendyno("report").arg(run.path())).stdout, run.printed.stdout);
}

#[test]
fn records_saved_by_an_editor_give_the_same_figures() {
    let copy = copy_of(&fixture(1));
    let clean = reported(copy.path());
    for name in ["records.jsonl", "plan.json", "run.json"] {
        edit(&copy.path().join(name), |text| format!("\u{feff}{}", text.replace('\n', "\r\n\r\n")));
    }
    assert_eq!(reported(copy.path()), clean);
}

#[test]
fn a_torn_last_line_is_skipped_and_other_damage_is_named() {
    let copy = copy_of(&fixture(1));
    let records = copy.path().join("records.jsonl");
    edit(&records, |text| text + "{\"request\":{\"id");
    assert!(warning_kinds(&reported(copy.path())).contains(&"torn_record"));
    edit(&records, |text| text.replacen('\n', "\nnot a record\n", 1));
    assert_mentions(&report(copy.path()).stderr, &["records.jsonl, line 2"]);
    edit(&copy.path().join("plan.json"), |text| {
        text.replace("\"format_version\": 1", "\"format_version\": 99")
    });
    assert_mentions(&report(copy.path()).stderr, &["version 99", "upgrade"]);
}

#[test]
fn a_stored_plan_repeats_its_prompts_and_a_new_run_does_not() {
    let sim = Sim::start("--mode flood");
    let flags = "--requests 3 --input-tokens 161 --api completions";
    let first = sim.run(flags);
    let repeat = Run::of(tokendyno("run").arg(first.path().join("plan.json")));
    let warned = |run: &Run| warning_kinds(&run.summary()).contains(&"unexpected_hits");
    assert!(warned(&repeat) && !warned(&first));
    let cached =
        [first, repeat, sim.run(flags)].map(|run| run.summary()["cache"]["cached_tokens"].take());
    assert_eq!(cached, [0, 480, 0]);
}

#[test]
fn idle_time_before_the_deadline_counts_and_a_repeat_notices_a_changed_trace() {
    let (sim, folder) = (Sim::start("--mode flood"), TempDir::new().unwrap());
    let turn = |t| json!({ "type": "n", "t": t, "model": "m", "in": 330, "out": 1 });
    let trace = json!({ "id": "t", "block_size": 64, "hash_id_scope": "local", "requests": [turn(0), turn(60)] });
    let path = folder.path().join("t.json");
    fs::write(&path, trace.to_string()).unwrap();
    let first = Run::of(sim.run_command("--duration 3s --trace").arg(&path));
    assert!(first.summary()["throughput"]["window_s"].as_f64() > Some(2.0));
    assert_mentions(&first.printed.stdout, &["system idle cap 10 s", "Tokenizer   builtin"]);

    let repeat = || Run::of(tokendyno("run").arg(first.path())).printed.stdout;
    assert!(!repeat().contains("has changed"));
    edit(&path, |text| text.replace("330", "380"));
    assert_mentions(&repeat(), &["The dataset has changed"]);
}

/// Signals a long run once it has a record, and returns its exit code.
fn stop(signal: Signal, out: &Path) -> Option<i32> {
    let sim = Sim::start("--ttft 10ms --itl 1ms");
    let mut command = sim.run_command("--duration 120 --concurrency 4 --output-tokens 10 --out");
    let mut run =
        Running(command.arg(out).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    while !fs::read(out.join("records.jsonl")).is_ok_and(|records| records.contains(&b'\n')) {
        assert!(run.0.try_wait().unwrap().is_none());
        sleep(Duration::from_millis(20));
    }
    kill(Pid::from_raw(run.0.id() as i32), signal).unwrap();
    run.0.wait().unwrap().code()
}

#[test]
fn an_interrupted_run_has_a_summary() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let out = TempDir::new().unwrap();
        assert_eq!(stop(signal, out.path()), Some(130));
        let summary = support::json(&out.path().join("summary.json"));
        assert_eq!(
            (&summary["ending"], &summary["requests"]["failed"]),
            (&json!("interrupted"), &json!(0))
        );
    }
}

#[test]
fn a_killed_run_can_be_reported() {
    let out = TempDir::new().unwrap();
    assert_eq!(stop(Signal::SIGKILL, out.path()), None);
    let summary = reported(out.path());
    assert!(summary["requests"]["succeeded"].as_u64() > Some(0));
    assert!(warning_kinds(&summary).contains(&"incomplete"));
}
