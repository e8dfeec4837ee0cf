//! `run --distributed`, with the variables of an Indexed Job. The suite `cluster` has real launchers.

use std::path::Path;
use std::process::{Child, Stdio};

use tempfile::TempDir;

use crate::support::{
    Printed, Sim, assert_mentions, assert_ranks_add_up, finish, json, tokendyno, wait_for,
};

fn start(sim: &Sim, out: &Path, rank: u32, flags: &str) -> Child {
    let mut command = sim.run_command(&format!("--distributed {flags} --out"));
    command
        .arg(out)
        .env("JOB_COMPLETION_INDEX", rank.to_string())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn end(rank: Child) -> Printed {
    rank.wait_with_output().unwrap().into()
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
        assert!(printed.iter().all(|own| own.code == Some(0)), "{printed:#?}");
        assert_mentions(&printed[2].stdout, &["3, whose timelines are aligned to within", " ms\n"]);
        assert_ranks_add_up(out.path(), 3);
    }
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
    for killed in [1, 0] {
        let (sim, out) = (Sim::start("--ttft 5ms --itl 1ms"), TempDir::new().unwrap());
        let mut ranks = [0, 1].map(|rank| {
            start(
                &sim,
                out.path(),
                rank,
                "--ranks 2 --rank-timeout 5 --duration 4 --concurrency 2 --output-tokens 4",
            )
        });
        wait_for(|| {
            out.path()
                .join(format!("ranks/{killed}/records.jsonl"))
                .metadata()
                .is_ok_and(|own| own.len() > 5000)
        });
        ranks[killed].kill().unwrap();
        let [first, _] = ranks.map(end);
        let printed = if killed == 0 { finish(tokendyno("report").arg(out.path())) } else { first };
        assert_eq!(printed.code, Some(1), "{printed:#?}");
        assert_mentions(
            &printed.stdout,
            &[&format!("the report is partial: of 2 ranks, rank {killed} died")],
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
            .map(|(rank, own)| {
                start(&sim, out.path(), rank, &format!("--ranks 2 --concurrency 2 {own}"))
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
