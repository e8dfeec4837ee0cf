//! The trials in which `bench serve` and vllm-bench get the same flags.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::support::tokendyno;
use crate::testbed::{Observed, Testbed};
use crate::trials::{FLOOD, PACED, beside, name_of};
use crate::{Flags, Table};

const CHAT: &str = "--backend openai-chat --endpoint /v1/chat/completions --ignore-eos";

/// Our runs and vllm-bench's. Each must get `replies` of so many `chunks`.
fn turns(
    flags: &Flags,
    (server, tokenizer): (&str, &Path),
    words: &str,
    (replies, chunks): (u32, usize),
) -> Result<Vec<Vec<Observed>>> {
    let (testbed, mut runs) = (Testbed::start(server, tokenizer)?, vec![Vec::new(), Vec::new()]);
    for seed in 0..flags.repeats {
        let (url, commands) =
            (&testbed.sim.url, [tokendyno("bench serve"), Command::new(&flags.vllm_bench)]);
        let words = format!(
            "{words} --base-url {url} --model sim --seed {seed} --disable-tqdm --tokenizer"
        );
        for (mut command, runs) in commands.into_iter().zip(&mut runs) {
            command.env_clear().env("HF_HUB_OFFLINE", "1").args(words.split(' ')).arg(tokenizer);
            runs.push(testbed.observe(command, replies, |sent| sent == chunks)?);
        }
    }
    Ok(runs)
}

pub fn memory(flags: &Flags, table: &mut Table) -> Result<()> {
    let words = format!(
        "{CHAT} --dataset-name random --num-prompts 3000 --max-concurrency 1000 --random-input-len 64 --random-output-len 100"
    );
    for tokenizer in &flags.tokenizer {
        let runs = turns(flags, (PACED, tokenizer), &words, (3000, 100))?;
        let measure = format!("Memory of bench serve at 1,000 streams, MB, {}", name_of(tokenizer));
        beside(table, &measure, &runs, |run| run.memory_mb, 0.5);
    }
    Ok(())
}

pub fn embeddings(flags: &Flags, table: &mut Table) -> Result<()> {
    let words = r#"--backend openai-embeddings --endpoint /v1/embeddings --dataset-name random --num-prompts 32000 --random-batch-size 32 --random-input-len 64 --max-concurrency 8 --extra-body {"dimensions":1024}"#;
    let runs = turns(flags, (FLOOD, &flags.tokenizer[0]), words, (1000, 1))?;
    let measure = "CPU µs per request for 32 vectors of 1,024 floats";
    beside(table, measure, &runs, Observed::micros_per_request, 0.25);
    Ok(())
}

pub fn images(flags: &Flags, table: &mut Table) -> Result<()> {
    let words = format!(
        "{CHAT} --dataset-name random-mm --random-mm-bucket-config {{(1024,1024,1):1.0}} --num-prompts 200 --max-concurrency 8 --random-input-len 64 --random-output-len 4"
    );
    let runs = turns(flags, (FLOOD, &flags.tokenizer[0]), &words, (200, 4))?;
    beside(table, "CPU s for 200 images of 1024 × 1024", &runs, |run| run.cpu_s, 0.05);
    beside(table, "Memory with them, MB", &runs, |run| run.memory_mb, 0.5);
    Ok(())
}
