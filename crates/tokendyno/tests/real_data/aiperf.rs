//! Given aiperf's own records, our summary has the keys and the figures that aiperf wrote.

use std::ffi::OsString;
use std::fs;

use serde_json::Value;
use tempfile::TempDir;
use tokendyno_compat::aiperf::{Environment, Flags};
use tokendyno_record::{
    Cause, Chunk, ChunkKind, Ending, Failure, Outcome, Phase, Record, RunDirectory,
};

use crate::data;
use crate::support::{Sim, finish, json, json_lines, tokendyno};

const SUMMARY: &str = "profile_export_aiperf.json";
/// Leaves room for the warm-up before the measurement.
const START_NS: u64 = 600_000_000_000;

fn record(line: &Value, origin_ns: u64) -> Record {
    let mut record = Record::default();
    let time = |name: &str| line["metadata"][name].as_u64().map(|at_ns| at_ns - origin_ns);
    let metric = |name: &str| &line["metrics"][name]["value"];
    if line["metadata"]["benchmark_phase"] == "warmup" {
        record.request.phase = Phase::Warmup;
    }
    if line.get("error").is_some() {
        record.outcome = Outcome::Failed(Failure::new(Cause::HttpStatus, "failed"));
    }
    let times = &mut record.times;
    (times.due_ns, times.ended_ns) =
        (time("credit_issued_ns").unwrap(), time("request_end_ns").unwrap());
    (times.sent_ns, times.answered_ns) = (time("request_start_ns"), time("request_ack_ns"));
    times.written_ns = times.sent_ns;
    let count = |name| metric(name).as_u64().map(|count| count as u32);
    let usage = &mut record.reply.usage;
    (usage.input, usage.output) = (count("input_sequence_length"), count("output_sequence_length"));
    usage.cached = count("usage_prompt_cache_read_tokens");
    record.request.max_tokens = usage.output.unwrap_or(0);
    let gaps = metric("inter_chunk_latency").as_array().into_iter().flatten();
    let mut at_ns = 0;
    for gap_ms in [metric("time_to_first_token")].into_iter().chain(gaps).filter_map(Value::as_f64)
    {
        at_ns += (gap_ms * 1e6).round() as u64;
        record.reply.timeline.push(Chunk { at_ns, kind: ChunkKind::Answer, tokens: None });
    }
    record
}

/// Our summary and aiperf's. A run of one request provides the folder, and gets aiperf's records.
fn summaries(sample: &str) -> [Value; 2] {
    let (sample, folder) = (data("aiperf-artifacts").join(sample), TempDir::new().unwrap());
    let (theirs, sim) = (json(&sample.join(SUMMARY)), Sim::start("--ttft 1ms --itl 1ms"));
    let words = format!(
        "--url {} --model sim --tokenizer builtin --request-count 1 --osl 2 --streaming \
         --use-server-token-count --no-server-metrics --artifact-dir {}",
        sim.url,
        folder.path().display()
    );
    assert_eq!(finish(&mut tokendyno(&format!("profile {words}"))).code, Some(0));
    let path = fs::read_dir(folder.path().join("tokendyno")).unwrap().next().unwrap().unwrap();
    let run = RunDirectory::open(&path.path()).unwrap();
    let mut summary = tokendyno_analysis::summarize(&run).unwrap();
    if theirs["is_complete"] == false {
        summary.ending = Some(Ending::Interrupted);
    }

    let [start_ns, end_ns] = ["start_time", "end_time"].map(|key| {
        let time: jiff::Timestamp = format!("{}Z", theirs[key].as_str().unwrap()).parse().unwrap();
        time.as_nanosecond() as u64
    });
    let (origin_ns, lines) =
        (start_ns - START_NS, json_lines(&sample.join("profile_export.jsonl")));
    let stored = |line| serde_json::to_string(&record(line, origin_ns)).unwrap() + "\n";
    fs::write(run.path().join("records.jsonl"), String::from_iter(lines.iter().map(stored)))
        .unwrap();
    let mut facts = run.facts().unwrap().unwrap();
    let end = facts.end.as_mut().unwrap();
    (end.elapsed_ns, end.records) = (end_ns - origin_ns, Some(lines.len() as u64));
    facts.measuring_ns = Some(START_NS);
    run.write_facts(&facts).unwrap();

    let arguments = Vec::from_iter(words.split_whitespace().map(OsString::from));
    let profile = Flags::read(&arguments).unwrap().resolve(Environment(&|_| None)).unwrap();
    profile.artifacts.write(&run, &summary, ["", ""]).unwrap();
    [json(&folder.path().join(SUMMARY)), theirs]
}

/// Returns how many figures it compared. aiperf holds its times as floats, to 256 ns.
fn assert_figures_agree(ours: &Value, theirs: &Value, prefixes: &[&str]) -> usize {
    let figures = theirs.as_object().unwrap().iter();
    let chosen = figures.filter(|(name, _)| prefixes.iter().any(|start| name.starts_with(start)));
    let compare = |(name, figure): &(&String, &Value)| {
        let (found, expected) = (ours[name].as_object().expect(name), figure.as_object().unwrap());
        assert_eq!((found.len(), &found["unit"]), (expected.len(), &expected["unit"]), "{name}");
        let rounding = if expected["unit"] == "ms" { 256e-6 } else { 0.0 };
        for (stat, value) in expected.iter().filter(|(stat, _)| *stat != "unit") {
            let (found, value) = (found[stat].as_f64().unwrap(), value.as_f64().unwrap());
            assert!(
                (found - value).abs() <= 1e-4 * value + rounding,
                "{name}.{stat}: {found} for {value}"
            );
        }
    };
    chosen.inspect(compare).count()
}

#[test]
fn the_figures_that_are_weighted_by_time_are_aiperfs() {
    let [ours, theirs] = summaries("aiperf_artifacts");
    let prefixes = ["effective_", "active_", "tokens_in_flight"];
    assert_eq!(assert_figures_agree(&ours, &theirs, &prefixes), 15);
    let warmup = |summary: &Value| summary["warmup_metrics"].clone();
    assert_eq!(assert_figures_agree(&warmup(&ours), &warmup(&theirs), &["active_"]), 5);
    // These two come from the traces, which the records here do not name.
    let missing = theirs.as_object().unwrap().keys().filter(|key| ours.get(key).is_none());
    let mut missing = Vec::from_iter(missing);
    missing.sort();
    assert_eq!(missing, ["branch_stats", "theoretical_prefix_cache_hit"]);
}

#[test]
fn failed_requests_count_where_they_do_in_aiperf() {
    let [ours, theirs] = summaries("threshold-exceeded");
    let adjusted = ["adj_request", "adj_time", "adj_inter", "adj_decode", "adj_effective"];
    assert_eq!(assert_figures_agree(&ours, &theirs, &adjusted), 5);
    let others = ["active_", "effective_", "tokens_in", "credit_to_start", "context_overflow"];
    assert_eq!(assert_figures_agree(&ours, &theirs, &others), 17);
    // aiperf times these by another reading of the clock than the end that its records have.
    for name in ["adj_full_decode_duration", "adj_full_response_inter_token_latency"] {
        let ratio = ours[name]["p50"].as_f64().unwrap() / theirs[name]["p50"].as_f64().unwrap();
        assert!((ratio - 1.0).abs() < 0.01, "{name}");
    }
}
