//! Each lock of the built-in scenario, and scenarios of the user's own.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::profile::{DATASET, SCENARIO, Site, server};
use crate::support::{Printed, Run, assert_mentions, finish, text, tokendyno};

fn dry_run(flags: &str) -> Printed {
    finish(&mut Site::new().profile(&format!("--dry-run --verbose {SCENARIO} {flags}")))
}

#[track_caller]
fn stored(flags: &str) -> Value {
    let printed = dry_run(flags);
    assert_eq!(printed.code, Some(0), "{printed:#?}");
    serde_json::from_str(&printed.stderr).unwrap()
}

#[track_caller]
fn refusal(flags: &str) -> String {
    let printed = dry_run(flags);
    assert_eq!(printed.code, Some(1), "{printed:#?}");
    printed.stderr
}

#[test]
fn what_is_unset_is_filled_in() {
    let plan = &stored(DATASET)["plan"];
    for (pointer, value) in [
        ("/pacing/kind", json!("closed_loop")),
        ("/target/stream", json!(true)),
        ("/target/ignore_eos", json!(true)),
        ("/stop/duration", json!(1800.0)),
        ("/workload/replay/ignore_delays", json!(false)),
        ("/workload/replay/cache_bust", json!("first_turn_prefix")),
        ("/workload/replay/start_range", json!({ "min": 0.0, "max": 1.0 })),
        ("/workload/replay/delay_cap", Value::Null),
        ("/workload/replay/trace_idle_cap", Value::Null),
        ("/workload/replay/system_idle_cap", json!(10.0)),
    ] {
        assert_eq!(plan.pointer(pointer), Some(&value), "{pointer}");
    }
    assert_ne!(plan["seed"], stored(DATASET)["plan"]["seed"]);
}

const VIOLATIONS: [(&str, &str); 13] = [
    ("--request-rate 2", "--request-rate is 2, and must be left out"),
    ("--user-centric-rate 2", "--user-centric-rate is 2, and must be left out"),
    ("--fixed-schedule", "--fixed-schedule is true, and must be left out"),
    ("--streaming=false", "--streaming is false, and must be true"),
    ("--extra-inputs ignore_eos:false", "ignore_eos in --extra-inputs is false, and must be true"),
    ("--extra-inputs ignore_eos:0", "ignore_eos in --extra-inputs is false"),
    ("--extra-inputs ignore_eos:no", "ignore_eos in --extra-inputs is false"),
    ("--ignore-trace-delays", "--ignore-trace-delays is true, and must be left out"),
    ("--synthesis-max-isl 9", "--synthesis-max-isl is 9, and must be left out"),
    ("--cache-bust none", "--cache-bust is none, and must be first_turn_prefix"),
    ("--benchmark-duration 899", "--benchmark-duration is 899, and must be at least 900"),
    (
        "--inter-turn-delay-cap-seconds 5",
        "--inter-turn-delay-cap-seconds is 5, and must be left out",
    ),
    ("--system-idle-gap-cap-seconds 11", "--system-idle-gap-cap-seconds is 11, and must be 10"),
];

#[test]
fn each_conflict_is_a_violation_and_all_come_together() {
    for (flags, said) in VIOLATIONS {
        assert_mentions(
            &refusal(&format!("{DATASET} {flags}")),
            &["has 1 violation:", said, "--unsafe-override"],
        );
    }
    let all = refusal(&format!("{DATASET} {}", VIOLATIONS.map(|(flags, _)| flags).join(" ")));
    assert_mentions(&all, &VIOLATIONS.map(|(_, said)| said));
}

#[test]
fn what_is_not_locked_or_is_given_as_required_stays_valid_even_with_the_override() {
    let flags = "--unsafe-override --streaming --extra-inputs ignore_eos:true --cache-bust first_turn_prefix --benchmark-duration 900 \
                 --system-idle-gap-cap-seconds 10 --trace-idle-gap-cap-seconds 300 --trajectory-start-min-ratio 0.3 --random-seed 7 \
                 --concurrency 9 --max-context-length 999 --use-think-time-only --synthesis-max-osl 2 --warmup-grace-period 5";
    let stored = stored(&format!("{DATASET} {flags}"));
    assert_eq!(
        (&stored["scenario"]["violations"], &stored["plan"]["warmup"]["grace"]),
        (&json!([]), &json!(5.0))
    );
}

#[test]
fn the_dataset_must_be_pinned_and_even_the_override_needs_one() {
    assert_mentions(&refusal("--unsafe-override"), &["needs the dataset (--public-dataset)"]);
    for unpinned in [
        "--input-file traces.jsonl",
        "--public-dataset semianalysis_cc_traces_weka",
        "--hf-weka-dataset some/other",
    ] {
        assert_mentions(
            &refusal(unpinned),
            &["has 1 violation:", "semianalysis_cc_traces_weka_062126"],
        );
    }
    for pinned in [
        "--hf-weka-dataset semianalysisai/cc-traces-weka-062126",
        "--public-dataset semianalysis_cc_traces_weka_with_subagents",
    ] {
        assert_eq!(stored(pinned)["scenario"]["violations"], json!([]));
    }
}

#[test]
fn plain_errors_are_not_overridden() {
    for (flags, said) in [
        (
            "--trajectory-start-min-ratio 0.8 --trajectory-start-max-ratio 0.2",
            "min no greater than the max",
        ),
        ("--concurrency 1,2,4", "sweep"),
        ("--warmup-requests-per-lane 1 --agentic-cache-warmup-duration 5", "leave out one"),
        ("--scenario other", "inferencex-agentx-mvp"),
    ] {
        assert_mentions(&refusal(&format!("{DATASET} --unsafe-override {flags}")), &[said]);
    }
}

#[test]
fn a_smoke_run_says_at_its_start_and_end_what_would_stop_the_real_one() {
    let (site, server) = (Site::new(), server(|_| None));
    let flags = format!(
        "{SCENARIO} {DATASET} --url {} --unsafe-override --duration 5 --requests 2 --cache-bust system_prefix",
        server.url
    );
    let run = Run::of(
        &mut site.command(&format!("run --no-preflight --model m --tokenizer builtin {flags}")),
    );
    assert_eq!(run.summary()["validity"]["reasons"], json!(["unsafe_override"]));
    for output in [&run.printed.stderr, &run.printed.stdout] {
        assert_mentions(
            output,
            &[
                "Overridden: --duration is 5",
                "WOULD STOP A FULL-LENGTH RUN: --cache-bust is system_prefix",
            ],
        );
    }
}

#[test]
fn a_described_scenario_can_be_edited_and_used() {
    let (site, described) = (
        Site::new(),
        finish(&mut tokendyno("scenario describe inferencex-agentx-mvp --json")).stdout,
    );
    let with =
        |content: &str| {
            fs::write(site.path("own.json"), content).unwrap();
            finish(&mut site.profile(&format!(
                "--dry-run --scenario own.json {DATASET} --benchmark-duration 60"
            )))
            .stderr
        };
    let renamed = described.replace("inferencex-agentx-mvp", "own");
    assert_mentions(&with(&described), &["is a built-in scenario"]);
    assert_mentions(
        &with(&renamed.replace("cache-bust", "cache-burst")),
        &["own.json", "cache-burst"],
    );
    assert_eq!(
        with(&format!("\u{feff}{}", renamed.replace("900.0", "60").replace('\n', "\r\n"))),
        ""
    );
}

#[test]
fn a_lock_holds_for_a_setting_that_is_left_out() {
    let site = Site::new();
    let locks = "[{setting: concurrency, at_least: 8}, {setting: streaming, one_of: [true]}, {setting: benchmark-duration, at_least: 300}]";
    fs::write(site.path("own.yaml"), format!("format_version: 1\nname: own\nlocks: {locks}"))
        .unwrap();
    assert_mentions(
        &finish(&mut site.profile("--dry-run --scenario own.yaml")).stderr,
        &["3 violations", "--concurrency is 1 by default"],
    );
}

#[test]
fn the_manual_shows_the_scenario_as_it_is() {
    let manual = text(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/scenarios.md"));
    assert_mentions(
        &manual,
        &[&finish(&mut tokendyno("scenario describe inferencex-agentx-mvp")).stdout],
    );
}
