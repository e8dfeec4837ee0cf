//! What is refused before any load, and how clearly.

use std::fs;
use std::net::TcpListener;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Run, Sim, assert_mentions, finish, tokendyno};

#[test]
fn a_malformed_trace_names_its_file_request_and_field_and_nothing_is_sent() {
    let request = |input| json!({ "type": "n", "t": 0, "model": "m", "in": input, "out": 1 });
    let trace = json!({
        "id": "t", "models": ["m"], "block_size": 64, "hash_id_scope": "local",
        "requests": [request(json!(9)), request(json!("many"))],
    });
    let (sim, folder) = (Sim::start("--mode flood"), TempDir::new().unwrap());
    fs::write(folder.path().join("bad.json"), trace.to_string()).unwrap();
    let run = Run::of(sim.run_command("--trace").arg(folder.path()));
    assert_mentions(run.refusal(), &["bad.json", "requests[1].in"]);
    assert_eq!(crate::sim::metric(&sim, "vllm:prompt_tokens_total"), 0.0);
}

#[test]
fn all_findings_come_together() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let flags = format!("run --url http://{closed} --tokenizer ./no-tokenizer --trace ./no-traces");
    assert_mentions(
        Run::of(&mut tokendyno(&flags)).refusal(),
        &[&closed.to_string(), "no-tokenizer", "no-traces"],
    );
}

#[test]
fn a_flag_that_would_have_no_effect_is_refused() {
    let sim = Sim::start("--mode flood");
    for (flags, remedy) in [
        ("--cache-bust first_turn_prefix", "add --trace"),
        ("--input-tokens 3000000", "lower --input-tokens"),
        ("--grace 5s", "--duration"),
        ("--trace-scale 2", "--generate-traces"),
        ("--model other", "[\"sim\"]"),
        ("--generate-traces 2 --concurrency 3", "--cache-bust"),
    ] {
        assert_mentions(sim.run(flags).refusal(), &[remedy]);
    }
}

#[test]
fn an_occupied_folder_is_replaced_only_on_request() {
    let sim = Sim::start("--mode flood");
    let first = sim.run("--requests 2");
    let again = |flags| finish(sim.run_command(flags).arg("--out").arg(first.path()));
    assert_mentions(&again("--requests 3").stderr, &["--overwrite"]);
    assert_eq!(first.records().len(), 2);
    assert_eq!((again("--requests 3 --overwrite").code, first.records().len()), (Some(0), 3));
}
