//! The extra suite that needs Slurm and Open MPI. See docs/contributing.md.

#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use support::{
    Sim, assert_mentions, assert_ranks_add_up, finish, json, json_lines, text, tokendyno, wait_for,
};
use tempfile::TempDir;

const LOAD: &str = "--concurrency 4 --output-tokens 8";
const LAUNCHERS: [&str; 2] = ["srun -n 2", "mpirun --allow-run-as-root --oversubscribe -n 2"];

/// Each rank leaves its process id in `folder`.
fn launch(launcher: &str, sim: &Sim, folder: &Path, flags: &str) -> Command {
    assert!(std::env::var_os("SLURM_CONF").is_some(), "run this suite through .ci/with-slurm");
    let (program, words) = launcher.split_once(' ').unwrap();
    let mut command = Command::new(program);
    command.args(words.split(' ')).args([
        "sh",
        "-c",
        "echo $$ > pid$SLURM_PROCID$OMPI_COMM_WORLD_RANK; exec \"$0\" \"$@\"",
        env!("CARGO_BIN_EXE_tokendyno"),
    ]);
    command
        .args(format!("run --distributed --out out --url {} {flags}", sim.url).split(' '))
        .current_dir(folder);
    command
}

#[test]
fn two_ranks_send_what_one_process_would() {
    for launcher in LAUNCHERS {
        let (sim, folder) = (Sim::start("--ttft 5ms --itl 1ms"), TempDir::new().unwrap());
        let printed = finish(&mut launch(
            launcher,
            &sim,
            folder.path(),
            &format!("{LOAD} --requests 41 --save-requests"),
        ));
        assert_eq!(printed.code, Some(0), "{printed:#?}");
        assert_ranks_add_up(&folder.path().join("out"), 2);
    }
}

#[test]
fn a_killed_rank_gives_a_partial_report() {
    for launcher in LAUNCHERS {
        let (sim, folder) = (Sim::start("--ttft 5ms --itl 1ms"), TempDir::new().unwrap());
        let mut job =
            launch(launcher, &sim, folder.path(), &format!("{LOAD} --duration 5 --rank-timeout 5"))
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
        wait_for(|| {
            fs::metadata(folder.path().join("out/ranks/1/records.jsonl"))
                .is_ok_and(|metadata| metadata.len() > 10_000)
        });
        kill(
            Pid::from_raw(text(&folder.path().join("pid1")).trim().parse().unwrap()),
            Signal::SIGKILL,
        )
        .unwrap();
        assert!(!job.wait().unwrap().success());
        assert_mentions(
            &finish(tokendyno("report").arg(folder.path().join("out"))).stdout,
            &["the report is partial", "rank 1 died"],
        );
    }
}

const MIX: &str = "
duration: 3s
check_replies: true
classes:
  chat: { input_tokens: 200, output_tokens: 30, rate: 30, slo: 'ttft:p50:2s' }
  photos: { input_tokens: 200, output_tokens: 30, concurrency: 2, images: { count: 1, sizes: [64x64] } }
";

/// Runs a plan under `srun`, and returns its exit code and summary.
fn run_mix(server: &str, plan: &str, folder: &Path) -> (Option<i32>, serde_json::Value) {
    fs::write(folder.join("mix.yaml"), plan).unwrap();
    let sim = Sim::start(&format!("--ttft 20ms --itl 1ms {server}"));
    let printed = finish(&mut launch(LAUNCHERS[0], &sim, folder, "mix.yaml --save-requests"));
    assert!(folder.join("out/summary.json").exists(), "{printed:#?}");
    (printed.code, json(&folder.join("out/summary.json")))
}

#[test]
fn classes_with_images_checks_and_an_slo_are_split_over_ranks() {
    let folder = TempDir::new().unwrap();
    let (code, summary) = run_mix("", MIX, folder.path());
    assert_eq!(code, Some(0), "{:#}", summary["verdict"]);
    let of_ranks = |file: &str| {
        [0, 1].map(|rank| json_lines(&folder.path().join(format!("out/ranks/{rank}/{file}"))))
    };
    let records = of_ranks("records.jsonl");
    for class in ["chat", "photos"] {
        let counts = records.each_ref().map(|of_rank| {
            of_rank.iter().filter(|record| record["request"]["class"] == class).count()
        });
        assert!(!counts.contains(&0), "{class}: {counts:?}");
        assert_eq!(summary["classes"][class]["requests"]["succeeded"], counts[0] + counts[1]);
    }
    let records = records.concat();
    let sessions = records.iter().map(|record| record["request"]["play"].as_u64());
    assert_eq!(BTreeSet::from_iter(sessions).len(), records.len());
    let bodies = of_ranks("requests.jsonl").concat();
    let images = Vec::from_iter(bodies.iter().filter_map(|saved| {
        saved["body"]["messages"][0]["content"][1]["image_url"]["url"].as_str()
    }));
    assert!(images.len() > 2 && BTreeSet::from_iter(&images).len() == images.len());
    let checks = &summary["reply_checks"];
    assert!(checks["checked"].as_u64() > Some(records.len() as u64), "{checks:#}");
    assert_eq!((&checks["codes_apply"], &checks["skipped"]), (&true.into(), &0.into()));
}

#[test]
fn a_missed_slo_or_a_foreign_reply_fails_a_distributed_run() {
    let strict = MIX.replace("p50:2s", "p50:1ms");
    for (server, plan, reason) in [
        ("", &*strict, "in the class chat"),
        ("--fault foreign-text --fault-after 40 --fault-every 10", MIX, "another session"),
    ] {
        let (code, summary) = run_mix(server, plan, TempDir::new().unwrap().path());
        assert_eq!(code, Some(1));
        assert_mentions(&summary["verdict"]["reasons"].to_string(), &[reason]);
    }
}
