//! Routes, headers and fields reach the server as the user gave them, and keys reach no file.

use std::fs;

use serde_json::{Value, json};

use crate::evals::sums;
use crate::stand_in::{Asked, StandIn, chat_stream, reply};
use crate::support::{Run, Sim, assert_mentions, finish, json, text, tokendyno};

const KEY: &str = "sk-0123456789abcdef";

fn body(asked: &Asked) -> Value {
    serde_json::from_str(&asked.body).unwrap_or_default()
}

fn answering_only_at(route: &'static str) -> StandIn {
    StandIn::start(
        move |asked| if asked.target() == route { chat_stream(16) } else { reply(404, &[], "") },
    )
}

fn in_scratch(words: &str) -> crate::support::Printed {
    finish(tokendyno(words).current_dir(sums().path()))
}

#[test]
fn a_users_header_replaces_ours_once_on_every_request() {
    let server = StandIn::start(|_| chat_stream(16));
    let given = [
        ("Host", "llm.example.test"),
        ("content-type", "application/json;v=2"),
        ("Accept", "*/*"),
        ("User-Agent", "mine"),
        ("X-Request-ID", "one"),
        ("Accept-Encoding", "identity;q=1"),
    ];
    let headers = |separator| {
        String::from_iter(given.map(|(name, value)| format!(" --header {name}{separator}{value}")))
    };
    for command in [
        format!("run --requests 1{} --url", headers(':')),
        format!("eval gsm8k --data . --limit 1{} --url", headers(':')),
        format!("profile --request-count 1{} --url", headers(':')),
        format!("bench serve --num-prompts 1{} --base-url", headers('=')),
    ] {
        let printed =
            in_scratch(&format!("{command} {} --model m --tokenizer builtin", server.url));
        assert_eq!(printed.code, Some(0), "{printed:#?}");
        for asked in server.take_log() {
            for (name, value) in given {
                let count = asked
                    .head
                    .to_lowercase()
                    .matches(&format!("\n{}: ", name.to_lowercase()))
                    .count();
                assert_eq!((count, asked.header(name)), (1, Some(value)), "{}", asked.head);
            }
        }
    }
    assert_mentions(server.run("-H Content-Length:1").refusal(), &["where each body ends"]);
}

#[test]
fn the_load_declines_compression_and_names_one_that_comes_anyway() {
    let server = StandIn::start(|_| reply(200, &[("Content-Encoding", "gzip")], "\x1f"));
    let run =
        Run::of(&mut tokendyno(&format!("run --url {} --model m --tokenizer builtin", server.url)));
    assert_mentions(run.refusal(), &["compressed with gzip"]);
    assert_eq!(server.take_log().last().unwrap().header("accept-encoding"), Some("identity"));
}

#[test]
fn a_key_in_a_routes_query_is_sent_and_never_stored() {
    let server =
        StandIn::start(|asked| reply(404, &[], &format!("Cannot POST {}", asked.target())));
    let run = server.run(&format!("--requests 1 --route /v1/chat/completions?key={KEY}"));
    assert_eq!(
        server.take_log().last().unwrap().target(),
        format!("/v1/chat/completions?key={KEY}")
    );
    let files = fs::read_dir(run.path())
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file());
    let all = String::from_iter(files.map(|path| text(&path)))
        + &run.printed.stdout
        + &run.printed.stderr;
    assert!(
        all.contains("The path was /v1/chat/completions?key=REDACTED") && !all.contains(KEY),
        "{all}"
    );
    assert_mentions(
        Run::of(tokendyno("run").arg(run.path())).refusal(),
        &["give them again with --route"],
    );
}

#[test]
fn a_route_outside_v1_is_reached_by_a_flag_or_by_the_whole_address() {
    const ROUTE: &str = "/openai/deployments/d1/chat/completions?api-version=2025-01-01";
    let server = answering_only_at(ROUTE);
    for command in ["run --requests 1 --tokenizer builtin", "eval gsm8k --data . --limit 1"] {
        let reach = |address: String| {
            in_scratch(&format!("{command} --model m --url {}{address}", server.url))
        };
        for address in [ROUTE.into(), format!(" --route {ROUTE}")] {
            let printed = reach(address);
            assert_eq!(printed.code, Some(0), "{printed:#?}");
        }
        assert_mentions(
            &reach("/d2".into()).stderr,
            &["HTTP 404", "the path was /d2/v1/chat/completions"],
        );
    }
}

#[test]
fn the_replaced_tools_commands_take_the_route_flag_that_errors_advise() {
    const ROUTE: &str = "/gateway/chat/completions";
    let server = answering_only_at(ROUTE);
    for command in [
        "bench serve --backend openai-chat --num-prompts 1 --random-output-len 16 --base-url",
        "profile --streaming --request-count 1 --osl 16 --url",
    ] {
        let printed = in_scratch(&format!(
            "{command} {} --model m --tokenizer builtin --route {ROUTE}",
            server.url
        ));
        assert_eq!(printed.code, Some(0), "{printed:#?}");
        assert!(server.take_log().iter().any(|asked| asked.target() == ROUTE), "{command}");
    }
}

#[test]
fn preflight_sends_dynamos_field_and_names_the_header_that_replaced_it() {
    let server = StandIn::start(|asked| match body(asked).get("nvext") {
        Some(_) => reply(400, &[], "unknown field `session_control`"),
        None => chat_stream(16),
    });
    let flags = format!(
        "run --url {} --model m --tokenizer builtin --dynamo-session-timeout 9",
        server.url
    );
    assert_mentions(
        Run::of(&mut tokendyno(&flags)).refusal(),
        &["--affinity-header X-Dynamo-Session-ID"],
    );
}

#[test]
fn ignore_eos_never_goes_out_without_a_cap() {
    let server = StandIn::start(|_| chat_stream(16));
    let profile = format!(
        "profile --url {} --model m --tokenizer builtin --request-count 1 --no-preflight --extra-inputs ignore_eos:true",
        server.url
    );
    let forces = || server.take_log().iter().any(|asked| body(asked)["ignore_eos"] == true);
    assert_mentions(&in_scratch(&profile).stderr, &["ignore_eos is not sent"]);
    assert!(!forces());
    server.run("--requests 1 --extra-body max_completion_tokens:null");
    assert!(!forces());
    let folder = sums();
    fs::write(
        folder.path().join("log.jsonl"),
        r#"{"messages": [{"role": "user", "content": "Hi"}]}"#,
    )
    .unwrap();
    let trace = format!(
        "run --url {} --model m --tokenizer builtin --no-preflight --trace log.jsonl",
        server.url
    );
    assert_eq!(finish(tokendyno(&trace).current_dir(folder.path())).code, Some(0));
    assert!(!forces());
    in_scratch(&format!("{profile} --osl 3"));
    assert!(forces());
}

/// A Messages API whose model ends after `natural` tokens, unless `min_tokens` holds it.
fn messages_server(natural: u64, takes_min_tokens: bool) -> StandIn {
    StandIn::start(move |asked| {
        let body = body(asked);
        let (Some(cap), least) = (body["max_tokens"].as_u64(), body["min_tokens"].as_u64()) else {
            return reply(404, &[], "");
        };
        if least.is_some() && !takes_min_tokens {
            return reply(400, &[], "min_tokens: extra inputs are not permitted");
        }
        let usage = json!({ "output_tokens": natural.max(least.unwrap_or(0)).min(cap) });
        let message = json!({ "type": "message", "content": [{ "text": "a" }], "stop_reason": "end_turn", "usage": usage });
        reply(200, &[], &message.to_string())
    })
}

#[test]
fn a_length_is_forced_on_the_messages_api_or_preflight_does_not_vouch_for_it() {
    for (natural, takes_min_tokens, status, tokens) in [
        (1, true, "passed", 200),
        (40, true, "unknown", 200),
        (40, false, "unknown", 40),
        (1, false, "warning", 1),
    ] {
        let server = messages_server(natural, takes_min_tokens);
        let run = Run::of(&mut tokendyno(&format!(
            "run --url {} --api messages --model m --tokenizer builtin --output-tokens 200 --requests 1",
            server.url
        )));
        let plan = json(&run.path().join("plan.json"));
        let check = plan["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|check| check["name"] == "ignore_eos")
            .unwrap();
        assert_eq!(
            json!([check["status"], run.summary()["tokens"]["output_total"]]),
            json!([status, tokens])
        );
    }
}

#[test]
fn a_short_key_changes_no_finish_reason_and_no_word_that_holds_it() {
    let run = StandIn::start(|_| chat_stream(4)).run("--requests 1 --api-key length");
    assert_eq!(run.records()[0]["reply"]["finish_reason"], "length");
    let run = StandIn::start(|_| reply(400, &[], "Bearer x exceeds the context"))
        .run("--requests 1 --api-key x");
    assert_eq!(run.records()[0]["outcome"]["message"], "Bearer [API key] exceeds the context");
}

#[test]
fn a_row_whose_model_the_server_lacks_is_found_before_the_load() {
    let (sim, folder) = (Sim::start("--mode flood"), sums());
    fs::write(
        folder.path().join("rows.jsonl"),
        r#"{"prompt": "Hi", "model": "lora-a", "max_tokens": 2}"#,
    )
    .unwrap();
    let run = |flags: &str| {
        Run::of(
            sim.run_command(&format!("--prompts rows.jsonl {flags}")).current_dir(folder.path()),
        )
    };
    assert_mentions(
        run("").refusal(),
        &["rows name the model \"lora-a\"", "--extra-body model:NAME"],
    );
    assert_eq!(run("--extra-body model:sim").summary()["requests"]["succeeded"], 1);
}
