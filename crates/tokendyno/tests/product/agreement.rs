//! `tokenizer check` against servers that tokenize wrongly, each in its own way.

use serde_json::{Value, json};
use tokendyno_tokenizer::{Chat, Tokenizer};

use crate::model::{self, BOS};
use crate::stand_in::{StandIn, reply};
use crate::support::{Printed, Sim, assert_mentions, finish, tokendyno};

type Fault = fn(Vec<u32>) -> Vec<u32>;

const SOUND: Fault = |ids| ids;
const SHIFTED: Fault = |ids| ids.into_iter().map(|id| id - u32::from(id == 259)).collect();
const EXTRA_BOS: Fault = |ids| [vec![BOS], ids].concat();
const FIVEFOLD: Fault = |ids| ids.repeat(5);

#[derive(Clone, Copy)]
enum Kind {
    Vllm,
    LlamaCpp,
    Tgi,
    UsageOnly,
    Mute,
}

fn server(kind: Kind, fault: Fault) -> StandIn {
    let tokenizer = Tokenizer::from_folder(model::folder().path()).unwrap();
    StandIn::start(move |asked| {
        let body: Value = serde_json::from_str(&asked.body).unwrap_or_default();
        let ids = |key: &str, adds_bos: bool| {
            let ids = match (body["messages"].as_array(), body[key].as_str()) {
                (Some(messages), _) => tokenizer.encode_chat(&Chat::to_answer(messages.clone())),
                (_, text) if adds_bos => tokenizer.encode_with_special_tokens(text?),
                (_, text) => tokenizer.encode(text?),
            };
            Some(fault(ids.unwrap()))
        };
        let answer = match (kind, asked.target()) {
            (Kind::Vllm, "/tokenize") => ids("prompt", body["add_special_tokens"] != false)
                .map(|ids| json!({ "tokens": ids })),
            (Kind::LlamaCpp, "/tokenize") => Some(
                json!({ "tokens": ids("content", body["add_special"] == true).unwrap_or_default() }),
            ),
            (Kind::Tgi, "/tokenize") => {
                ids("inputs", true).map(|ids| ids.iter().map(|id| json!({ "id": id })).collect())
            }
            (Kind::UsageOnly, "/v1/completions" | "/v1/chat/completions") => {
                ids("prompt", true).map(|ids| json!({ "usage": { "prompt_tokens": ids.len() } }))
            }
            _ => None,
        };
        answer.map_or_else(|| reply(404, &[], ""), |answer| reply(200, &[], &answer.to_string()))
    })
}

fn check(url: &str, flags: &str) -> Printed {
    let folder = model::folder();
    finish(
        tokendyno(&format!("tokenizer check --url {url} {flags} --tokenizer")).arg(folder.path()),
    )
}

/// The exit code, and the cause of the first difference.
fn verdict(kind: Kind, fault: Fault) -> (Option<i32>, Value) {
    let printed = check(&server(kind, fault).url, "--json");
    let report: Value = serde_json::from_str(&printed.stdout).unwrap();
    let causes =
        report["findings"].as_array().unwrap().iter().find_map(|finding| finding.get("cause"));
    (printed.code, causes.cloned().unwrap_or_default())
}

#[test]
fn each_fault_is_caught_and_named_through_each_tokenize_route() {
    for kind in [Kind::Vllm, Kind::LlamaCpp, Kind::Tgi] {
        assert_eq!(verdict(kind, SOUND), (Some(0), Value::Null));
        for (fault, cause) in
            [(SHIFTED, "shifted_markers"), (EXTRA_BOS, "extra_bos"), (FIVEFOLD, "wrong_pipeline")]
        {
            assert_eq!(verdict(kind, fault), (Some(1), cause.into()));
        }
    }
}

#[test]
fn the_first_difference_is_shown() {
    let printed = check(&server(Kind::Vllm, SHIFTED).url, "");
    assert_mentions(
        &printed.stdout,
        &["at token 5 of markers", "[259] [\"<a>\"]", "[258]", "shifted", "FAILED"],
    );
}

#[test]
fn without_a_route_counts_are_compared_and_without_those_nothing_passes() {
    assert_eq!(verdict(Kind::UsageOnly, EXTRA_BOS), (Some(1), "extra_bos".into()));
    assert_eq!(verdict(Kind::UsageOnly, FIVEFOLD), (Some(1), "wrong_pipeline".into()));
    assert_mentions(
        &check(&server(Kind::UsageOnly, SHIFTED).url, "").stdout,
        &["ids were not compared"],
    );
    assert_eq!(verdict(Kind::Mute, SOUND), (Some(2), Value::Null));
}

#[test]
fn a_key_that_the_server_repeats_is_not_shown() {
    let echo = StandIn::start(|asked| reply(500, &[], asked.header("authorization").unwrap()));
    let printed = check(&echo.url, "--api-key sk-do-not-print-0123456789");
    assert!(printed.stdout.contains("Bearer") && !printed.stdout.contains("do-not-print"));
}

#[test]
fn sim_agrees_on_every_sample_and_names_its_tokenizer() {
    let folder = model::folder();
    let sim = Sim::from(tokendyno("sim --port 0 --tokenizer").arg(folder.path()));
    let printed = finish(&mut tokendyno(&format!("tokenizer check --url {}", sim.url)));
    assert_eq!(
        (printed.code, printed.stdout.matches("same, ").count()),
        (Some(0), 6),
        "{printed:?}"
    );
}

#[test]
fn a_busy_server_or_a_template_that_fails_is_no_pass() {
    let busy = StandIn::start(|asked| {
        reply(if asked.head.starts_with("GET") { 404 } else { 503 }, &[], "loading")
    });
    assert_mentions(&check(&busy.url, "").stderr, &["not ready", "HTTP 503 loading"]);
    let template = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&template, "{{ raise_exception('no') }}").unwrap();
    let printed = check(
        &server(Kind::UsageOnly, SOUND).url,
        &format!("--chat-template {}", template.path().display()),
    );
    assert_eq!(printed.code, Some(2), "{printed:?}");
}

#[test]
fn a_context_limit_is_read_under_each_servers_name_for_it() {
    for (mut entry, code) in [
        (json!({ "max_model_len": 2048 }), 2),
        (json!({ "context_window": 2048 }), 2),
        (json!({ "context_length": 2048, "max_model_len": null, "meta": "odd" }), 2),
        (json!({ "max_context_length": 2048 }), 2),
        (json!({ "meta": { "n_ctx": 2048 } }), 2),
        (json!({ "meta": { "n_ctx_train": 2048 }, "context_window": 0 }), 0),
    ] {
        entry["id"] = "m".into();
        let list = json!({ "data": [entry] }).to_string();
        let server = StandIn::start(move |asked| {
            let choice = json!({ "delta": { "content": "a" }, "finish_reason": "length" });
            let events = format!("data: {}\n\ndata: [DONE]\n\n", json!({ "choices": [choice] }));
            match asked.target() {
                "/v1/models" => reply(200, &[], &list),
                "/v1/chat/completions" => {
                    reply(200, &[("Content-Type", "text/event-stream")], &events)
                }
                _ => reply(404, &[], ""),
            }
        });
        let flags = format!("check --url {} --tokenizer builtin --input-tokens 8192", server.url);
        let printed = finish(&mut tokendyno(&flags));
        let names_the_limit = (printed.stdout.clone() + &printed.stderr).contains("048");
        assert_eq!(printed.code, Some(code), "{entry} {printed:#?}");
        assert!(code == 0 || names_the_limit, "{entry} {printed:#?}");
    }
}
