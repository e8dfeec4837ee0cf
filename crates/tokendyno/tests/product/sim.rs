//! The simulated server, through an HTTP client that is not ours.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Run, Sim, assert_mentions, finish, json_lines, tokendyno};

fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into()
}

fn get(sim: &Sim, path: &str) -> (u16, String) {
    let mut response = agent().get(format!("{}{path}", sim.url)).call().unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

fn post(sim: &Sim, path: &str, body: Value) -> Value {
    let mut response = agent().post(format!("{}{path}", sim.url)).send(body.to_string()).unwrap();
    serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap()
}

pub fn metric(sim: &Sim, name: &str) -> f64 {
    let page = get(sim, "/metrics").1;
    let line = page.lines().find(|line| line.starts_with(&format!("{name}{{")));
    line.expect(name).rsplit(' ').next().unwrap().parse().unwrap()
}

/// Sends 100 ids from `first` on, and returns how many were cached.
fn cached(sim: &Sim, first: u32) -> Value {
    let ids: Vec<_> = (first..first + 100).collect();
    let mut reply = post(sim, "/v1/completions", json!({ "prompt": ids, "max_tokens": 1 }));
    reply["usage"]["prompt_tokens_details"]["cached_tokens"].take()
}

#[test]
fn it_describes_itself_and_tokenizes() {
    let sim = Sim::start("--model big,small --context-limit 4096");
    assert_eq!((get(&sim, "/health").0, get(&sim, "/nothing").0), (200, 404));
    let models: Value = serde_json::from_str(&get(&sim, "/v1/models").1).unwrap();
    assert_eq!(
        (&models["data"][1]["id"], &models["data"][1]["max_model_len"]),
        (&json!("small"), &json!(4096))
    );
    let ids = tokendyno_workload::builtin_tokenizer().encode("the file").unwrap();
    assert_eq!(post(&sim, "/tokenize", json!({ "prompt": "the file" }))["tokens"], json!(ids));
}

#[test]
fn whole_blocks_are_cached_until_evicted_and_the_cpu_tier_keeps_them() {
    for (offload, after_eviction) in [(0, 0), (10_000, 96)] {
        let sim = Sim::start(&format!("--cache-tokens 128 --offload-tokens {offload}"));
        assert_eq!(
            [0, 0, 500, 700, 0].map(|first| cached(&sim, first)),
            [0, 96, 0, 0, after_eviction]
        );
        assert_eq!(metric(&sim, "vllm:prompt_tokens_total"), 500.0);
        assert_eq!(metric(&sim, "vllm:prefix_cache_hits_total"), 96.0);
        assert_eq!(metric(&sim, "vllm:num_requests_running"), 0.0);
    }
}

#[test]
fn a_key_guards_the_api() {
    let sim = Sim::start("--mode flood --api-key secret-key");
    assert_eq!((get(&sim, "/v1/models").0, get(&sim, "/health").0), (401, 200));
    assert!(sim.run("--requests 1").refusal().contains("--api-key"));
    sim.run("--requests 1 --api-key secret-key").summary();
}

#[test]
fn the_send_log_has_each_chunk_of_each_request_and_none_early() {
    let folder = TempDir::new().unwrap();
    let log = folder.path().join("sent.jsonl");
    let sim = Sim::from(tokendyno("sim --port 0 --ttft 20ms --itl 5ms --send-log").arg(&log));
    let record = sim.run("--requests 1 --output-tokens 3").records().remove(0);
    let logged = json_lines(&log).pop().unwrap();
    assert_eq!(logged["request_id"], record["request"]["id"]);
    let times: Vec<u64> = serde_json::from_value(logged["chunks_sent_ns"].clone()).unwrap();
    assert!(
        times.len() == 3 && times.iter().zip([20, 25, 30]).all(|(&ns, ms)| ns >= ms * 1_000_000)
    );
}

#[test]
fn it_serves_https_from_one_pem_file() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let pem = tempfile::NamedTempFile::new().unwrap();
    let flags = format!("--mode flood --tls {}", pem.path().display());
    std::fs::write(&pem, made.cert.pem()).unwrap();
    let without_key = finish(&mut tokendyno(&format!("sim --port 0 {flags}")));
    assert_mentions(&without_key.stderr, &["for --tls", "no private key"]);
    std::fs::write(&pem, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    let sim = Sim::start(&flags);
    assert!(sim.url.starts_with("https://"));
    let run = Run::of(sim.run_command("--requests 3").env("SSL_CERT_FILE", pem.path()));
    assert_eq!(run.summary()["requests"]["succeeded"], 3);

    let plain = Sim::start("--mode flood");
    for (url, hint) in [
        (sim.url.replace("https", "http"), "start with https://"),
        (plain.url.replace("http", "https"), "start with http://"),
    ] {
        let run = Run::of(&mut tokendyno(&format!("run --url {url} --tokenizer builtin")));
        assert_mentions(run.refusal(), &[hint]);
    }
}
