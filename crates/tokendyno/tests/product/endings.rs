//! Runs that end early, and results that are lost or damaged, never pass.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::evals::sums;
use crate::stand_in::{StandIn, reply};
use crate::support::{
    Printed, Run, Running, Sim, assert_mentions, finish, text, tokendyno, under_limit, wait_for,
    warning_kinds,
};
use crate::verdicts::SHORT;

fn signal(process: &Child, signal: Signal) {
    kill(Pid::from_raw(process.id() as i32), signal).unwrap();
}

#[test]
fn signals_that_come_together_are_one_interrupt_and_no_early_end_passes() {
    let sim = Sim::start("--ttft 5ms --itl 1ms");
    for (signals, code, reported_code) in [
        (&[Signal::SIGTERM, Signal::SIGINT, Signal::SIGTERM][..], Some(130), 130),
        (&[Signal::SIGKILL], None, 1),
    ] {
        let out = TempDir::new().unwrap();
        let mut command = sim.run_command(&format!("{SHORT} --duration 2m --out"));
        let mut run = Running(
            command.arg(out.path()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
        );
        wait_for(|| out.path().join("run.json").exists());
        signals.iter().for_each(|&each| signal(&run.0, each));
        assert_eq!(run.0.wait().unwrap().code(), code);
        assert_eq!(out.path().join("summary.json").exists(), code.is_some());
        let reported = finish(tokendyno("report").arg(out.path()));
        assert_eq!(reported.code, Some(reported_code));
        assert_mentions(&reported.stdout, &["Verdict     INCOMPLETE: "]);
        let compared = finish(tokendyno("compare").arg(out.path()).arg(out.path()));
        assert_eq!(compared.code, Some(2));
        assert_mentions(&compared.stdout, &["Inconclusive. A run did not finish"]);
    }
}

#[test]
fn the_first_interrupt_ends_a_sweeps_wait_for_its_server() {
    let loading = StandIn::start(|_| reply(503, &[], "loading"));
    let (asked, out) = (loading.counter(), TempDir::new().unwrap());
    let flags = format!(
        "sweep --url {} --tokenizer builtin --concurrency 1,2 --wait 1h --out",
        loading.url
    );
    let mut sweep = Running(
        tokendyno(&flags)
            .arg(out.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    wait_for(|| asked() > 0);
    signal(&sweep.0, Signal::SIGINT);
    let has_ended = (0..3000).any(|_| {
        sleep(Duration::from_millis(20));
        sweep.0.try_wait().unwrap().is_some()
    });
    assert!(has_ended && sweep.0.wait().unwrap().code() == Some(130));
}

#[test]
fn a_disk_that_fills_gives_exit_1_a_verdict_that_names_it_and_a_report() {
    let (sim, data) = (Sim::start("--mode flood --natural-tokens 3000"), sums());
    for (command, said) in [
        (
            format!("run {SHORT} --duration 1h --no-server-metrics"),
            "FAILED: the run stopped because the disk was full",
        ),
        (
            format!("sweep {SHORT} --duration 1h --no-server-metrics --concurrency 1,2"),
            "the disk is full",
        ),
        ("eval gsm8k --data . --concurrency 1".into(), "FAILED: cannot write"),
    ] {
        let limited = |words: &str| {
            let mut command = under_limit("-f 100", &tokendyno(words));
            command.current_dir(data.path());
            command
        };
        let run = Run::of(&mut limited(&format!("{command} --url {}", sim.url)));
        assert_eq!(run.printed.code, Some(1), "{:#?}", run.printed);
        assert_mentions(&run.printed.stdout, &[said]);
        // No file can be written now.
        let reported = finish(&mut under_limit("-f 0", tokendyno("report").arg(run.path())));
        assert_eq!(reported.code, Some(1), "{reported:#?}");
        assert_mentions(&reported.stdout, &["Results"]);
    }
}

#[test]
fn a_result_that_cannot_be_printed_is_an_error_unless_its_reader_has_gone() {
    let run = Sim::start("--mode flood").run("--requests 1");
    let report = |stdout: Stdio| {
        Printed::from(tokendyno("report --json").arg(run.path()).stdout(stdout).output().unwrap())
    };
    let lost = report(File::create("/dev/full").unwrap().into());
    assert_eq!(lost.code, Some(1));
    assert_mentions(&lost.stderr, &["cannot write the result to standard output"]);
    let closed = report(std::io::pipe().unwrap().1.into());
    assert_eq!((closed.code, &*closed.stderr), (Some(0), ""));
}

#[test]
fn lost_or_doubled_records_fail_the_report() {
    let run = Sim::start("--mode flood").run(&format!("{SHORT} --requests 10 --warmup-requests 2"));
    let (file, whole) = (run.path().join("records.jsonl"), text(&run.path().join("records.jsonl")));
    for (changed, said) in [
        (
            String::from_iter(whole.split_inclusive('\n').take(6)),
            "has 6 records, and the run wrote 12",
        ),
        (whole.repeat(2), "has 24 records, and the run wrote 12"),
    ] {
        fs::write(&file, changed).unwrap();
        let reported = finish(tokendyno("report --json").arg(run.path()));
        let summary: Value = serde_json::from_str(&reported.stdout).unwrap();
        assert!(reported.code == Some(1) && warning_kinds(&summary).contains(&"record_count"));
        assert_mentions(&summary["verdict"]["reasons"].to_string(), &[said]);
    }
}

#[test]
fn a_number_that_would_be_changed_in_silence_is_refused() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (command, said) in [
        (format!("eval gsm8k --url {closed} --temperature NaN"), "finite number"),
        (format!("eval gsm8k --url {closed} --temperature inf"), "finite number"),
        (format!("sweep --url {closed} --input-tokens 1,024"), "write 1024"),
        (format!("sweep --url {closed} --rate=2,000"), "write 2000"),
        ("calibrate --streams 1,024".into(), "write 1024"),
    ] {
        let printed = finish(&mut tokendyno(&command));
        assert_eq!(printed.code, Some(2));
        assert_mentions(&printed.stderr, &[said]);
    }
    let check = |list| {
        finish(&mut tokendyno(&format!("check --offline --tokenizer builtin {list}"))).stderr
    };
    assert_mentions(&check("--input-tokens 8,192"), &["for one number, write 8192"]);
    assert_eq!(check("--input-tokens 64,128 --rate 1,0.5"), "");
}
