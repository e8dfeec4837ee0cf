//! A sweep's folder: what replaces it, and what `report` makes of it.

use std::fs;

use serde_json::{Value, json};

use super::{PLAN, SERVER, Site};
use crate::support::{Printed, Sim, assert_mentions, finish, json, text, tokendyno};

fn report(site: &Site) -> Printed {
    finish(tokendyno("report --json").arg(site.out("")))
}

#[test]
fn earlier_results_stay_until_a_point_is_ready_to_replace_them() {
    let (sim, site) = (Sim::start("--mode flood"), Site::with(&[PLAN]));
    let flags = format!("--url {} --concurrency 1,2", sim.url);
    site.sweep(&flags, 0);
    let files = || {
        ["sweep.json", "sweep_summary.json", "points/c2/records.jsonl"]
            .map(|name| text(&site.out(name)))
    };
    let before = files();
    drop(sim);
    assert_mentions(
        &site.sweep(&format!("{flags} --overwrite"), 2).stderr,
        &["earlier results in out were kept"],
    );
    assert_eq!(files(), before);

    let sim = Sim::start("--mode flood");
    site.sweep(&format!("--url {} --concurrency 1,3 --requests 4 --overwrite", sim.url), 0);
    assert_eq!(
        (site.column("succeeded"), site.out("points/c2").exists()),
        (vec![json!(4); 2], false)
    );
}

#[test]
fn a_lost_summary_is_made_again_from_the_points() {
    let variants = r#"variants: {size: {small: , large: {args: [--max-running, "9"]}}}"#;
    for flags in [
        "--concurrency 1,2 --repeats 2 --slo e2e:p50:20s",
        "--search concurrency --search-range 1..3 --goodput e2e:20s",
    ] {
        let site = Site::with(&[PLAN, SERVER, variants]);
        site.sweep(flags, 0);
        let summary = json(&site.out("sweep_summary.json"));
        fs::remove_file(site.out("sweep_summary.json")).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&report(&site).stdout).unwrap(), summary);
    }
}

#[test]
fn a_point_that_lost_records_fails_the_report_and_is_measured_again() {
    let site = Site::with(&[PLAN, SERVER, "axes: {concurrency: [1, 2]}"]);
    site.sweep("", 0);
    let records = site.out("points/c2/records.jsonl");
    fs::write(&records, String::from_iter(text(&records).split_inclusive('\n').take(3))).unwrap();
    assert_eq!(
        (report(&site).code, site.column("status")),
        (Some(1), vec![json!("passed"), json!("failed")])
    );
    assert!(site.sweep("", 0).stderr.starts_with("Point 2 of 2"));
    fs::remove_dir_all(site.out("points/c1")).unwrap();
    assert_mentions(&report(&site).stderr, &["the point c1 is gone"]);
}

#[test]
fn a_search_that_was_killed_does_not_pass() {
    let site = Site::with(&[PLAN, SERVER]);
    site.sweep("--search concurrency --search-range 1..3 --goodput e2e:20s", 0);
    // As it stood after the first point.
    let mut summary = json(&site.out("sweep_summary.json"));
    (summary["searches"], summary["points"]) = (json!([]), json!([summary["points"][0]]));
    fs::write(site.out("sweep_summary.json"), summary.to_string()).unwrap();
    fs::remove_dir_all(site.out("points/c3")).unwrap();
    let reported = report(&site);
    assert_eq!(reported.code, Some(1));
    assert_mentions(&reported.stdout, &["the search was cut short"]);
}

#[test]
fn a_sweep_does_not_go_on_under_another_slo() {
    let site = Site::with(&[PLAN, SERVER]);
    site.sweep("", 0);
    assert_mentions(&site.sweep("--slo ttft:1us", 2).stderr, &["plan.slo was null"]);
}

#[test]
fn a_points_start_is_its_own() {
    let site = Site::with(&[&PLAN.replace("requests: 6", "duration: 1s"), SERVER]);
    site.sweep("--concurrency 1,2", 0);
    let [first, second] = ["c1", "c2"].map(|point| {
        let facts = json(&site.out(&format!("points/{point}/run.json")));
        let zero = facts["started_at"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_nanosecond();
        let [before, after] = [&facts["startup_ns"], &facts["end"]["elapsed_ns"]]
            .map(|ns| i128::from(ns.as_u64().unwrap()));
        zero - before..zero + after
    });
    assert!(first.end <= second.start, "{first:?} {second:?}");
}
