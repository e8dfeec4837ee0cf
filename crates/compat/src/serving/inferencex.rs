//! The flags that only InferenceX's `benchmark_serving.py` has.

use std::num::NonZeroU32;

use anyhow::{Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser};
use serde_json::{Map, json};
use tokendyno_plan::parse::count;
use tokendyno_plan::{Api, ClientTemplate, LengthRange, Secrets, Synthetic, Workload};

use super::flags::SharedFlags;
use super::{Benchmark, Frontend, ToolFlags};

const DEEPSEEK_V4: &str =
    "<｜begin▁of▁sentence｜><｜User｜>{{ messages[0].content }}<｜Assistant｜><think>";

/// Measure a server with the flags of InferenceX's benchmark_serving.py, and write its result
///
/// Example:
///   tokendyno benchmark-serving --model Qwen/Qwen3-32B --dataset-name random --ignore-eos \
///       --random-range-ratio 0.8 --num-prompts 640 --max-concurrency 64 --save-result
#[derive(Parser)]
#[command(
    name = "tokendyno benchmark-serving",
    no_binary_name = true,
    verbatim_doc_comment,
    args_override_self = true,
    infer_long_args = true,
    max_term_width = 100
)]
pub(super) struct Flags {
    #[arg(long, value_name = "NAME")]
    model: String,
    /// Only random works, as in the original
    #[arg(long, value_name = "NAME", default_value = "sharegpt")]
    dataset_name: String,
    /// Lengths are drawn from this share of each length up to the length
    #[arg(long, value_name = "RATIO", default_value = "1")]
    random_range_ratio: f64,
    /// Apply the chat template here; its tokens are part of the input's length
    #[arg(long)]
    use_chat_template: bool,
    /// Use DeepSeek V4's format as that template
    #[arg(long)]
    dsv4: bool,
    #[arg(long, value_name = "N", default_value = "1", value_parser = count::<NonZeroU32>)]
    best_of: NonZeroU32,
    /// Prompts need no worker processes
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    random_num_workers: Option<i32>,
    #[command(flatten)]
    shared: SharedFlags,
    #[arg(long, hide = true)]
    use_beam_search: bool,
    #[arg(long, hide = true, aliases = ["sharegpt-output-len", "sonnet-input-len", "sonnet-output-len", "sonnet-prefix-len", "hf-subset", "hf-split", "hf-output-len"])]
    dataset_path: Option<String>,
}

/// InferenceX's `benchmark_serving.py`.
pub static INFERENCEX: Frontend = Frontend {
    command: Flags::command,
    parse: |matches| Ok(Box::new(Flags::from_arg_matches(matches)?)),
    backends: &[
        ("vllm", Api::Completions),
        ("openai", Api::Completions),
        ("sglang", Api::Completions),
        ("lmdeploy", Api::Completions),
        ("scalellm", Api::Completions),
        ("openai-chat", Api::Chat),
    ],
    percentiles: ("ttft,tpot,itl,e2el", "90,99,99.9"),
    rescales_arrivals: false,
    takes_servers_count: false,
    max_failure_rate: 0.05,
    // It really does end in a colon.
    goodput_key: "request_goodput:",
    total_throughput_label: "Total Token throughput (tok/s):",
    absent_keys: &[
        "failed",
        "max_output_tokens_per_s",
        "max_concurrent_requests",
        "rtfx",
        "start_times",
        "latencies",
        "queue_times",
        "spec_decode_",
    ],
    always_saves_lengths: true,
    prints_load: false,
};

impl ToolFlags for Flags {
    fn resolve(&self, key: Option<&str>) -> Result<Benchmark> {
        let (shared, name) = (&self.shared, &self.dataset_name);
        ensure!(
            name == "random",
            "the dataset is {name}, which does not work in benchmark_serving.py either; give --dataset-name random, or use `tokendyno bench serve`"
        );
        ensure!(self.use_chat_template || !self.dsv4, "--dsv4 needs --use-chat-template");
        let range = Some(LengthRange::Below { ratio: self.random_range_ratio });
        let workload = Workload::Synthetic(Synthetic {
            range,
            includes_framing: self.use_chat_template,
            ..shared.random()
        });
        let settings = json!({
            "backend": shared.backend(&INFERENCEX), "model_id": self.model,
            "tokenizer_id": shared.tokenizer.as_ref().unwrap_or(&self.model), "best_of": self.best_of,
        });
        let mut benchmark = shared.benchmark(
            &INFERENCEX,
            Some(&self.model),
            workload,
            settings,
            Secrets::new(key, &[])?,
        )?;
        let Benchmark { plan, notes, .. } = &mut benchmark;
        plan.framing.template = self.use_chat_template.then(|| ClientTemplate {
            source: self.dsv4.then(|| DEEPSEEK_V4.into()),
            kwargs: Map::new(),
        });
        plan.target.extra_body.insert("temperature".into(), 0.0.into());
        plan.target.extra_body.extend(
            (plan.target.api == Api::Completions)
                .then(|| ("best_of".into(), self.best_of.get().into())),
        );
        ensure!(
            plan.target.api == Api::Completions || self.best_of.get() == 1,
            "--best-of is for the completions backends; leave it out"
        );
        if let Some(fields) = &mut plan.client.profiler {
            let profiler_options = [
                ("num_steps", json!(1)),
                ("merge_profiles", json!(true)),
                ("profile_by_stage", json!(true)),
            ];
            fields.extend(profiler_options.map(|(name, value)| (name.into(), value)));
        }
        let unused =
            "As in the original, --use-beam-search and the flags of other datasets have no effect.";
        notes.extend((self.use_beam_search || self.dataset_path.is_some()).then(|| unused.into()));
        Ok(benchmark)
    }
}
