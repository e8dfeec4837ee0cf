//! `run` against a server that shows what it was sent.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::stand_in;
use crate::support::{Run, assert_mentions, text, tokendyno, warning_kinds};

const KEY: &str = "sk-do-not-print-0123456789";
const ONE: &str = "--no-preflight --model m --tokenizer builtin --requests 1 --output-tokens 1";

/// A request's head and body, in return for which a server gives a status and a body.
type Answer = dyn Fn(&str, &str) -> (u16, String) + Send + Sync;

fn serve(tls: Option<Arc<rustls::ServerConfig>>, answer: Arc<Answer>) -> u16 {
    stand_in::serve_on(tls, move |asked| {
        let (status, body) = if asked.head.starts_with("GET") {
            (404, String::new())
        } else {
            answer(&asked.head, &asked.body)
        };
        stand_in::reply(status, &[], &body)
    })
}

fn success(content: &str) -> (u16, String) {
    (
        200,
        json!({ "choices": [{ "message": { "content": content }, "finish_reason": "length" }] })
            .to_string(),
    )
}

#[test]
fn a_request_has_the_key_the_conversation_headers_and_the_forced_length() {
    let (sender, seen) = mpsc::channel();
    let port = serve(
        None,
        Arc::new(move |head, body| {
            sender.send((head.to_owned(), serde_json::from_str::<Value>(body).unwrap())).unwrap();
            success("a")
        }),
    );
    let mut command = tokendyno(&format!("run --url http://127.0.0.1:{port} {ONE}"));
    Run::of(command.env("OPENAI_API_KEY", KEY)).summary();
    let (head, mut body) = seen.try_iter().last().unwrap();
    let bearer = format!("Authorization: Bearer {KEY}\r\n");
    assert_mentions(
        &head,
        &[
            "POST /v1/chat/completions ",
            &bearer,
            "X-Request-ID",
            "X-Correlation-ID",
            "X-Session-Affinity",
        ],
    );
    body["messages"][0]["content"].take();
    let expected = json!({
        "model": "m", "messages": [{ "role": "user", "content": null }], "max_completion_tokens": 1,
        "ignore_eos": true, "stream": true, "stream_options": { "include_usage": true },
    });
    assert_eq!(body, expected);
}

#[test]
fn a_key_that_the_server_repeats_reaches_no_file_and_no_screen() {
    let echoes: [Arc<Answer>; 2] =
        [Arc::new(|head, _| (500, head.into())), Arc::new(|head, _| success(head))];
    for echo in echoes {
        let port = serve(None, echo);
        let flags =
            format!("run --url http://127.0.0.1:{port} {ONE} --save-replies --api-key {KEY}");
        let run = Run::of(&mut tokendyno(&flags));
        let entries = ["", "charts"]
            .into_iter()
            .flat_map(|name| fs::read_dir(run.path().join(name)).into_iter().flatten());
        let files = entries
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_file())
            .map(|path| text(&path));
        let all: String =
            files.chain([run.printed.stdout.clone(), run.printed.stderr.clone()]).collect();
        assert!(all.contains("Authorization: Bearer") && !all.contains(KEY), "{all}");
    }
}

#[test]
fn a_servers_control_characters_do_not_reach_the_terminal() {
    let port = serve(None, Arc::new(|_, _| (500, "\x1b[2Jwiped".into())));
    let run = Run::of(&mut tokendyno(&format!("run --url http://127.0.0.1:{port} {ONE}")));
    let all = format!("{}{}", run.printed.stdout, run.printed.stderr);
    assert!(all.contains("wiped") && !all.contains('\x1b'));
}

#[test]
fn https_trusts_the_systems_roots_and_no_others() {
    let (certificate, tls) = stand_in::self_signed();
    let port = serve(Some(tls), Arc::new(|_, _| success("a")));
    let folder = TempDir::new().unwrap();
    let roots = folder.path().join("roots.pem");
    fs::write(&roots, certificate).unwrap();

    let command = || {
        tokendyno(&format!(
            "run --url https://localhost:{port} {}",
            ONE.replace("--no-preflight", "")
        ))
    };
    assert_mentions(Run::of(&mut command()).refusal(), &["SSL_CERT_FILE"]);
    assert_eq!(Run::of(command().arg("--insecure")).summary()["requests"]["succeeded"], 1);
    assert_eq!(
        Run::of(command().env("SSL_CERT_FILE", &roots)).summary()["requests"]["succeeded"],
        1
    );
}

/// Serves whole replies whose usage depends on their number.
fn serve_usage(usage: impl Fn(u32) -> Value + Send + Sync + 'static) -> u16 {
    let served = AtomicU32::new(0);
    let answer = move |_: &str, _: &str| {
        let mut reply: Value = serde_json::from_str(&success("a").1).unwrap();
        reply["usage"] = usage(served.fetch_add(1, Relaxed));
        (200, reply.to_string())
    };
    serve(None, Arc::new(answer))
}

#[test]
fn a_reply_that_leaves_out_its_cached_tokens_is_a_miss() {
    let port = serve_usage(|number| {
        let details = (number % 2 == 1).then(|| json!({ "cached_tokens": 16 }));
        json!({ "prompt_tokens": 32, "completion_tokens": 80, "prompt_tokens_details": details })
    });
    let flags =
        format!("run --url http://127.0.0.1:{port} {}", ONE.replace("requests 1", "requests 4"));
    let summary = Run::of(&mut tokendyno(&flags)).summary();
    assert_eq!(summary["cache"]["observed_hit_rate"], 0.25);
    assert_mentions(&warning_kinds(&summary).join(" "), &["long_outputs", "not_streamed"]);
}

#[test]
fn a_server_that_goes_silent_is_pointed_out() {
    let port = serve_usage(|number| {
        if number > 0 {
            thread::sleep(std::time::Duration::MAX);
        }
        Value::Null
    });
    let flags = format!(
        "run --url http://127.0.0.1:{port} {}",
        ONE.replace("requests 1", "duration 1s --grace 2s")
    );
    let summary = Run::of(&mut tokendyno(&flags)).summary_after(1);
    assert!(warning_kinds(&summary).contains(&"stalled"));
    assert_eq!(summary["requests"]["hung"], 1);
}
