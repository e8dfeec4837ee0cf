//! `eval` against the simulated server and stand-ins.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::stand_in::{StandIn, reply};
use crate::support::{Printed, Sim, assert_mentions, finish, json, json_lines, text, tokendyno};

/// A folder with sums in GSM8K's form.
pub fn sums() -> TempDir {
    let folder = TempDir::new().unwrap();
    for (file, rows) in [("test.jsonl", 0..40), ("train.jsonl", 100..130)] {
        let row = |number: u32| {
            format!(
                "{}\n",
                json!({ "question": format!("What is {number} plus 1000?"), "answer": format!("Add.\n#### 1,{number:03}") })
            )
        };
        fs::write(folder.path().join(file), String::from_iter(rows.map(row))).unwrap();
    }
    folder
}

fn eval(folder: &TempDir, flags: &str) -> Printed {
    finish(tokendyno(&format!("eval {flags}")).current_dir(folder.path()))
}

fn chat(content: &str, finish: &str) -> String {
    reply(
        200,
        &[],
        &json!({ "choices": [{ "message": { "content": content }, "finish_reason": finish }] })
            .to_string(),
    )
}

#[test]
fn every_protocol_finds_the_accuracy_and_writes_its_file() {
    let data = sums();
    let sim = Sim::from(
        tokendyno(
            "sim --port 0 --mode flood --reasoning-tokens 5 --answers gsm8k --accuracy 75% --data",
        )
        .arg(data.path()),
    );
    for protocol in ["tokendyno", "aisbench", "lm-eval", "inferencex"] {
        let printed = eval(
            &data,
            &format!("gsm8k --url {} --data . --protocol {protocol} --out {protocol}", sim.url),
        );
        assert_eq!(printed.code, Some(0), "{printed:#?}");
        assert_mentions(&printed.stdout, &["75.00%, 30 of 40; 95% interval 59.8% to 85.8%"]);
        let last_word = |label: &str| {
            printed
                .stdout
                .lines()
                .find(|line| line.starts_with(label))
                .unwrap()
                .split(' ')
                .next_back()
                .unwrap()
        };
        match protocol {
            "tokendyno" => assert_mentions(&printed.stdout, &["TTFT", "aisbench would misgrade 0"]),
            "aisbench" => assert_eq!(
                text(&data.path().join(last_word("write csv"))),
                "dataset,version,metric,mode,vllm-api-general-chat\ngsm8k,7cd45e,accuracy,gen,75.00\n"
            ),
            _ => {
                assert_eq!(
                    json(&data.path().join(last_word("lm-eval")))["results"]["gsm8k"]["exact_match,flexible-extract"],
                    0.75
                );
                assert_mentions(&printed.stdout, &["drawn from 30 training rows"]);
            }
        }
    }
    drop(sim);
    assert_eq!(
        eval(&data, "gsm8k --grade tokendyno --protocol lm-eval --min-score 75%").code,
        Some(0)
    );
    assert_eq!(eval(&data, "gsm8k --grade tokendyno --min-score 76%").code, Some(1));
}

#[test]
fn each_kind_of_miss_is_counted_apart_and_a_second_run_asks_only_what_failed() {
    let (data, is_mended) = (sums(), Arc::new(AtomicBool::new(false)));
    let mended = Arc::clone(&is_mended);
    let server = StandIn::start(move |asked| {
        match asked.body.split_once("What is ").map(|(_, rest)| &rest[..1]) {
            _ if asked.target() != "/v1/chat/completions" => reply(404, &[], ""),
            Some("1") => chat("so far 1001", "length"),
            Some("2") => chat("I cannot say.", "stop"),
            Some("3") if !mended.load(Relaxed) => reply(400, &[], "no"),
            Some("3") => chat("#### 1003", "stop"),
            _ => chat("It is 1,000.", "stop"),
        }
    });
    let command =
        format!("gsm8k --url {} --model m --data . --limit 5 --out out --json", server.url);
    let counts = |printed: &Printed| {
        let all: Value =
            serde_json::from_str(&printed.stdout).unwrap_or_else(|_| panic!("{printed:#?}"));
        assert_eq!(all["others"][0]["right_marked_wrong"], 1);
        json!([
            printed.code,
            (["correct", "wrong", "truncated", "unreadable", "failed"]
                .map(|kind| &all["scores"][0][kind]))
        ])
    };
    assert_eq!(counts(&eval(&data, &command)), json!([1, [1, 1, 1, 1, 1]]));
    is_mended.store(true, Relaxed);
    server.take_log();
    assert_eq!(counts(&eval(&data, &command)), json!([0, [2, 1, 1, 1, 0]]));
    assert_eq!(server.take_log().iter().filter(|asked| asked.body.contains("What is ")).count(), 1);
    assert_eq!(json_lines(&data.path().join("out/answers.jsonl"))[3]["answer"], "#### 1003");
    assert_mentions(
        &eval(&data, &format!("{command} --max-tokens 9")).stderr,
        &["max_tokens was 8192, and is now 9"],
    );
}

#[test]
fn each_protocol_sends_its_tools_fields() {
    let (data, server) = (sums(), StandIn::start(|_| chat("1", "stop")));
    for (protocol, messages, fields) in [
        (
            "aisbench --max-tokens 512",
            1,
            json!({ "model": "m", "stream": false, "max_tokens": 512, "temperature": 0.6, "ignore_eos": false }),
        ),
        (
            "lm-eval",
            11,
            json!({ "model": "m", "max_tokens": 256, "temperature": 0.0, "stop": ["Question:", "</s>", "<|im_end|>"], "seed": 1234 }),
        ),
        (
            "inferencex",
            11,
            json!({ "model": "m", "max_tokens": 12288, "temperature": 0, "stop": ["</s>", "<|im_end|>"], "seed": 1234, "top_p": 1 }),
        ),
    ] {
        eval(
            &data,
            &format!(
                "gsm8k --url {} --model m --data . --limit 1 --protocol {protocol}",
                server.url
            ),
        );
        let mut body: Value = serde_json::from_str(
            &server.take_log().iter().find(|asked| asked.body.contains("What is 0")).unwrap().body,
        )
        .unwrap();
        assert_eq!(
            body.as_object_mut().unwrap().remove("messages").unwrap().as_array().unwrap().len(),
            messages
        );
        assert_eq!(body, fields);
    }
}

#[test]
fn a_task_of_ones_own_is_a_small_file() {
    let folder = TempDir::new().unwrap();
    let task = "dataset: capitals.csv\nprompt: 'Name the capital of {country}.'\nanswer: capital\nextract: { last: 'Answer: (.+)' }\ncompare: ignore_case\n";
    fs::write(folder.path().join("capitals.csv"), "Country;Capital\r\nPeru;Lima\r\nTogo;Lomé\r\n")
        .unwrap();
    fs::write(folder.path().join("task.yaml"), task).unwrap();
    let sim = Sim::from(
        tokendyno("sim --port 0 --mode flood --answers task.yaml --accuracy 1")
            .current_dir(folder.path()),
    );
    let command = format!("task.yaml --url {}", sim.url);
    assert_mentions(&eval(&folder, &command).stdout, &["100.00%, 2 of 2"]);
    for (from, to, said) in [
        ("{country}", "{land}", "capitals.csv, line 2: it has no land"),
        ("(.+)", "(.+", "line 4 (extract)"),
        ("compare", "compair", "did you mean compare"),
    ] {
        fs::write(folder.path().join("task.yaml"), task.replace(from, to)).unwrap();
        let printed = eval(&folder, &command);
        assert_eq!(printed.code, Some(2));
        assert_mentions(&printed.stderr, &[said]);
    }
}

#[test]
fn a_dataset_comes_from_its_home_once() {
    let hub = StandIn::start(|asked| match asked.target().rsplit_once("/aime2025-") {
        Some((
            "/datasets/opencompass/AIME2025/resolve/main"
            | "/datasets/opencompass/AIME2025/resolve/0123456789012345678901234567890123456789",
            part,
        )) => reply(
            200,
            &[("X-Repo-Commit", &"0123456789".repeat(4))],
            &json!({ "question": format!("Solve part {part}"), "answer": "7" }).to_string(),
        ),
        _ => reply(404, &[], ""),
    });
    let (folder, server) =
        (TempDir::new().unwrap(), StandIn::start(|_| chat("\\boxed{7}", "stop")));
    for is_first in [true, false] {
        let mut command = tokendyno(&format!("eval aime2025 --url {} --model m", server.url));
        let printed = finish(
            command
                .env("HF_ENDPOINT", &hub.url)
                .env("HF_HOME", folder.path())
                .current_dir(folder.path()),
        );
        assert!(printed.stdout.contains("100.00%, 2 of 2"), "{printed:#?}");
        assert_eq!(hub.take_log().is_empty(), !is_first);
    }
}
