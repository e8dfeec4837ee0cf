//! `run` with nothing but an address gives figures.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::stand_in::{StandIn, reply};
use crate::support::{Run, Sim, assert_mentions, json, tokendyno};

/// It names no tokenizer. Its probe takes `probe_time`, and every other request none.
fn unnamed_server(reports_usage: bool, probe_time: Duration) -> StandIn {
    StandIn::start(move |asked| {
        if asked.target() == "/v1/models" {
            return reply(200, &[], r#"{"data": [{"id": "alias"}]}"#);
        }
        let Ok(body) = serde_json::from_str::<Value>(&asked.body) else {
            return reply(404, &[], "");
        };
        if asked.header("x-request-id").is_some_and(|id| id.starts_with("preflight")) {
            sleep(probe_time);
        }
        let usage =
            json!({ "prompt_tokens": 77, "completion_tokens": body["max_completion_tokens"] });
        let choices = json!([{ "message": { "content": "a" }, "finish_reason": "length" }]);
        reply(
            200,
            &[],
            &json!({ "choices": choices, "usage": reports_usage.then_some(usage) }).to_string(),
        )
    })
}

fn look(server: &StandIn, flags: &str) -> Run {
    Run::of(&mut tokendyno(&format!("run --url {} {flags}", server.url)))
}

fn lengths(run: &Run) -> [u64; 2] {
    let workload = &json(&run.path().join("plan.json"))["plan"]["workload"];
    ["input_tokens", "output_tokens"].map(|key| workload[key].as_u64().unwrap())
}

#[test]
fn without_a_tokenizer_it_takes_the_servers_counts_and_says_so() {
    let server = unnamed_server(true, Duration::ZERO);
    let run = look(&server, "");
    assert_eq!(run.summary()["tokens"]["input_total"], 7700);
    assert_mentions(
        &run.printed.stdout,
        &["lengths of prompts are approximate", "about 1,024 tokens in"],
    );
    assert_mentions(look(&server, "--concurrency 2").refusal(), &["--tokenizer"]);
    assert_mentions(
        look(&unnamed_server(false, Duration::ZERO), "").refusal(),
        &["no usage", "--tokenizer"],
    );
}

#[test]
fn on_a_slow_server_it_shortens_the_lengths_that_were_left_to_it() {
    let server = unnamed_server(true, Duration::from_millis(1500));
    let sized = look(&server, "");
    let [input, output] = lengths(&sized);
    assert!(input < 1024 && output < 128 && sized.summary()["requests"]["succeeded"] == 100);
    assert_mentions(
        &sized.printed.stdout,
        &[&format!("so this first look sends {input} in and {output} out")],
    );

    let given = look(&server, "--input-tokens 2000 --output-tokens 200");
    assert_eq!(lengths(&given), [2000, 200]);
    assert_mentions(&given.printed.stdout, &["try a lower --input-tokens"]);
}

#[test]
fn on_a_fast_server_it_keeps_the_usual_lengths() {
    assert_eq!(lengths(&Sim::start("--mode flood").run("")), [1024, 128]);
}
