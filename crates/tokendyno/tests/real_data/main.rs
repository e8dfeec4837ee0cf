//! The extra suite, which needs real traces, tokenizers and captures, and the hub.
//! See docs/contributing.md.

mod aiperf;
mod captures;
mod gpu_runs;
mod history;
mod hub;
mod logs;
mod nightly;
mod oracle;
mod prompts;
mod replay;
mod serving;
#[path = "../support/mod.rs"]
mod support;
mod tokenizers;
mod traces;

use std::path::{Path, PathBuf};

/// A file or folder of the data, which must exist.
#[track_caller]
fn data(name: &str) -> PathBuf {
    let beside_the_repository =
        || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    let path = std::env::var_os("TOKENDYNO_DATA")
        .map_or_else(beside_the_repository, PathBuf::from)
        .join(name);
    assert!(path.exists(), "{} is missing; set TOKENDYNO_DATA to the data folder", path.display());
    path
}

/// Every family with a vocabulary.
const FAMILIES: [&str; 9] = [
    "kimi-k2.5",
    "kimi-k2",
    "qwen3",
    "qwen3.5",
    "deepseek-v3",
    "deepseek-v4",
    "llama3",
    "gpt-oss",
    "glm-4.5",
];

/// A family of the data, or a hub id.
fn tokenizer_folder(family: &str) -> PathBuf {
    if family.contains('/') {
        return tokendyno_tokenizer::locate(&format!("hf:{family}")).unwrap();
    }
    data(&format!("tokenizers/{family}"))
}
