//! InferenceX's command with real tokenizers, and its prompts encoded again by an independent one.

use serde_json::Value;
use tempfile::TempDir;

use crate::oracle::Oracle;
use crate::support::{Run, Sim, finish, json, json_lines, tokendyno};
use crate::{data, tokenizer_folder};

#[test]
fn every_prompt_is_as_long_as_the_result_says() {
    let sim = Sim::start("--mode flood");
    for (family, template) in
        [("qwen3.5", ""), ("kimi-k2.5", ""), ("deepseek-v3", ""), ("deepseek-v4", "--dsv4")]
    {
        let (folder, oracle) = (TempDir::new().unwrap(), Oracle::of(family));
        for framing in [format!("--use-chat-template {template}"), String::new()] {
            let flags = "--no-preflight --model sim --dataset-name random --random-input-len 4096 --random-output-len 1 --num-prompts 40 --max-concurrency 4";
            let mut command = tokendyno(&format!(
                "benchmark-serving {flags} --base-url {} {framing} --save-result --result-filename r.json",
                sim.url
            ));
            let printed = finish(
                command.arg("--tokenizer").arg(tokenizer_folder(family)).current_dir(folder.path()),
            );
            assert_eq!(printed.code, Some(0), "{printed:#?}");
            let result = json(&folder.path().join("r.json"));
            let stored = folder.path().join(result["tokendyno"]["run"].as_str().unwrap());
            let again = Run::of(
                tokendyno("run --no-preflight --save-requests --concurrency 1").arg(stored),
            );
            let bodies = json_lines(&again.path().join("requests.jsonl"));
            let lengths = Value::from_iter(
                bodies
                    .iter()
                    .map(|line| oracle.encode(line["body"]["prompt"].as_str().unwrap()).len()),
            );
            assert!(
                !json(&again.path().join("plan.json"))["findings"]
                    .to_string()
                    .contains("merges across"),
                "{family}"
            );
            assert_eq!(lengths, result["input_lens"], "{family} {framing}");
            assert!(
                lengths.as_array().unwrap().iter().all(|length| length
                    .as_u64()
                    .unwrap()
                    .abs_diff(4096)
                    <= 1),
                "{family} {framing}: {lengths}"
            );
        }
    }
}

#[test]
fn real_sharegpt_and_mooncake_files_are_read() {
    let sim = Sim::start("--mode flood");
    let chats =
        Run::of(sim.run_command("--concurrency 4 --prompts").arg(data("sharegpt/sample.json")));
    assert!(chats.summary()["requests"]["succeeded"].as_u64() > Some(80));
    let flags = "--no-fixed-schedule --concurrency 4 --max-traces 50 --trace";
    let rows = Run::of(sim.run_command(flags).arg(data("mooncake/conversation_trace.jsonl")));
    assert_eq!(rows.summary()["requests"]["succeeded"], 50);
}
