//! The real hub, or the mirror that the environment names.

use tempfile::TempDir;

use crate::support::{feed, parse_lines, tokendyno};

#[test]
fn a_model_loads_by_name_into_an_empty_cache_and_then_offline() {
    let cache = TempDir::new().unwrap();
    for offline in ["0", "1"] {
        let mut command = tokendyno(
            "tokenizer encode --jsonl --tokenizer hf:HuggingFaceTB/SmolLM2-135M-Instruct",
        );
        command
            .envs(std::env::vars_os())
            .env("HF_HUB_CACHE", cache.path())
            .env("HF_HUB_OFFLINE", offline);
        let printed = feed(&mut command, r#"{"text":"<|im_start|>Hello world"}"#);
        assert_eq!(printed.code, Some(0), "{}", printed.stderr);
        assert_eq!(parse_lines(&printed.stdout)[0]["ids"], serde_json::json!([1, 19556, 905]));
    }
}
