//! `profile`: its files, and how each kind of run ends.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::stand_in::{self, Asked, StandIn};
use crate::support::{Printed, Sim, assert_mentions, finish, json, json_lines, text, tokendyno};

pub const DATASET: &str = "--public-dataset semianalysis_cc_traces_weka_062126";
pub const SCENARIO: &str = "--scenario inferencex-agentx-mvp";
const SUMMARY: &str = "profile_export_aiperf.json";
/// The built-in scenario calls any run invalid that ends within seconds.
const QUICK: &str = "
format_version: 1
name: quick
max_overflow_rate: 0.01
locks:
  - { setting: streaming, fill: true }
  - { setting: ignore-eos, fill: true }
  - { setting: benchmark-duration, fill: 1800 }
  - { setting: cache-bust, fill: first_turn_prefix }
";
const FROM_THE_START: &str = "--trajectory-start-max-ratio 0";

/// A folder to run in, with a hub's cache that holds two traces of three turns.
pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let turn = |turn: u32| {
            let ids: Vec<_> = (0..2 * (turn + 1)).collect();
            json!({ "type": "n", "t": f64::from(turn) / 100.0, "model": "m", "in": 64 * ids.len(), "out": 4, "hash_ids": ids, "api_time": 0.005 })
        };
        let trace = |id| json!({ "id": id, "models": ["m"], "block_size": 64, "hash_id_scope": "local", "requests": ([0, 1, 2].map(turn)) });
        let (repository, commit) = (
            folder.path().join("hub/datasets--semianalysisai--cc-traces-weka-062126"),
            "a".repeat(40),
        );
        let traces = format!("{}\n{}\n", trace("a"), trace("b"));
        for (name, content) in
            [("refs/main".into(), &commit), (format!("snapshots/{commit}/traces.jsonl"), &traces)]
        {
            fs::create_dir_all(repository.join(&name).parent().unwrap()).unwrap();
            fs::write(repository.join(name), content).unwrap();
        }
        fs::write(folder.path().join("traces.jsonl"), traces).unwrap();
        fs::write(folder.path().join("quick.yaml"), QUICK).unwrap();
        Self(folder)
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = tokendyno(words);
        let variables = [
            ("HF_HUB_CACHE", "hub"),
            ("HF_HUB_OFFLINE", "1"),
            ("AIPERF_SERVER_METRICS_COLLECTION_FLUSH_PERIOD", "0"),
        ];
        command.current_dir(self.0.path()).envs(variables);
        command
    }

    pub fn profile(&self, flags: &str) -> Command {
        self.command(&format!("profile --no-preflight --model sim --tokenizer builtin {flags}"))
    }

    fn agentic(&self, url: &str, flags: &str) -> Command {
        self.profile(&format!(
            "--scenario quick.yaml {DATASET} --url {url} --use-server-token-count {flags}"
        ))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn artifact(&self, name: &str) -> PathBuf {
        self.path("artifacts").join(name)
    }

    #[track_caller]
    fn summary(&self, command: &mut Command, code: i32) -> Value {
        let printed = finish(command);
        assert_eq!(printed.code, Some(code), "{printed:#?}");
        json(&self.artifact(SUMMARY))
    }

    fn records(&self) -> Vec<Value> {
        json_lines(&self.artifact("profile_export.jsonl"))
    }

    #[track_caller]
    fn fails_without_summary(&self, command: &mut Command) -> Printed {
        let printed = finish(command);
        assert_eq!(
            (printed.code, self.artifact(SUMMARY).exists()),
            (Some(1), false),
            "{printed:#?}"
        );
        printed
    }
}

/// `fault` gets each generation's number, and may answer in its place.
pub fn server(
    fault: impl Fn(u32) -> Option<(u16, &'static str)> + Send + Sync + 'static,
) -> StandIn {
    let served = AtomicU32::new(0);
    StandIn::start(move |asked: &Asked| {
        if asked.head.starts_with("GET") {
            return stand_in::reply(404, &[], "");
        }
        let chunk = json!({ "choices": [{ "delta": { "content": "a" }, "finish_reason": "length" }], "usage": { "prompt_tokens": 9, "completion_tokens": 4 } });
        match fault(served.fetch_add(1, Relaxed)) {
            Some((status, message)) => stand_in::reply(
                status,
                &[],
                &json!({ "error": { "message": message } }).to_string(),
            ),
            None => stand_in::reply(
                200,
                &[("Content-Type", "text/event-stream")],
                &format!("data: {chunk}\n\ndata: [DONE]\n\n"),
            ),
        }
    })
}

fn reasons(summary: &Value) -> &Value {
    &summary["metadata"]["submission_invalid_reasons"]
}

#[test]
fn a_finished_run_writes_every_file_and_their_figures_agree() {
    let (site, sim) = (Site::new(), Sim::start("--ttft 2ms --itl 1ms"));
    let flags = "--concurrency 2 --request-count 12 --warmup-requests-per-lane 1 --slice-duration 0.02 --export-level raw --num-dataset-entries 9";
    let summary =
        site.summary(&mut site.agentic(&sim.url, &format!("{flags} {FROM_THE_START}")), 0);
    let (warmup, measured): (Vec<_>, Vec<_>) = site
        .records()
        .into_iter()
        .partition(|line| line["metadata"]["benchmark_phase"] == "warmup");
    assert_eq!(
        (warmup.len(), &warmup[0]["metrics"]["output_sequence_length"]),
        (2, &json!({ "value": 1, "unit": "tokens" }))
    );
    let values = |name| {
        measured.iter().map(move |line: &Value| line["metrics"][name]["value"].as_f64().unwrap())
    };
    for ((latency, first), each) in values("request_latency")
        .zip(values("time_to_first_token"))
        .zip(values("inter_token_latency"))
    {
        assert!(first >= 2.0 && (latency - first - 3.0 * each).abs() < 1e-9);
    }
    let mut numbers: Vec<_> =
        measured.iter().map(|line| line["metadata"]["session_num"].as_u64().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..12));
    assert_eq!(summary["total_isl"]["avg"], values("input_sequence_length").sum::<f64>());
    assert_eq!(
        (&summary["request_count"]["avg"], &summary["inter_chunk_latency"]["count"]),
        (&json!(12.0), &json!(36))
    );
    let dataset = json!({
        "source_type": "public_dataset", "loader": "semianalysis_cc_traces_weka_062126",
        "hf_dataset_name": "semianalysisai/cc-traces-weka-062126", "hf_split": "train", "num_dataset_entries": 9,
    });
    assert_eq!(
        summary["metadata"],
        json!({ "dataset": dataset, "scenario": "quick", "submission_valid": true })
    );
    assert_mentions(
        &text(&site.artifact("profile_export_aiperf.csv")),
        &["\n\nMetric,Value\n", "\nRequest Count,12.00\n", "\nTime to First Token (ms),"],
    );

    let sum = |slices: &Value, pointer| {
        slices
            .as_array()
            .unwrap()
            .iter()
            .map(|slice| slice.pointer(pointer).unwrap().as_f64().unwrap())
            .sum::<f64>()
    };
    assert_eq!(
        sum(
            &json(&site.artifact("profile_export_aiperf_timeslices.json"))["timeslices"],
            "/request_count/avg"
        ),
        12.0
    );
    let slices = json(&site.artifact("profile_export_aiperf_timeslices.json"));
    for figures in [&summary, &summary["warmup_metrics"], &slices["timeslices"][0]] {
        let most = figures["effective_concurrency"]["max"].as_f64().unwrap();
        assert!((1.0..=2.0).contains(&most), "{figures:#}");
    }
    let server = json(&site.artifact("server_metrics_export.json"));
    let generated = &server["metrics"]["vllm:generation_tokens"]["series"][0];
    assert_eq!(generated["stats"]["total"], sum(&generated["timeslices"], "/total"));
    assert_mentions(
        &text(&site.artifact("server_metrics_export.csv")),
        &[",counter,vllm:generation_tokens,tokens,"],
    );
    let raw = json_lines(&site.artifact("profile_export_raw.jsonl"));
    assert!(
        raw.len() == 14
            && raw.iter().all(|line| line["payload"]["ignore_eos"] == true
                && line["response"]["answer"].is_string())
    );
}

#[test]
fn flags_and_variables_reach_the_wire_and_secrets_no_file() {
    let (site, server) = (Site::new(), server(|_| None));
    let flags = "--request-count 1 --osl 7 --use-legacy-max-tokens --extra-inputs thinking:true top_k:5 --endpoint /v2/chat \
                 --api-key sk-secret-1 -H X-Team:secret-2 --profile-export-prefix mine.json --workers-max 8 --zmq-host h";
    let mut command = site.profile(&format!("--url {} {flags}", server.url));
    assert_eq!(
        finish(
            command
                .env("AIPERF_HTTP_X_SMG_ROUTING_KEY_FROM_CORRELATION_ID", "1")
                .env("AIPERF_UNKNOWN", "x")
        )
        .code,
        Some(0)
    );
    let asked = server.take_log().into_iter().find(|asked| asked.target() == "/v2/chat").unwrap();
    assert!(
        asked
            .header("X-SMG-Routing-Key")
            .is_some_and(|id| Some(id) == asked.header("X-Correlation-ID"))
    );
    assert_eq!(
        (asked.header("Authorization"), asked.header("X-Team")),
        (Some("Bearer sk-secret-1"), Some("secret-2"))
    );
    assert!(
        asked
            .body
            .ends_with(r#""model":"sim","stream":false,"max_tokens":7,"thinking":true,"top_k":5}"#),
        "{}",
        asked.body
    );
    let summary = json(&site.artifact("mine.json"));
    assert_eq!(summary["input_sequence_length"]["avg"], 550.0);
    let command_line = summary["run_info"]["cli_command"].as_str().unwrap();
    assert_mentions(command_line, &["--endpoint /v2/chat", "--api-key '<redacted>'"]);
    assert_eq!(summary["http_req_data_sent"]["sum"], asked.body.len() as f64 / 1024.0);
    assert!(
        !text(&site.artifact("mine.json")).contains("secret-")
            && !text(&site.artifact("logs/aiperf.log")).contains("secret-")
    );
}

#[test]
fn errors_within_the_threshold_are_recorded_and_the_run_passes() {
    let (site, server) = (Site::new(), server(|number| (number == 1).then_some((500, "broken"))));
    let flags = format!("--request-count 10 --failed-request-threshold 0.1 {FROM_THE_START}");
    let summary = site.summary(&mut site.agentic(&server.url, &flags), 0);
    let error = json!({ "code": 500, "type": "Internal Server Error", "message": "broken" });
    assert_eq!(summary["error_summary"], json!([{ "error_details": error, "count": 1 }]));
    let records = site.records();
    assert_eq!(
        (&records[1]["error"], &records[2]["metadata"]["turn_index"], records.len()),
        (&error, &json!(2), 10)
    );
}

#[test]
fn the_summary_level_writes_no_records_and_keeps_the_errors_and_slices() {
    let (site, server) = (Site::new(), server(|number| (number == 1).then_some((500, "broken"))));
    let flags = "--request-count 5 --export-level summary --slice-duration 60";
    let summary = site.summary(&mut site.profile(&format!("--url {} {flags}", server.url)), 0);
    assert_eq!(summary["error_summary"][0]["count"], 1);
    let slices = json(&site.artifact("profile_export_aiperf_timeslices.json"));
    for figures in [&summary, &slices["timeslices"][0]] {
        assert_eq!(figures["completed_request_count"]["avg"], 5.0);
    }
    assert!(!site.artifact("profile_export.jsonl").exists());
}

#[test]
fn a_failed_request_counts_as_endless_in_the_adjusted_figures_and_keeps_its_input() {
    let (site, server) = (Site::new(), server(|number| (number == 1).then_some((500, "broken"))));
    let flags = format!("--url {} --streaming --isl 30 --request-count 5", server.url);
    let summary = site.summary(&mut site.profile(&flags), 0);
    let (adjusted, plain) = (&summary["adj_request_latency"], &summary["request_latency"]);
    assert_eq!((&adjusted["count"], &adjusted["p75"]), (&json!(5), &plain["max"]));
    assert!(["avg", "p90", "max"].iter().all(|stat| adjusted.get(stat).is_none()), "{adjusted}");
    assert_eq!(
        (&summary["total_error_isl"]["avg"], &summary["total_isl"]["avg"]),
        (&json!(30.0), &json!(120.0))
    );
    let input = json!({ "error_isl": { "value": 30, "unit": "tokens" } });
    assert_eq!(site.records()[1]["metrics"], input);
}

#[test]
fn the_warm_up_and_the_last_slice_end_with_their_requests() {
    let (site, sim) = (Site::new(), Sim::start("--ttft 1ms --itl 20ms"));
    // The last request is cut off, and so has no record.
    let flags = "--streaming --osl 15 --warmup-request-count 1 --benchmark-duration 2 \
                 --benchmark-grace-period 0 --slice-duration 60";
    let summary = site.summary(&mut site.profile(&format!("--url {} {flags}", sim.url)), 0);
    assert_eq!(summary["warmup_metrics"]["effective_concurrency"]["avg"], 1.0);
    let slices = json(&site.artifact("profile_export_aiperf_timeslices.json"));
    let last = site.records().pop().unwrap();
    assert_eq!(slices["timeslices"][0]["end_ns"], last["metadata"]["request_end_ns"]);
}

#[test]
fn without_a_scenario_overflows_are_errors_and_a_cancelled_request_is_marked() {
    let site = Site::new();
    let short = server(|number| (number == 1).then_some((400, "maximum context length")));
    let summary =
        site.summary(&mut site.profile(&format!("--url {} --request-count 3", short.url)), 0);
    let counts =
        ["context_overflow_count", "error_request_count", "skipped_context_overflow_count"];
    assert_eq!(counts.map(|name| summary[name]["avg"].as_f64()), [Some(1.0), Some(1.0), None]);

    let sim = Sim::start("--ttft 300ms --itl 1ms");
    let flags = "--osl 2 --request-count 16 --concurrency 16 --random-seed 1 \
                 --request-cancellation-rate 50 --request-cancellation-delay 0";
    site.summary(&mut site.profile(&format!("--url {} {flags}", sim.url)), 0);
    let (cancelled, others): (Vec<_>, Vec<_>) =
        site.records().into_iter().partition(|line| line["metadata"]["was_cancelled"] == true);
    assert!(!cancelled.is_empty() && others.iter().all(|line| line.get("error").is_none()));
    for times in cancelled.iter().map(|line| &line["metadata"]) {
        assert_eq!(times["cancellation_time_ns"], times["request_end_ns"]);
    }
}

#[test]
fn past_the_threshold_the_run_is_cancelled_and_keeps_what_it_has() {
    let (site, server) =
        (Site::new(), server(|number| (number % 2 == 1).then_some((500, "broken"))));
    let summary = site.summary(
        &mut site.agentic(&server.url, &format!("--failed-request-threshold 0.1 {FROM_THE_START}")),
        1,
    );
    assert_eq!(
        (&summary["is_complete"], &summary["error_request_count"]["avg"]),
        (&json!(false), &json!(5.0))
    );
    assert_eq!(*reasons(&summary), json!(["run_cancelled"]));
}

#[test]
fn overflows_end_their_stream_and_show_only_in_their_counts() {
    let phrases =
        ["Context Length", "MAXIMUM CONTEXT", "context_length_exceeded", "prompt is too long"];
    let (site, server) = (
        Site::new(),
        server(move |number| (number % 2 == 1).then(|| (400, phrases[number as usize / 2 % 4]))),
    );
    let flags = format!("--request-count 12 --failed-request-threshold 0 {FROM_THE_START}");
    let summary = site.summary(&mut site.agentic(&server.url, &flags), 0);
    assert_eq!(
        (&summary["context_overflow_count"]["avg"], &summary["error_request_count"]),
        (&json!(6.0), &Value::Null)
    );
    assert_eq!(*reasons(&summary), json!(["context_overflow_rate_exceeded"]));
    assert_eq!(
        Vec::from_iter(
            site.records().iter().map(|line| line["metadata"]["turn_index"].as_u64().unwrap())
        ),
        [0; 6]
    );

    let with =
        |name, value, code| site.summary(site.agentic(&server.url, &flags).env(name, value), code);
    assert_eq!(
        with("AIPERF_AGENTX_CONTEXT_OVERFLOW_RATE_LIMIT", "0.5", 0)["metadata"]["submission_valid"],
        true
    );
    assert_eq!(
        with("AIPERF_AGENTX_CONTEXT_OVERFLOW_SUBSTRINGS", "[\"other\"]", 1)["context_overflow_count"]
            ["avg"],
        0.0
    );
}

#[test]
fn a_warm_up_that_fails_or_runs_out_of_grace_leaves_no_summary_not_even_an_old_one() {
    let (site, flags) = (Site::new(), "--warmup-requests-per-lane 1 --warmup-grace-period");
    let silent = server(|_| {
        loop {
            thread::park()
        }
    });
    for (broken, grace, said) in [
        (server(|_| Some((400, "prompt is too long"))), 60.0, "prompt is too long"),
        (silent, 0.1, "grace"),
    ] {
        site.summary(&mut site.agentic(&server(|_| None).url, "--request-count 1"), 0);
        assert_mentions(
            &site
                .fails_without_summary(&mut site.agentic(&broken.url, &format!("{flags} {grace}")))
                .stdout,
            &[said],
        );
    }
}

#[test]
fn an_interrupted_run_exits_0_with_what_it_has() {
    let (site, (reached, has_reached)) = (Site::new(), mpsc::channel());
    let server = server(move |number| {
        if number == 3 {
            let _ = reached.send(());
            thread::sleep(std::time::Duration::MAX);
        }
        None
    });
    let child = site
        .agentic(&server.url, FROM_THE_START)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    has_reached.recv().unwrap();
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(0));
    let summary = json(&site.artifact(SUMMARY));
    assert_eq!(
        (&summary["was_cancelled"], reasons(&summary), site.records().len()),
        (&json!(true), &json!(["run_cancelled"]), 3)
    );
}

#[test]
fn a_server_that_goes_quiet_fails_the_coverage() {
    let (site, server) =
        (Site::new(), server(|number| (number > 0).then_some((400, "maximum context"))));
    fs::write(
        site.path("own.yaml"),
        "format_version: 1\nname: own\nlocks: []\ncoverage: {from_duration: 1, min_share: 0.95}",
    )
    .unwrap();
    let flags = format!(
        "--scenario own.yaml --streaming --input-file traces.jsonl --benchmark-duration 2 --request-count 4 --url {}",
        server.url
    );
    let summary = site.summary(&mut site.profile(&flags), 1);
    assert_eq!(*reasons(&summary), json!(["insufficient_profile_metric_coverage"]));
    assert_eq!(summary["metadata"]["metric_duration_coverage"][0]["required_ratio"], 0.95);
}

#[test]
fn a_run_in_which_nothing_succeeded_fails() {
    let (site, server) = (Site::new(), server(|_| Some((500, "broken"))));
    assert_eq!(
        site.summary(&mut site.profile(&format!("--url {}", server.url)), 1)["error_request_count"]
            ["avg"],
        10.0
    );
}

#[test]
fn what_is_refused_exits_1_by_name_and_sends_nothing() {
    let (site, server) = (Site::new(), server(|_| None));
    for (flags, said) in [
        ("--no-such-flag", &["--no-such-flag"][..]),
        (
            "--audio-length-mean 3 --request-rate-ramp-duration=4",
            &["--audio-length-mean", "--request-rate-ramp-duration"],
        ),
        ("--endpoint-type image_generation", &["image_generation", "chat"]),
        ("--tokenizer ./none --input-file ./missing", &["./none", "./missing"]),
        (
            "--warmup-requests-per-lane 1 --ignore-trace-delays",
            &["need --scenario", "--input-file"],
        ),
        (
            &format!("{SCENARIO} {DATASET} --cache-bust system_prefix"),
            &["system_prefix", "first_turn_prefix"],
        ),
    ] {
        assert_mentions(
            &site
                .fails_without_summary(&mut site.profile(&format!("--url {} {flags}", server.url)))
                .stderr,
            said,
        );
    }
    assert!(server.take_log().iter().all(|asked| asked.head.starts_with("GET")));
}

#[test]
fn a_rate_and_limits_give_goodput() {
    let (site, sim) = (Site::new(), Sim::start("--ttft 20ms --itl 1ms"));
    let flags = format!(
        "--url {} --streaming --osl 2 --request-rate 200 --arrival-pattern constant --request-count 5",
        sim.url
    );
    let good = |limits| {
        site.summary(&mut site.profile(&format!("{flags} --goodput {limits}")), 0)["good_request_count"]["avg"].take()
    };
    assert_eq!([good("time_to_first_token:10"), good("request_latency:60000")], [0.0, 5.0]);
    let mut due: Vec<_> = site
        .records()
        .iter()
        .map(|line| line["metadata"]["credit_issued_ns"].as_u64().unwrap())
        .collect();
    due.sort_unstable();
    assert_eq!(due[4] - due[0], 20_000_000);
}
