//! The server's own metrics, from endpoints that misbehave.

mod drain;
mod keys;
mod labels;

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use serde_json::{Value, json};

use crate::stand_in::{self, StandIn};
use crate::support::{
    Run, Running, Sim, assert_mentions, text, tokendyno, wait_for, warning_kinds,
};

/// Gives each page in turn, and then the last one for ever. An empty page is an error.
fn endpoint(path: &'static str, pages: Vec<String>) -> StandIn {
    let asked_before = AtomicUsize::new(0);
    StandIn::start(move |asked| {
        if asked.target() != path {
            return stand_in::reply(200, &[], "[{}]");
        }
        let page = &pages[asked_before.fetch_add(1, Relaxed).min(pages.len() - 1)];
        stand_in::reply(if page.is_empty() { 503 } else { 200 }, &[], page)
    })
}

fn page(counters: &[(&str, u32)], gauges: &[(&str, f64)]) -> String {
    let counters = counters.iter().map(|(name, value)| {
        format!("# TYPE {name}_total counter\n{name}_total{{a=\"b\"}} {value}\n")
    });
    counters
        .chain(gauges.iter().map(|(name, value)| format!("# TYPE {name} gauge\n{name} {value}\n")))
        .collect()
}

/// A run against a server that has no metrics of its own, which lasts until each endpoint gave `scrapes`.
fn summary(endpoints: &[&StandIn], scrapes: usize) -> Value {
    let urls: Vec<_> = endpoints.iter().map(|endpoint| endpoint.url.as_str()).collect();
    let counters: Vec<_> = endpoints.iter().map(|endpoint| endpoint.counter()).collect();
    let server = crate::profile::server(move |_| {
        while counters.iter().any(|asked| asked() <= scrapes) {
            std::thread::yield_now();
        }
        None
    });
    let flags = format!(
        "--url {} --model m --tokenizer builtin --requests 1 --scrape-interval 10ms --server-metrics {}",
        server.url,
        urls.join(",")
    );
    Run::of(&mut tokendyno(&format!("run --no-preflight {flags}"))).summary()
}

/// A server that gives `page` for the target of each GET, and `generate` for the rest.
fn get_or_post(
    page: impl Fn(&str) -> String + Send + Sync + 'static,
    generate: impl Fn() -> String + Send + Sync + 'static,
) -> StandIn {
    StandIn::start(
        move |asked| {
            if asked.head.starts_with("GET") { page(asked.target()) } else { generate() }
        },
    )
}

fn answer() -> String {
    let choice = json!({ "message": { "content": "a" }, "finish_reason": "length" });
    stand_in::reply(200, &[], &json!({ "choices": [choice] }).to_string())
}

/// A server whose page is empty until its first request, so each counter rises by its value.
struct Engine(StandIn);

impl Engine {
    fn showing(page: &str) -> Self {
        let (page, has_served) = (page.to_owned(), Arc::new(AtomicBool::new(false)));
        let is_shown = Arc::clone(&has_served);
        Self(get_or_post(
            move |_| stand_in::reply(200, &[], if is_shown.load(Relaxed) { &page } else { "" }),
            move || {
                has_served.store(true, Relaxed);
                answer()
            },
        ))
    }

    fn run(&self, flags: &str) -> Run {
        let plan = "--no-preflight --model m --tokenizer builtin --requests 1";
        Run::of(&mut tokendyno(&format!("run --url {} {plan} {flags}", self.0.url)))
    }

    fn figures(&self) -> Value {
        self.run("").summary()["server"].take()
    }
}

#[test]
fn counters_add_up_over_endpoints_resets_late_series_and_an_endpoint_that_goes_away() {
    let hits = |hits, queries| {
        page(&[("vllm:prefix_cache_hits", hits), ("vllm:prefix_cache_queries", queries)], &[])
    };
    // The first pages repeat, since the run begins some time after the first scrape.
    let pages = |first: String, rest: &[String]| [vec![first; 40], rest.to_vec()].concat();
    let restarted = endpoint(
        "/metrics",
        pages(
            hits(100, 100),
            &[
                hits(110, 140),
                hits(5, 10),
                hits(15, 20) + &page(&[("vllm:num_preemptions", 3)], &[]),
            ],
        ),
    );
    let gone = endpoint("/metrics", pages(hits(0, 0), &[hits(25, 40), String::new()]));
    let summary = summary(&[&restarted, &gone], 44);
    let server = &summary["server"];
    assert_eq!(
        (&server["endpoints"], &server["prefix_hit_rate"], &server["preemptions"]),
        (&json!(2), &json!(0.5), &json!(3.0))
    );
    assert_mentions(
        &summary["warnings"].to_string(),
        &[&format!("{}/metrics were reset", restarted.url), "HTTP 503"],
    );
}

#[test]
fn sglang_and_tensorrt_llm_give_the_same_figures_under_their_own_names() {
    let sglang = |step: u32| {
        let counters = [("sglang:cached_tokens", 3 * step), ("sglang:prompt_tokens", 4 * step)];
        page(
            &counters,
            &[
                ("sglang:token_usage", 0.5),
                ("sglang:num_queue_reqs", 2.0),
                ("sglang:spec_accept_rate", 0.25),
            ],
        )
    };
    let tensorrt = |step: u32| {
        let counters = [
            ("trtllm_kv_cache_reused_blocks", 3 * step),
            ("trtllm_kv_cache_missed_blocks", step),
            ("trtllm_spec_decode_num_accepted_tokens", step),
            ("trtllm_spec_decode_num_draft_tokens", 4 * step),
        ];
        page(
            &counters,
            &[("trtllm_kv_cache_utilization", 0.5), ("trtllm_num_requests_waiting", 2.0)],
        )
    };
    for engine in [
        endpoint("/metrics", (0..9999).map(sglang).collect()),
        endpoint("/prometheus/metrics", (0..9999).map(tensorrt).collect()),
    ] {
        let server = &summary(&[&engine], 3)["server"];
        let figures =
            ["/kv_use/mean", "/waiting/peak", "/prefix_hit_rate", "/speculative_acceptance_rate"]
                .map(|pointer| server.pointer(pointer).cloned());
        assert_eq!(json!(figures), json!([0.5, 2.0, 0.75, 0.25]));
    }
}

#[test]
fn the_servers_own_page_is_scraped_unless_that_is_turned_off() {
    let sim = Sim::start("--mode flood");
    assert_eq!(sim.run("--requests 2").summary()["server"]["endpoints"], 1);
    assert_eq!(sim.run("--requests 2 --no-server-metrics").summary()["server"], Value::Null);
}

#[test]
fn metrics_that_count_another_clients_requests_give_a_warning_and_no_split() {
    let sim = Sim::start("--ttft 5ms --itl 5ms");
    let measure = || sim.run("--requests 4 --concurrency 1 --output-tokens 60");
    let has_split = |run: &Run| text(&run.path().join("report.html")).contains("time went");
    let alone = measure();
    assert!(has_split(&alone) && !warning_kinds(&alone.summary()).contains(&"server_metrics"));

    let out = tempfile::TempDir::new().unwrap();
    let mut other = sim.run_command("--duration 60s --concurrency 8 --output-tokens 1 --out");
    let _other = Running(other.arg(out.path()).stderr(Stdio::null()).spawn().unwrap());
    wait_for(|| out.path().join("records.jsonl").metadata().is_ok_and(|file| file.len() > 0));
    let beside = measure();
    assert!(!has_split(&beside) && warning_kinds(&beside.summary()).contains(&"server_metrics"));
}
