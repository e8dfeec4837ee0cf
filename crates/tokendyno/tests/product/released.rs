//! What version 1 promised: its flags, exit codes, stored keys and prompts, and that its files open.
//!
//! The fixtures were written by that release, and never change.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::evals::sums;
use crate::stored::assert_keeps;
use crate::support::{
    self, Run, Sim, copy_of, finish, json_lines, parse_lines, prompts_sent, text, tokendyno,
};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn reported(folder: &Path) -> Value {
    let printed = finish(tokendyno("report --json").arg(folder));
    assert_eq!(printed.code, Some(0), "{printed:#?}");
    serde_json::from_str(&printed.stdout).unwrap()
}

#[test]
fn every_flag_still_parses() {
    // Flags are read in order, so help is reached only if the flag before it was accepted.
    let parses = |command: &str, flag: &str| {
        finish(&mut tokendyno(&format!("{command} {flag} --help"))).code == Some(0)
    };
    assert!(!parses("run", "--no-such-flag") && !parses("run", "--duration=soon"));
    let (list, mut command, mut count) = (text(&fixture("release-v1/flags.txt")), "", 0);
    for line in list.lines() {
        match line.strip_suffix(':') {
            Some(name) => command = name,
            None => line.split_whitespace().for_each(|flag| {
                assert!(parses(command, flag), "{command} {flag}");
                count += 1;
            }),
        }
    }
    assert!(count > 750);
}

#[test]
fn exit_codes_keep_their_meaning() {
    let (healthy, broken) =
        (Sim::start("--ttft 20ms --itl 1ms"), Sim::start("--fault 500 --fault-after 1"));
    let run = "run --requests 2 --output-tokens 2 --url";
    let sweep = "sweep --requests 2 --output-tokens 2 --concurrency 1 --url";
    let profile = "profile --model sim --tokenizer builtin --osl 2 --request-count 2 --url";
    let serve = "bench serve --model sim --tokenizer builtin --random-output-len 2 --num-prompts 2 --base-url";
    for (command, server, more, code) in [
        (run, &healthy, "", 0),
        (run, &healthy, "--goodput ttft:1", 0),
        (run, &healthy, "--model absent", 2),
        (run, &healthy, "--no-such-flag", 2),
        (run, &broken, "", 1),
        (sweep, &healthy, "--goodput ttft:1", 0),
        (sweep, &healthy, "--model absent", 2),
        (sweep, &broken, "--no-preflight", 1),
        ("check --url", &healthy, "", 0),
        ("check --url", &broken, "", 2),
        ("eval gsm8k --data . --limit 2 --url", &healthy, "", 0),
        ("eval gsm8k --data . --limit 2 --url", &healthy, "--min-score 90%", 1),
        ("eval absent --url", &healthy, "", 2),
        (profile, &healthy, "", 0),
        (profile, &healthy, "--no-such-flag", 1),
        (profile, &broken, "", 1),
        (serve, &healthy, "", 0),
        (serve, &healthy, "--no-such-flag", 2),
        (serve, &broken, "", 1),
    ] {
        let (line, folder) = (format!("{command} {} {more}", server.url), sums());
        let printed = finish(tokendyno(&line).current_dir(folder.path()));
        assert_eq!(printed.code, Some(code), "{line}\n{printed:#?}");
    }
}

/// In a list, it is enough that one item has a key.
fn assert_has_keys(values: &[&Value], keys: &Value, place: &str) {
    let items =
        Vec::from_iter(values.iter().flat_map(|value| {
            value.as_array().map_or(std::slice::from_ref(*value), Vec::as_slice)
        }));
    for (key, inner) in keys.as_object().into_iter().flatten() {
        let found = Vec::from_iter(items.iter().filter_map(|item| item.get(key)));
        assert!(!found.is_empty(), "{place} has lost the key {key}");
        assert_has_keys(&found, inner, &format!("{place}.{key}"));
    }
}

#[test]
fn every_stored_file_keeps_its_keys() {
    let folder = sums();
    fs::copy(fixture("gate-v1.yaml"), folder.path().join("gate.yaml")).unwrap();
    let sim = Sim::from(
        tokendyno("sim --port 0 --ttft 20ms --itl 5ms --answers gsm8k --accuracy 100% --data")
            .arg(folder.path()),
    );
    for case in json_lines(&fixture("release-v1/keys.jsonl")) {
        let line = case["command"].as_str().unwrap().replace("URL", &sim.url);
        let printed = finish(tokendyno(&line).current_dir(folder.path()));
        assert_eq!(printed.code, Some(0), "{line}\n{printed:#?}");
        for (name, keys) in case["files"].as_object().unwrap() {
            let content = text(&folder.path().join(name));
            let stored = match name.rsplit('.').next() {
                Some("csv") => {
                    content.lines().next().unwrap().split(',').map(|column| (column, 0)).collect()
                }
                Some("jsonl") => parse_lines(&content).into(),
                _ => serde_json::from_str::<Value>(&content).unwrap(),
            };
            assert_has_keys(&[&stored], keys, name);
        }
    }
}

#[test]
fn a_seed_gives_the_prompts_that_it_gave() {
    let sim = Sim::start("--mode flood");
    for line in text(&fixture("release-v1/prompts.txt")).lines() {
        let (expected, flags) = line.split_once(' ').unwrap();
        let run = sim.run(&format!("--seed 7 --save-requests {flags}"));
        let mut prompts =
            Vec::from_iter(prompts_sent(&[run.path()]).into_iter().map(|(_, body)| {
                let body: Value = serde_json::from_str(&body).unwrap();
                body.get("messages").unwrap_or(&body["prompt"]).to_string()
            }));
        prompts.sort();
        let digest = Sha256::digest(prompts.concat());
        let found = String::from_iter(digest[..8].iter().map(|byte| format!("{byte:02x}")));
        assert_eq!(found, expected, "{flags}");
    }
}

#[test]
fn a_stored_run_at_a_rate_opens_whole_and_can_be_repeated() {
    let old = support::json(&fixture("rate-v1/summary.json"));
    let new = reported(copy_of(&fixture("rate-v1")).path());
    for part in ["verdict", "requests", "throughput", "goodput", "latency_ms", "tokens", "client"] {
        assert_keeps(&new[part], &old[part], part);
    }
    let sim = Sim::start("--ttft 1ms --itl 1ms");
    let repeat = Run::of(sim.run_command("").arg(fixture("rate-v1")));
    assert_eq!(repeat.summary()["requests"]["succeeded"], old["requests"]["succeeded"]);
    let goals = |run: &Path| support::json(&run.join("plan.json"))["plan"]["goals"].take();
    assert_eq!(goals(&repeat.path()), json!({ "ttft": 10.0, "tpot": 1.0, "e2e": null }));
}

#[test]
fn a_stored_evaluation_and_a_stored_gate_open_whole() {
    for (folder, result) in [("eval-v1", "score.json"), ("gate-v1", "gate.json")] {
        let (old, copy) = (support::json(&fixture(folder).join(result)), copy_of(&fixture(folder)));
        assert_keeps(&reported(copy.path()), &old, folder);
        assert!(copy.path().join("report.html").is_file());
    }
    let copy = copy_of(&fixture("eval-v1"));
    reported(copy.path());
    assert_eq!(text(&copy.path().join("answers.jsonl")), text(&fixture("eval-v1/answers.jsonl")));
}

#[test]
fn a_stored_sweep_or_search_opens_whole_and_measures_only_its_missing_point() {
    for (name, lost, kept) in [("sweep-v1", "c2", "c1"), ("search-v1", "c3", "c2")] {
        let (old, copy) =
            (support::json(&fixture(name).join("sweep_summary.json")), copy_of(&fixture(name)));
        assert_keeps(&reported(copy.path()), &old, name);

        fs::remove_dir_all(copy.path().join("points").join(lost)).unwrap();
        let file = fixture(name).with_extension("yaml");
        let resumed = finish(tokendyno("sweep").arg(file).arg("--out").arg(copy.path()));
        assert_eq!(resumed.code, Some(0), "{resumed:#?}");
        let records =
            |sweep: &Path, point| text(&sweep.join(format!("points/{point}/records.jsonl")));
        assert_eq!(records(copy.path(), kept), records(&fixture(name), kept));
        assert_eq!(records(copy.path(), lost).lines().count(), 3);
    }
}
