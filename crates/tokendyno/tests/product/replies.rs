//! `--check-replies`.

use std::sync::Mutex;

use serde_json::{Value, json};

use crate::logs::{file_of, lines};
use crate::stand_in::{StandIn, reply};
use crate::support::{Run, Sim, assert_mentions, finish, json, json_lines, text, tokendyno};

const LOAD: &str = "--check-replies --isl 300 --osl 40 --concurrency 8";

fn checks(run: &Run, code: i32) -> Value {
    run.summary_after(code)["reply_checks"].take()
}

fn faults(checks: &Value) -> [&Value; 3] {
    ["missed", "foreign", "malformed"].map(|name| &checks[name])
}

/// A whole reply of the chat API.
fn answer(message: Value, finish_reason: &str) -> String {
    reply(
        200,
        &[],
        &json!({ "choices": [{ "message": message, "finish_reason": finish_reason }] }).to_string(),
    )
}

#[test]
fn a_healthy_server_passes_and_the_probes_stay_out_of_the_figures() {
    let sim = Sim::start("--mode flood");
    let run = sim.run(&format!("{LOAD} --requests 200 --save-requests"));
    let (summary, found) = (run.summary(), checks(&run, 0));
    assert_eq!(faults(&found), [0; 3]);
    assert_eq!(summary["verdict"]["caveats"], json!([]));
    assert_eq!(
        [&summary["requests"]["succeeded"], &found["checked"], &found["telling"]],
        [200, 220, 220]
    );
    assert_eq!([&found["probes"]["under_load"]["right"], &found["probes"]["aborts"]], [20, 5]);
    assert_mentions(
        &run.printed.stdout,
        &["no fault in 220 replies: under 1.4% at 95% confidence", "11.1% of the requests"],
    );

    let plain = sim.run("--isl 300 --osl 40 --requests 1 --save-requests");
    let length = |record: &Value| {
        (record["request"]["input_tokens"].clone(), record["reply"]["usage"]["input"].clone())
    };
    assert!(run.records().iter().all(|record| length(record) == length(&plain.records()[0])));
    let sent = |run: &Run| text(&run.path().join("requests.jsonl"));
    assert_eq!(sent(&run).matches("The access code").count(), 3 * 200);
    assert!(plain.summary().get("reply_checks").is_none() && !sent(&plain).contains("access code"));

    let again = finish(tokendyno("report --json").arg(run.path())).stdout;
    assert_eq!(serde_json::from_str::<Value>(&again).unwrap(), summary);
    std::fs::remove_file(run.path().join("reply_checks.jsonl")).unwrap();
    assert_mentions(&finish(tokendyno("report").arg(run.path())).stdout, &["FAILED", "missing"]);
}

#[test]
fn codes_keep_the_lengths_and_the_cache_hits_of_chats_and_traces() {
    for workload in [
        "--isl 200 --prefix-tokens 300 --osl 30 --turns 3 --sessions 8",
        "--generate-traces 2 --trace-scale 0.05 --ignore-delays --requests 30",
    ] {
        let [plain, checked] = ["", "--check-replies"]
            .map(|flag| Sim::start("--mode flood").run(&format!("{workload} --seed 1 {flag}")));
        assert_eq!(faults(&checks(&checked, 0)), [0; 3]);
        assert!(checks(&checked, 0)["probes"]["under_load"]["right"].as_u64() > Some(1));
        let [plain, checked] = [plain, checked].map(|run| {
            let summary = run.summary();
            let added = summary["tokens"]["input_total"].as_u64().unwrap()
                - summary["tokens"]["sent_total"].as_u64().unwrap();
            (added, summary["cache"]["observed_hit_rate"].as_f64().unwrap())
        });
        assert_eq!(plain.0, checked.0, "{workload}");
        assert!((plain.1 - checked.1).abs() < 0.02, "{plain:?} {checked:?}");
    }
}

#[test]
fn one_foreign_code_fails_the_run_and_names_both_requests() {
    let sim = Sim::start("--mode flood --fault foreign-text --fault-every 40");
    let run = sim.run(&format!("{LOAD} --requests 100"));
    let found = checks(&run, 1);
    assert!(found["foreign"].as_u64() >= Some(1));
    let example = &found["examples"][0];
    let detail = example["faults"][0]["detail"].as_str().unwrap();
    let is_owner = |record: &Value| {
        detail.contains(record["request"]["id"].as_str().unwrap())
            && record["request"]["play"] != example["session"]
    };
    assert!(run.records().iter().any(is_owner), "{example}");
    for shown in [&run.printed.stdout, &text(&run.path().join("report.html"))] {
        assert_mentions(shown, &[detail, example["id"].as_str().unwrap(), "Cached tokens"]);
    }
}

#[test]
fn each_other_fault_of_the_simulator_is_caught() {
    for (server, flags, kind) in [
        ("broken-tool-call --fault-every 30", "--tool-calls --requests 100", "tool_call"),
        ("leaked-marker --fault-every 30", "--no-ignore-eos --requests 100", "leaked_marker"),
        (
            "corrupt-block --fault-every 40 --cache-tokens 4000 --offload-tokens 900000",
            "--requests 800",
            "missed",
        ),
    ] {
        let found = checks(
            &Sim::start(&format!("--mode flood --fault {server}"))
                .run(&format!("{} {flags}", LOAD.replace("40", "200"))),
            1,
        );
        assert_eq!(Vec::from_iter(found["kinds"].as_object().unwrap().keys()), [kind]);
    }
    let sim = Sim::start("--mode flood --reasoning-tokens 100");
    let cut_off = sim.run("--tool-calls --osl 110 --requests 9");
    assert_eq!(faults(&checks(&cut_off, 1)), [0; 3]);
    assert_mentions(&cut_off.printed.stdout, &["none of 9", "--output-tokens"]);
    let healthy = sim.run("--tool-calls --osl 300 --requests 30");
    assert_eq!(faults(&checks(&healthy, 0)), [0; 3]);
    assert_eq!(healthy.summary()["verdict"]["caveats"], json!([]));
}

#[test]
fn a_model_that_names_no_code_when_idle_passes_only_with_that_said() {
    let server =
        StandIn::start(|_| answer(json!({ "content": "<|im_end|> I do not know." }), "length"));
    let run = run_against(&server, "--check-replies --isl 300 --osl 9 --requests 20");
    // The marker is in forced text, and so counts only in the probes.
    assert_eq!(
        checks(&run, 1)["kinds"]["leaked_marker"].as_u64().map(|count| count <= 3),
        Some(true)
    );

    let server = StandIn::start(|_| answer(json!({ "content": "I do not know." }), "stop"));
    let run = run_against(&server, "--check-replies --isl 300 --osl 9 --requests 20");
    let found = checks(&run, 0);
    assert_eq!((faults(&found), &found["codes_apply"]), ([&json!(0); 3], &json!(false)));
    assert_mentions(&run.printed.stdout, &["passed, but", "not applicable", "held a code"]);
}

fn run_against(server: &StandIn, flags: &str) -> Run {
    Run::of(&mut command_for(server, flags))
}

fn command_for(server: &StandIn, flags: &str) -> std::process::Command {
    let unprobed = "--no-preflight --no-stream --model m --tokenizer builtin --no-server-metrics";
    tokendyno(&format!("run --url {} {unprobed} {flags}", server.url))
}

#[test]
fn a_foreign_code_counts_even_if_the_model_fails_its_probes_and_its_text_stays_text() {
    let last = Mutex::new(String::new());
    let server = StandIn::start(move |asked| {
        let code = asked.body.split_once("code alpha is ").map_or("", |(_, rest)| &rest[..12]);
        let earlier = std::mem::replace(&mut *last.lock().unwrap(), code.into());
        answer(
            json!({ "content": format!("<script>\u{1b}[2J sk-secret-0123456789 {earlier}") }),
            "stop",
        )
    });
    let run = run_against(
        &server,
        "--check-replies --isl 300 --requests 5 --api-key sk-secret-0123456789",
    );
    assert!(checks(&run, 1)["foreign"].as_u64() > Some(4));
    let page = text(&run.path().join("report.html"));
    assert!(
        page.contains("[2J")
            && page.matches("<script>").count() == 1
            && !run.printed.stdout.contains('\u{1b}')
    );
    let stored = text(&run.path().join("reply_checks.jsonl"));
    assert!(![&page, &stored, &run.printed.stdout].iter().any(|shown| shown.contains("sk-secret")));
}

#[test]
fn the_form_of_replies_to_your_own_requests_is_judged() {
    let schema = json!({ "type": "object", "properties": { "n": { "type": "integer" } }, "required": ["n"] });
    let tools = json!({ "tools": [{ "type": "function", "function": { "name": "count", "parameters": schema } }] });
    let format = json!({ "response_format": { "type": "json_schema", "json_schema": { "schema": schema } } });
    let call = |name: &str, arguments: &str| json!({ "function": { "name": name, "arguments": arguments } });
    let calls = |calls: Value| json!({ "tool_calls": calls });
    let says = |text: &str| json!({ "content": text });
    let right = call("count", r#"{"n":1}"#);
    for (fields, message, finish_reason, kind) in [
        (&tools, calls(json!([right, right])), "tool_calls", ""),
        (&tools, calls(json!([right, call("count", "{\"n")])), "length", ""),
        (&tools, calls(json!([right, call("count", r#"{"n":"1"}"#)])), "tool_calls", "tool_call"),
        (&tools, calls(json!([call("other", "{}")])), "tool_calls", "tool_call"),
        (&tools, calls(json!([right])), "stop", "finish_reason"),
        (&tools, says("Hm."), "tool_calls", "finish_reason"),
        (&tools, says("<tool_call>{}"), "stop", "leaked_marker"),
        (&tools, says("<think>Hm.</think> It is <|eot_id|>."), "stop", ""),
        (&tools, json!({ "reasoning": "Hm", "content": ".</think>Yes." }), "stop", "leaked_marker"),
        (&format, says(r#"{"n":1}"#), "stop", ""),
        (&format, says(r#"{"m":1}"#), "stop", "structured_output"),
        (&format, says(r#"{"n":"#), "length", ""),
        (&format, says(&"again ".repeat(99)), "length", "repetition"),
        (&tools, says("A \u{fffd} b."), "stop", "broken_characters"),
    ] {
        let mut row = fields.clone();
        row["messages"] = json!([{ "role": "user", "content": "What is <|eot_id|>?" }]);
        let (sent, (_folder, path)) =
            (answer(message.clone(), finish_reason), file_of("rows.jsonl", lines([row])));
        let server = StandIn::start(move |_| sent.clone());
        let run = Run::of(command_for(&server, "--check-replies --prompts").arg(path));
        // The idle server loops too.
        let fails = !["", "repetition", "broken_characters"].contains(&kind);
        let found = checks(&run, fails.into());
        assert_eq!(
            String::from_iter(found["kinds"].as_object().unwrap().keys().cloned()),
            kind,
            "{message}"
        );
        assert!(server.take_log().iter().all(|asked| !asked.body.contains("ignore_eos")));
    }
}

#[test]
fn a_bad_schema_and_a_workload_without_room_are_refused() {
    let sim = Sim::start("--mode flood");
    let with_schema = |schema: Value| json!({ "prompt": "Hi.", "tools": [{ "function": { "name": "count", "parameters": schema } }] });
    for (row, expected) in [
        (with_schema(json!({ "type": "whole" })), "the tool \"count\""),
        (with_schema(json!({ "$ref": format!("{}/schema.json", sim.url) })), "nothing is fetched"),
        (json!({ "prompt": "Hi." }), "--no-ignore-eos"),
    ] {
        let (_folder, path) = file_of("rows.jsonl", lines([row]));
        assert_mentions(
            Run::of(sim.run_command("--check-replies --prompts").arg(path)).refusal(),
            &[expected],
        );
    }
    for (flags, expected) in [
        ("--isl 20", "no room"),
        ("--isl 1000 --hit-rate 99%", "no room"),
        ("--api embeddings", "no text"),
    ] {
        assert_mentions(sim.run(&format!("--check-replies {flags}")).refusal(), &[expected]);
    }
}

#[test]
fn a_class_whose_replies_hold_no_code_is_named_whatever_runs_beside_it() {
    let sim = Sim::start("--mode flood");
    let caveats = |classes: &str| {
        let plan = format!("duration: 0.5s\nisl: 400\nclasses: {{ {classes} }}");
        let (_folder, path) = file_of("plan.yaml", plan);
        Run::of(sim.run_command("").arg(path)).summary()["verdict"]["caveats"].to_string()
    };
    let short = "short: { osl: 1, rate: 50, check_replies: true }";
    let beside_tools =
        caveats(&format!("{short}, tools: {{ osl: 300, rate: 50, tool_calls: true }}"));
    assert_mentions(&beside_tools, &["only 0 of class short's"]);
    let long = "long: { osl: 40, rate: 50, check_replies: true }";
    assert_eq!(caveats(&format!("{long}, unchecked: {{ osl: 4, rate: 400 }}")), "[]");
}

#[test]
fn one_class_can_be_checked_and_its_codes_are_sought_in_the_others() {
    let plan = "duration: 0.5s\nisl: 200\nosl: 30\nclasses:\n  open: { rate: 200 }\n  secret: { rate: 50, check_replies: true }";
    let (_folder, path) = file_of("plan.yaml", plan);
    let run = |server: &str| Run::of(Sim::start(server).run_command("--seed 1").arg(&path));
    let healthy = run("--mode flood");
    assert_eq!(faults(&checks(&healthy, 0)), [0; 3]);
    let probed = json_lines(&healthy.path().join("reply_checks.jsonl"));
    assert!(probed.iter().all(|reply| reply["purpose"] == "load" || reply["class"] == "secret"));
    let found =
        checks(&run("--mode flood --fault foreign-text --fault-after 20 --fault-every 5"), 1);
    assert!(
        found["by_class"][0]["name"] == "open" && found["by_class"][0]["faulty"].as_u64() > Some(0)
    );
}

#[test]
fn a_variant_with_wrong_text_never_wins_a_sweep_a_search_or_a_comparison() {
    // The fast one is right for its whole first point.
    let file = "plan: { check_replies: true, isl: 200, osl: 20, requests: 20, tokenizer: builtin }\naxes: { concurrency: [1, 2] }\n\
        server: { command: ['{tokendyno}', sim, --port, '{port}'] }\nvariants:\n  server:\n    slow: { args: [--ttft, 20ms] }\n    \
        fast: { args: [--mode, flood, --fault, foreign-text, --fault-after, 50, --fault-every, 4] }";
    let (_folder, path) = file_of("sweep.yaml", file);
    let sweep = Run::of(tokendyno("sweep").arg(path));
    assert_eq!(sweep.printed.code, Some(1), "{:#?}", sweep.printed);
    let conclusion = json(&sweep.path().join("sweep_summary.json"))["conclusion"].take();
    assert_eq!(conclusion["winner"], "server=slow");
    assert_mentions(
        conclusion["text"].as_str().unwrap(),
        &["server=fast gives wrong replies", "no fault in 44 replies"],
    );

    let [slow, fast] =
        ["--ttft 20ms --itl 1ms", "--mode flood --fault foreign-text --fault-every 4"]
            .map(Sim::start);
    let flags = format!(
        "sweep --url {} --check-replies --isl 200 --osl 20 --search concurrency --search-range 1..2 --slo e2e:20s --duration 0.2s",
        fast.url
    );
    let search = Run::of(&mut tokendyno(&flags));
    assert_eq!(search.printed.code, Some(1));
    assert!(json(&search.path().join("sweep_summary.json"))["searches"][0]["best"].is_null());

    let [a, b] = [&slow, &fast].map(|sim| sim.run(&format!("{LOAD} --requests 40")));
    let compared = finish(tokendyno("compare").arg(a.path()).arg(b.path()));
    assert_eq!(compared.code, Some(1));
    assert_mentions(&compared.stdout, &["B gives wrong replies", "no fault in 44 replies"]);
}

#[test]
fn a_server_that_shows_nothing_gets_no_clean_bound() {
    let says =
        |text: &'static str| StandIn::start(move |_| answer(json!({ "content": text }), "stop"));
    let junk =
        run_against(&says("!!!!"), "--check-replies --no-ignore-eos --isl 300 --requests 20");
    assert_mentions(checks(&junk, 0)["statement"].as_str().unwrap(), &["only 0 held a code"]);
    assert_mentions(&junk.printed.stdout, &["only 0 of the load's 20"]);

    let unparsed = run_against(&says(r#"{"name": "look"#), "--tool-calls --requests 20");
    assert!(checks(&unparsed, 1)["telling"].as_u64() < Some(3));
    assert_mentions(&unparsed.printed.stdout, &["none of 20 replies had a whole tool call"]);

    let leaky =
        checks(&run_against(&says("<|im_end|>"), "--check-replies --isl 300 --requests 20"), 1);
    assert!(leaky["malformed"].as_u64() <= leaky["telling"].as_u64(), "{leaky}");
}
