//! `run --distributed`, with the variables of an Indexed Job. The suite `cluster` has real launchers.

use std::io::read_to_string;
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::calibration::starve;
use crate::support::{
    Printed, Run, Running, Sim, assert_mentions, assert_ranks_add_up, finish, json, json_lines,
    text, tokendyno, wait_for,
};

fn start(sim: &Sim, out: &Path, rank: u32, flags: &str) -> Running {
    let mut command = sim.run_command(&format!("--distributed {flags} --out"));
    command.arg(out).env("JOB_COMPLETION_INDEX", rank.to_string());
    Running(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
}

fn end(mut rank: Running) -> Printed {
    let stdout = read_to_string(rank.0.stdout.take().unwrap()).unwrap();
    let stderr = read_to_string(rank.0.stderr.take().unwrap()).unwrap();
    Printed { code: rank.0.wait().unwrap().code(), stdout, stderr }
}

fn signal(rank: &Running, signal: Signal) {
    kill(Pid::from_raw(rank.0.id() as i32), signal).unwrap();
}

fn wait_for_records(out: &Path, rank: usize) {
    let records = out.join(format!("ranks/{rank}/records.jsonl"));
    wait_for(|| records.metadata().is_ok_and(|metadata| metadata.len() > 5000));
}

#[test]
fn ranks_send_what_one_process_would_whatever_the_folder_held() {
    let (sim, out) = (Sim::start("--ttft 5ms --itl 1ms"), TempDir::new().unwrap());
    for load in [
        "--requests 20 --concurrency 4 --warmup-requests 2 --output-tokens 4",
        "--requests 20 --rate 100 --range-ratio 0.5 --output-tokens 4",
        "--generate-traces 4 --trace-scale 0.002 --ignore-delays --concurrency 3 --seed 1",
    ] {
        let ranks = [2, 1, 0].map(|rank| {
            start(&sim, out.path(), rank, &format!("--ranks 3 --overwrite --save-requests {load}"))
        });
        let printed = ranks.map(end);
        assert!(printed.iter().all(|rank| rank.code == Some(0)), "{printed:#?}");
        assert_mentions(&printed[2].stdout, &["3, whose timelines are aligned to within", " ms\n"]);
        assert_ranks_add_up(out.path(), 3);
    }
    std::fs::remove_dir_all(out.path().join("ranks/1")).unwrap();
    let pooled = text(&out.path().join("records.jsonl"));
    assert_eq!(finish(tokendyno("report").arg(out.path())).code, Some(0));
    assert_eq!(text(&out.path().join("records.jsonl")), pooled);
    let alone = end(start(
        &sim,
        out.path(),
        0,
        "--ranks 2 --overwrite --rank-timeout 1 --requests 6 --concurrency 2 --output-tokens 4",
    ));
    assert_mentions(&alone.stdout, &["of 2 ranks, rank 1 never arrived", "3 succeeded"]);
}

#[test]
fn a_killed_rank_leaves_a_partial_report_and_so_does_the_first() {
    for (killed, how, outcome) in [
        (1, Signal::SIGKILL, "died"),
        (0, Signal::SIGKILL, "died"),
        (1, Signal::SIGTERM, "was stopped early"),
        (0, Signal::SIGTERM, "was stopped early"),
    ] {
        let (sim, out) = (Sim::start("--ttft 5ms --itl 1ms"), TempDir::new().unwrap());
        let ranks = [0, 1].map(|rank| {
            start(
                &sim,
                out.path(),
                rank,
                "--ranks 2 --rank-timeout 5 --duration 4 --concurrency 2 --output-tokens 4",
            )
        });
        wait_for_records(out.path(), killed);
        signal(&ranks[killed], how);
        let [first, _] = ranks.map(end);
        let printed = if killed == 0 { finish(tokendyno("report").arg(out.path())) } else { first };
        assert_eq!(printed.code, Some(1), "{printed:#?}");
        assert_mentions(
            &printed.stdout,
            &[&format!("the report is partial: of 2 ranks, rank {killed} {outcome}")],
        );
        assert!(
            json(&out.path().join("summary.json"))["requests"]["succeeded"].as_u64() > Some(10)
        );
    }
}

#[test]
fn what_one_rank_refuses_stops_all_before_any_load() {
    let sim = Sim::start("--mode flood");
    for (second, said) in [
        ("--tokenizer ./none", "rank 1: ./none is not a folder"),
        ("--input-tokens 9", "rank 1 has another plan"),
    ] {
        let out = TempDir::new().unwrap();
        let printed = [(0, ""), (1, second)]
            .map(|(rank, flags)| {
                start(&sim, out.path(), rank, &format!("--ranks 2 --concurrency 2 {flags}"))
            })
            .map(end);
        assert_eq!(
            (printed[0].code, printed[1].code, out.path().join("ranks").exists()),
            (Some(2), Some(2), false),
            "{printed:#?}"
        );
        assert_mentions(&printed[0].stderr, &[said]);
    }
}

#[test]
fn a_rank_that_cannot_write_its_records_stops_all_before_any_load() {
    let sim = Sim::start("--mode flood");
    for blocked in [0, 1] {
        let out = TempDir::new().unwrap();
        std::fs::create_dir_all(out.path().join(format!("ranks/{blocked}/records.jsonl/x")))
            .unwrap();
        let flags = "--ranks 3 --concurrency 3 --requests 9 --overwrite";
        let printed = [0, 1, 2].map(|rank| start(&sim, out.path(), rank, flags)).map(end);
        for rank in &printed {
            assert_eq!(rank.code, Some(2), "{printed:#?}");
            assert_mentions(&rank.stderr, &[&format!("ranks/{blocked}")]);
        }
        // A rank that hears of it early enough never creates its file.
        let records = std::fs::read_to_string(out.path().join("ranks/2/records.jsonl"));
        assert!(!records.is_ok_and(|records| records.contains("sent_ns")));
    }
}

#[test]
fn a_rank_that_missed_the_start_does_not_measure_later() {
    let (sim, out) = (Sim::start("--ttft 5ms --itl 1ms"), TempDir::new().unwrap());
    let flags = "--ranks 2 --rank-timeout 5 --warmup-duration 4 --duration 2 --concurrency 2 --output-tokens 4";
    let [first, late] = [0, 1].map(|rank| start(&sim, out.path(), rank, flags));
    wait_for_records(out.path(), 1);
    signal(&late, Signal::SIGSTOP);
    let early = finish(tokendyno("report").arg(out.path()));
    let first = end(first);
    signal(&late, Signal::SIGCONT);
    end(late);
    assert_mentions(&early.stderr, &["cannot pool the ranks' records yet"]);
    assert_mentions(&first.stdout, &["rank 1 was still running"]);
    let succeeded = || json(&out.path().join("summary.json"))["requests"]["succeeded"].clone();
    let (before, again) = (succeeded(), finish(tokendyno("report").arg(out.path())));
    assert_mentions(&again.stdout, &["the report is partial", "rank 1 was stopped early"]);
    assert_eq!((again.code, succeeded()), (Some(1), before));
}

#[test]
fn a_starved_rank_is_named() {
    let (sim, out) = (Sim::start("--ttft 20ms --itl 10ms"), TempDir::new().unwrap());
    let flags = "--ranks 2 --requests 16 --concurrency 8 --output-tokens 100";
    let [first, mut starved] = [0, 1].map(|rank| start(&sim, out.path(), rank, flags));
    starve(&mut starved.0);
    assert_mentions(&end(first).stdout, &["Rank 1: The client, not the server"]);
}

#[test]
fn the_mpirun_of_mpich_gives_a_rank() {
    let sim = Sim::start("--mode flood");
    let run = Run::of(
        sim.run_command("--distributed --requests 2").envs([("PMI_RANK", "0"), ("PMI_SIZE", "1")]),
    );
    assert_eq!(run.summary()["requests"]["succeeded"], 2);
}

#[test]
fn what_cannot_be_split_is_refused_with_its_reason() {
    let (sim, folder) = (Sim::start("--mode flood"), TempDir::new().unwrap());
    let mix = folder.path().join("mix.yaml");
    std::fs::write(&mix, "classes: { a: { concurrency: 2 }, b: { concurrency: 1 } }").unwrap();
    for (flags, reason) in [
        ("--concurrency 2 --precision 3%", "each rank sees only its own requests"),
        ("--concurrency 2 --max-prefills 1", "counts the requests of the whole run"),
        ("--concurrency 2 --warmup-concurrency 2 --warmup-requests 2", "would send the whole"),
        (mix.to_str().unwrap(), "class b: each of the 2 ranks needs a concurrency slot"),
    ] {
        let out = TempDir::new().unwrap();
        let ranks = [0, 1].map(|rank| start(&sim, out.path(), rank, &format!("--ranks 2 {flags}")));
        for printed in ranks.map(end) {
            assert_eq!(printed.code, Some(2), "{printed:#?}");
            assert_mentions(&printed.stderr, &[reason]);
        }
    }
}

#[test]
fn the_first_rank_asks_the_idle_server_about_every_ranks_misses() {
    let sim = Sim::start(
        "--mode flood --cache-tokens 4000 --offload-tokens 1000000 --fault corrupt-block --fault-every 20",
    );
    let out = TempDir::new().unwrap();
    let flags =
        "--ranks 2 --check-replies --requests 300 --rate 200 --input-tokens 400 --output-tokens 24";
    let [first, _] = [0, 1].map(|rank| start(&sim, out.path(), rank, flags)).map(end);
    assert_eq!(first.code, Some(1), "{first:#?}");
    let count = |rank: u32, is_counted: &dyn Fn(&serde_json::Value) -> bool| {
        let lines = json_lines(&out.path().join(format!("ranks/{rank}/reply_checks.jsonl")));
        lines.iter().filter(|line| is_counted(line)).count()
    };
    let of_purpose =
        |purpose: &str| [0, 1].map(|rank| count(rank, &|line| line["purpose"] == purpose));
    let misses = [0, 1].map(|rank| {
        count(rank, &|line| line["purpose"] == "probe" && line["faults"][0]["kind"] == "missed")
    });
    assert_eq!(of_purpose("idle_probe"), [12, 0]);
    assert_eq!(of_purpose("repeated_probe"), [misses[0] + misses[1], 0], "{misses:?}");
}
