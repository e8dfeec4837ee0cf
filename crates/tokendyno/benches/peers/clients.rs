//! Each client's command line, and where it reports its percentiles.

use std::path::Path;
use std::process::Command;

use crate::Flags;
use crate::support::{json, tokendyno};

#[derive(Clone, Copy)]
pub struct Load {
    pub requests: u32,
    pub concurrency: u32,
    pub input: u32,
    pub output: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    Tokendyno,
    VllmBench,
    Floor,
    InferenceX,
    Aiperf,
    Guidellm,
}

impl Client {
    pub fn name(self) -> &'static str {
        ["tokendyno", "vllm-bench", "the floor", "InferenceX", "aiperf", "guidellm"][self as usize]
    }

    /// Absent if the program was not given.
    pub fn command(
        self,
        flags: &Flags,
        url: &str,
        tokenizer: &Path,
        Load { requests, concurrency, input, output }: Load,
        seed: u32,
    ) -> Option<Command> {
        let serving = format!(
            "--backend openai-chat --base-url {url} --endpoint /v1/chat/completions --model sim --dataset-name random --num-prompts {requests} \
             --max-concurrency {concurrency} --seed {seed} --random-input-len {input} --random-output-len {output} --ignore-eos --disable-tqdm \
             --save-result --result-filename result.json --tokenizer"
        );
        let (mut command, words) = match self {
            Self::Tokendyno => (
                tokendyno("run --out run"),
                format!(
                    "--url {url} --requests {requests} --concurrency {concurrency} --seed {seed} --input-tokens {input} --output-tokens {output} --tokenizer"
                ),
            ),
            Self::VllmBench => (Command::new(&flags.vllm_bench), serving),
            Self::InferenceX => (
                Command::new(flags.inferencex.first()?),
                format!("--random-range-ratio 1 {serving}"),
            ),
            Self::Aiperf => (
                Command::new(flags.aiperf.as_ref()?),
                format!(
                    "profile --model sim --url {url} --endpoint-type chat --streaming --isl {input} --osl {output} --request-count {requests} --concurrency {concurrency} \
                     --extra-inputs ignore_eos:true --no-gpu-telemetry --no-server-metrics --ui none --artifact-dir run --tokenizer"
                ),
            ),
            Self::Guidellm => (
                Command::new(flags.guidellm.as_ref()?),
                format!(
                    "run --backend kind=openai_http,target={url},model=sim,request_format=/v1/chat/completions --profile kind=concurrent,streams={concurrency} \
                     --constraint kind=max_requests,count={requests} --data kind=synthetic_text,prompt_tokens={input},output_tokens={output} \
                     --output kind=json,path=result.json --disable-console-interactive --tokenizer"
                ),
            ),
            Self::Floor => {
                let mut command = Command::new(std::env::current_exe().ok()?);
                command.env(
                    crate::floor::VARIABLE,
                    format!(
                        "{} {requests} {concurrency} {output}",
                        url.trim_start_matches("http://")
                    ),
                );
                return Some(command);
            }
        };
        let tokenizer = if self == Self::Guidellm {
            format!("kind=huggingface_auto,model={}", tokenizer.display()).into()
        } else {
            tokenizer.to_owned()
        };
        // With a cluster's variables, aiperf would query that cluster.
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HF_ENDPOINT", url);
        // Offline, aiperf takes a folder for a hub id.
        command.envs((self != Self::Aiperf).then_some(("HF_HUB_OFFLINE", "1")));
        command
            .args(flags.inferencex.get(1).filter(|_| self == Self::InferenceX))
            .args(words.split_whitespace())
            .arg(tokenizer)
            .args(url.starts_with("https").then_some("--insecure"));
        Some(command)
    }

    /// The p99 of TTFT and of the gaps between chunks, in milliseconds.
    pub fn reported(self, folder: &Path) -> [Option<f64>; 2] {
        let (file, pointers) = match self {
            Self::Tokendyno => {
                ("run/summary.json", ["/latency_ms/ttft/p99", "/latency_ms/itl/p99"])
            }
            Self::VllmBench | Self::InferenceX => ("result.json", ["/p99_ttft_ms", "/p99_itl_ms"]),
            Self::Aiperf => (
                "run/profile_export_aiperf.json",
                ["/time_to_first_token/p99", "/inter_chunk_latency/p99"],
            ),
            // It reports only each request's mean gap.
            Self::Guidellm => (
                "result.json",
                ["/benchmarks/0/metrics/time_to_first_token_ms/successful/percentiles/p99", ""],
            ),
            Self::Floor => return [None; 2],
        };
        let result = json(&folder.join(file));
        pointers.map(|pointer| result.pointer(pointer)?.as_f64())
    }
}
