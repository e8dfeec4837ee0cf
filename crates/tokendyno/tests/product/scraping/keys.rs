//! An API key changes no figure, and reaches no file.

use std::fs;

use super::Engine;
use crate::support::{assert_mentions, text};

#[test]
fn no_figure_and_no_name_depends_on_the_key() {
    let page = r#"# HELP sglang:token_usage The token usage.
        sglang:token_usage{model_name="x"} 0.123
        vllm:num_requests_running{engine="123"} 123
        sglang:load_back_tokens_total{pool="kv"} 1230
        sglang:prompt_tokens_total 1000
        sglang:cached_tokens_total{cache_source="device"} 200"#;
    let expected = Engine::showing(page).figures();
    assert_eq!(expected["running"]["mean"], 123.0);
    for key in ["vllm", "x", "123", "token", "kv", "device", "requests"] {
        let run = Engine::showing(page).run(&format!("--api-key {key}"));
        assert_eq!(run.summary()["server"], expected, "{key}");
        assert_mentions(
            &text(&run.path().join("server_metrics.jsonl")),
            &["The token usage.", r#"["model_name","x"]"#, "vllm:num_requests_running"],
        );
    }
}

#[test]
fn a_key_on_a_metrics_page_reaches_no_file() {
    const KEY: &str = "sk-do-not-print-0123456789";

    let anywhere = format!(
        "# HELP vllm:num_requests_running Asked with {KEY}.\n\
         vllm:num_requests_running{{caller=\"Bearer {KEY}\"}} 2"
    );
    let labelled = r#"vllm:num_requests_running{api_key="s3cr3t"} 2"#;
    for (key, page) in [(KEY, anywhere.as_str()), ("s3cr3t", labelled)] {
        let run = Engine::showing(page).run(&format!("--api-key {key}"));
        assert_eq!(run.summary()["server"]["running"]["peak"], 2.0);
        assert_mentions(&text(&run.path().join("server_metrics.jsonl")), &["[API key]"]);
        let paths = fs::read_dir(run.path()).unwrap().map(|entry| entry.unwrap().path());
        for path in paths.filter(|path| path.is_file()) {
            assert!(!text(&path).contains(key), "{}", path.display());
        }
    }
}
