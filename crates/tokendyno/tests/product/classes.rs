//! Several kinds of traffic in one run.

use std::process::Command;

use serde_json::{Value, json};

use crate::logs::{file_of, lines};
use crate::stand_in::{StandIn, chat_stream};
use crate::support::{Run, Sim, assert_mentions, finish, text, tokendyno};

const MIX: &str = "duration: 1s\nseed: 1\nclasses:\n  \
    chat: { input_tokens: 100, output_tokens: 3, rate: 40, slo: 'ttft:CHAT' }\n  \
    batch: { input_tokens: 100, output_tokens: 30, concurrency: 2 }\n";

fn run_plan(command: &mut Command, plan: &str) -> Run {
    let (_folder, path) = file_of("plan.yaml", plan);
    Run::of(command.arg(path))
}

fn class_of(record: &Value) -> &str {
    record["request"]["class"].as_str().unwrap()
}

#[test]
fn each_class_has_its_own_load_and_figures_and_no_shared_prefix() {
    let sim = Sim::start("--mode fixed --ttft 10ms --itl 1ms");
    let run = run_plan(&mut sim.run_command(""), &MIX.replace("CHAT", "20s"));
    let (summary, records) = (run.summary(), run.records());
    for (name, length) in [("chat", 3), ("batch", 30)] {
        let own = Vec::from_iter(records.iter().filter(|record| class_of(record) == name));
        assert!(
            own.len() > 1 && own.iter().all(|record| record["reply"]["usage"]["output"] == length)
        );
        let class = &summary["classes"][name];
        assert_eq!(class["requests"]["succeeded"], own.len());
        assert_eq!(class["tokens"]["output_total"], own.len() * length);
    }
    let cached = |record: &Value| record["reply"]["usage"]["cached"].as_u64().unwrap_or(0);
    assert_eq!(records.iter().map(cached).max(), Some(0));

    let again = |words: &str| finish(tokendyno(words).arg(run.path())).stdout;
    assert_eq!(serde_json::from_str::<Value>(&again("report --json")).unwrap(), summary);
    let compared = finish(tokendyno("compare").arg(run.path()).arg(run.path())).stdout;
    let page = text(&run.path().join("report.html"));
    for shown in
        [&run.printed.stdout, &again("report --markdown"), &again("explain"), &compared, &page]
    {
        assert_mentions(shown, &["chat", "batch"]);
    }
    let repeated = Run::of(tokendyno("run").arg(run.path())).summary();
    assert_eq!(
        repeated["classes"]["chat"]["requests"]["due"],
        summary["classes"]["chat"]["requests"]["due"]
    );
}

#[test]
fn one_class_that_misses_its_slo_fails_the_run() {
    let sim = Sim::start("--mode fixed --ttft 10ms --itl 1ms");
    let run = run_plan(&mut sim.run_command("--slo e2e:20s"), &MIX.replace("CHAT", "5ms"));
    let summary = run.summary_after(1);
    let passed = ["chat", "batch"].map(|name| &summary["classes"][name]["verdict"]["passed"]);
    assert_eq!(passed, [false, true]);
    assert_mentions(&run.printed.stdout, &["class chat"]);
}

#[test]
fn a_small_class_whose_requests_all_fail_is_not_hidden_by_a_large_one() {
    let server = StandIn::start(|asked| match asked.header("X-Tier") {
        Some(_) => crate::stand_in::reply(500, &[], "{}"),
        None => chat_stream(2),
    });
    let plan = "duration: 1s\nseed: 1\nclasses:\n  many: { input_tokens: 8, output_tokens: 2, rate: 500 }\n  \
        few: { input_tokens: 8, output_tokens: 2, rate: 4, headers: { X-Tier: 2 } }";
    let flags =
        "--no-preflight --model m --tokenizer builtin --no-server-metrics --max-failure-rate 10%";
    let run = run_plan(&mut tokendyno(&format!("run --url {} {flags}", server.url)), plan);
    assert_eq!(run.summary_after(1)["classes"]["many"]["verdict"]["passed"], true);
}

#[test]
fn a_class_sends_its_own_model_headers_and_fields_and_stores_no_secret() {
    let server = StandIn::start(|_| chat_stream(2));
    let plan = "duration: 0.3s\ninput_tokens: 8\noutput_tokens: 2\nclasses:\n  free: { rate: 50 }\n  \
        paid: { rate: 50, model: big, headers: { Authorization: 'Bearer ${PAID}' }, extra_body: { priority: -1 } }";
    let command = || {
        let unprobed = "--no-preflight --model m --tokenizer builtin --no-server-metrics --seed 1";
        tokendyno(&format!("run --url {} {unprobed}", server.url))
    };
    let run = run_plan(command().env("PAID", "sk-paid-0123456789"), plan);
    run.summary();
    let posted = server.take_log().into_iter().filter(|asked| !asked.body.is_empty());
    let kinds = std::collections::BTreeSet::from_iter(posted.map(|asked| {
        let body: Value = serde_json::from_str(&asked.body).unwrap();
        json!([body["model"], body["priority"], asked.header("Authorization")]).to_string()
    }));
    assert_eq!(
        Vec::from_iter(kinds),
        [r#"["big",-1,"Bearer sk-paid-0123456789"]"#, r#"["m",null,null]"#]
    );
    assert_eq!(finish(Command::new("grep").args(["-r", "sk-paid"]).arg(run.path())).code, Some(1));

    assert_mentions(run_plan(&mut command(), plan).refusal(), &["class paid", "PAID"]);
    let exposed = run_plan(&mut command(), &plan.replace("${PAID}", "sk-paid-0123456789"));
    assert!(exposed.refusal().contains("${VARIABLE}") && !exposed.refusal().contains("sk-paid"));
}

#[test]
fn what_a_mix_cannot_do_is_refused() {
    let (sim, plan) = (Sim::start("--mode flood"), MIX.replace("CHAT", "20s"));
    for (flags, expected) in [
        ("--concurrency 8", "--class"),
        ("--class bulk --concurrency 8", "chat, batch"),
        ("--requests 10", "--duration"),
        ("--precision 5%", "--duration"),
    ] {
        assert_mentions(run_plan(&mut sim.run_command(flags), &plan).refusal(), &[expected]);
    }
    let misspelt = plan.replace("rate:", "rat:");
    assert_mentions(
        run_plan(&mut sim.run_command(""), &misspelt).refusal(),
        &["plan.yaml", "rate"],
    );
}

#[test]
fn rows_name_their_class_and_an_slo_that_no_row_tests_is_refused() {
    let sim = Sim::start("--mode fixed --ttft 10ms --itl 1ms");
    let row = |class| json!({ "input_length": 20, "output_length": 2, "class": class });
    let (_folder, log) = file_of("log.jsonl", lines(["paid", "free", "free"].map(row)));
    let run = |plan| run_plan(sim.run_command("--trace").arg(&log), plan);
    let summary = run("classes: { paid: { slo: 'ttft:5ms' } }").summary_after(1);
    let counts = ["paid", "free"].map(|name| &summary["classes"][name]["requests"]["succeeded"]);
    assert_eq!(counts, [1, 2]);
    assert_mentions(run("classes: { payed: { slo: 'ttft:5ms' } }").refusal(), &["payed", "paid"]);
}

#[test]
fn a_plan_or_a_class_names_its_trace_by_a_short_key() {
    let sim = Sim::start("--mode flood");
    let row = |at| json!({ "timestamp": at, "input_length": 20, "output_length": 2 });
    let (folder, _) = file_of("log.jsonl", lines([0, 10, 20].map(row)));
    for plan in ["trace: log.jsonl\nrequests: 3", "classes: { logged: { trace: log.jsonl } }"] {
        let path = folder.path().join("plan.yaml");
        std::fs::write(&path, plan).unwrap();
        assert_eq!(Run::of(sim.run_command("").arg(path)).summary()["tokens"]["output_total"], 6);
    }
}

#[test]
fn weights_share_the_requests_among_the_models() {
    let server = StandIn::start(|_| chat_stream(2));
    let unprobed = "--no-preflight --tokenizer builtin --no-server-metrics --input-tokens 8";
    let flags = "--model a:3,b:1 --requests 200 --concurrency 4 --output-tokens 2";
    let run = Run::of(&mut tokendyno(&format!("run --url {} {unprobed} {flags}", server.url)));
    let summary = run.summary();
    let for_b =
        server.take_log().iter().filter(|asked| asked.body.contains(r#""model":"b""#)).count();
    assert!((48..=52).contains(&for_b), "{for_b}");
    assert_eq!(["a", "b"].map(|name| &summary["models"][name]["succeeded"]), [200 - for_b, for_b]);
}

#[test]
fn a_sweep_of_one_class_says_whether_it_hurts_the_others() {
    let sweep = |server: &str| {
        let (sim, (folder, path)) = (
            Sim::start(server),
            file_of("plan.yaml", MIX.replace("CHAT", "20s").replace("1s", "3s")),
        );
        let flags = format!("sweep --url {} --class batch --concurrency 24 --out out", sim.url);
        let printed = finish(tokendyno(&flags).arg(path).current_dir(folder.path()));
        assert_eq!(printed.code, Some(0), "{printed:#?}");
        assert_eq!(text(&folder.path().join("out/sweep_classes.csv")).lines().count(), 4);
        Vec::from_iter(printed.stdout.split_whitespace()).join(" ")
    };
    assert_mentions(&sweep("--step-time 2ms --decode-time 2ms"), &["batch hurts chat, from"]);
    assert!(!sweep("--mode fixed --ttft 200ms --itl 100ms").contains("batch hurts chat, from"));
}
