//! The flags that the two tools share.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use serde_json::{Map, Value, json};
use tokendyno_plan::parse::{count, goodput_limits, tokenizer_source};
use tokendyno_plan::{Api, Pacing, Plan, Rate, Seconds, Secrets, Synthetic, Target, Workload};

use super::console::METRICS;
use super::{Benchmark, Frontend, Output};
use crate::ProbeFlags;

/// The highest rate that a plan can have.
const AT_ONCE: f64 = 1e7;
const CHAT_EMBEDDINGS: &[&str] =
    &["openai-embeddings-chat", "openai-embeddings-clip", "openai-embeddings-vlm2vec"];
const REQUEST_TIMEOUT: Seconds = Seconds::whole(6 * 3600);

#[derive(Args)]
pub(super) struct SharedFlags {
    /// vllm or openai for completions, openai-chat for chats, and those of vLLM for responses, embeddings and rerank
    #[arg(long)]
    pub backend: Option<String>,
    /// In place of --host and --port
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,
    #[arg(long, default_value = "8000")]
    pub port: u16,
    #[arg(long, alias = "route", value_name = "PATH", default_value = "/v1/completions")]
    pub endpoint: String,
    /// The model's name in requests [default: --model]
    #[arg(long, value_name = "NAME")]
    pub served_model_name: Option<String>,
    /// A model's folder or a hub id [default: --model]
    #[arg(long, value_name = "ID_OR_DIR")]
    pub tokenizer: Option<String>,
    /// auto, slow and deepseek_v4 all give the model's exact tokenizer
    #[arg(long, value_name = "MODE", default_value = "auto")]
    pub tokenizer_mode: String,
    /// No remote code is run, and none is needed
    #[arg(long)]
    trust_remote_code: bool,
    #[arg(long, value_name = "N", default_value = "1000", allow_negative_numbers = true)]
    pub num_prompts: i64,
    #[arg(long, value_name = "N", value_parser = count::<NonZeroU32>)]
    pub max_concurrency: Option<NonZeroU32>,
    #[arg(long, value_name = "PER_SECOND", default_value = "inf")]
    pub request_rate: f64,
    /// The shape of the gaps' gamma distribution; 1 is Poisson, and inf is even
    #[arg(long, value_name = "SHAPE", default_value = "1")]
    pub burstiness: f64,
    #[arg(long, value_name = "N", default_value = "0")]
    pub seed: u32,
    /// Unmeasured requests, each with a prompt of its own
    #[arg(long, value_name = "N", default_value = "0")]
    pub num_warmups: u64,
    #[arg(long, value_name = "N", default_value = "1024", value_parser = count::<NonZeroU32>)]
    pub random_input_len: NonZeroU32,
    #[arg(long, value_name = "N", default_value = "128", value_parser = count::<NonZeroU32>)]
    pub random_output_len: NonZeroU32,
    /// A shared prefix, which adds to the input's length
    #[arg(long, value_name = "N", default_value = "0")]
    pub random_prefix_len: u32,
    #[arg(long)]
    pub ignore_eos: bool,
    #[arg(long, value_name = "N")]
    pub logprobs: Option<u32>,
    /// Each request names one of these as its model
    #[arg(long, value_name = "NAME", num_args = 1..)]
    pub lora_modules: Vec<String>,
    /// Run the server's profiler during the measurement
    #[arg(long)]
    pub profile: bool,
    /// Limits in ms on ttft, tpot and e2el, as NAME:LIMIT
    #[arg(long, value_name = "LIMITS", num_args = 1..)]
    pub goodput: Vec<String>,
    /// Of ttft, tpot, itl and e2el
    #[arg(long, value_name = "NAMES")]
    pub percentile_metrics: Option<String>,
    #[arg(long, value_name = "PERCENTS")]
    pub metric_percentiles: Option<String>,
    #[arg(long)]
    pub save_result: bool,
    /// Also save each request's times, text and error
    #[arg(long)]
    pub save_detailed: bool,
    #[arg(long, value_name = "DIR")]
    pub result_dir: Option<PathBuf>,
    #[arg(long, value_name = "NAME")]
    pub result_filename: Option<String>,
    /// More keys for the result
    #[arg(long, value_name = "KEY=VALUE", num_args = 0..)]
    pub metadata: Vec<String>,
    /// Show no progress
    #[arg(long)]
    pub disable_tqdm: bool,
    /// Check all that needs no server, and send nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub probes: ProbeFlags,
}

impl SharedFlags {
    pub fn backend(&self, tool: &'static Frontend) -> &str {
        self.backend.as_deref().unwrap_or(tool.backends[0].0)
    }

    pub fn random(&self) -> Synthetic {
        Synthetic {
            prefix_tokens: self.random_prefix_len,
            ..Synthetic::fixed(self.random_input_len, Some(self.random_output_len))
        }
    }

    /// `settings` holds the settings that come before the metadata in the result.
    pub fn benchmark(
        &self,
        tool: &'static Frontend,
        model: Option<&String>,
        workload: Workload,
        settings: Value,
        secrets: Secrets,
    ) -> Result<Benchmark> {
        let mode = &self.tokenizer_mode;
        ensure!(
            ["auto", "slow", "hf", "deepseek_v4"].contains(&mode.as_str()),
            "--tokenizer-mode {mode} is not supported; leave it out"
        );
        let tokenizer = self
            .tokenizer
            .as_ref()
            .or(model)
            .map(|given| tokenizer_source(given, None))
            .transpose()?;
        let mut plan = Plan::new(
            self.target(tool, model)?,
            tokenizer.unwrap_or_default(),
            workload,
            self.seed.into(),
        );
        plan.stop.requests = u64::try_from(self.num_prompts).ok().and_then(NonZeroU64::new);
        ensure!(
            plan.stop.requests.is_some() || matches!(plan.workload, Workload::Prompts(_)),
            "--num-prompts must be at least 1"
        );
        let all_at_once = u32::try_from(self.num_prompts).ok().and_then(NonZeroU32::new);
        plan.pacing = match (self.request_rate, self.max_concurrency.or(all_at_once)) {
            (f64::INFINITY, Some(concurrency)) => Pacing::ClosedLoop { concurrency },
            // The whole file goes at once, and its length is not known yet.
            (f64::INFINITY, None) => {
                Pacing::Rate(Rate { burstiness: None, ..Rate::poisson(AT_ONCE, None) })
            }
            (per_second, _) => Pacing::Rate(self.rate(tool, per_second)),
        };
        plan.warmup.requests = NonZeroU64::new(self.num_warmups);
        plan.warmup.ignores_rate = plan.warmup.requests.is_some();
        plan.goodput =
            goodput_limits(&self.goodput.join(" ")).map_err(|fix| anyhow!("--goodput: {fix}"))?;
        plan.framing.vocabulary_text = !matches!(plan.workload, Workload::Prompts(_));
        let client = &mut plan.client;
        client.time_out_only_after(REQUEST_TIMEOUT);
        (client.save_replies, client.profiler) = (self.save_detailed, self.profile.then(Map::new));
        let output = self.output(tool, settings, plan.target.api)?;
        Ok(Benchmark {
            plan,
            secrets,
            notes: Vec::new(),
            labels: self
                .metadata
                .iter()
                .flat_map(|pair| tokendyno_plan::parse::label(pair))
                .collect(),
            wait: Duration::ZERO,
            dry_run: self.dry_run,
            probes: self.probes,
            shows_progress: !self.disable_tqdm,
            output,
        })
    }

    pub fn rate(&self, tool: &'static Frontend, per_second: f64) -> Rate {
        let burstiness = Some(self.burstiness).filter(|shape| *shape != f64::INFINITY);
        Rate {
            burstiness,
            is_rescaled: tool.rescales_arrivals && self.num_prompts > 0,
            ..Rate::poisson(per_second, self.max_concurrency)
        }
    }

    fn target(&self, tool: &'static Frontend, model: Option<&String>) -> Result<Target> {
        let backend = self.backend(tool);
        let Some(&(_, api)) = tool.backends.iter().find(|(known, _)| *known == backend) else {
            let known = Vec::from_iter(tool.backends.iter().map(|(known, _)| *known)).join(", ");
            let reason = if backend == "openai-audio" { ": tokendyno sends no audio" } else { "" };
            bail!("--backend {backend} is not supported{reason}; write one of {known}")
        };
        let host = if self.host.contains(':') && !self.host.starts_with('[') {
            format!("[{}]", self.host)
        } else {
            self.host.clone()
        };
        let base = self.base_url.clone().unwrap_or_else(|| format!("http://{host}:{}", self.port));
        let whole =
            format!("{}/{}", base.trim_end_matches('/'), self.endpoint.trim_start_matches('/'));
        let path = whole.split('?').next().unwrap_or_default();
        let route = if backend == "vllm-pooling" { "/pooling" } else { api.route() };
        ensure!(
            path.ends_with(route.rsplit('/').next().unwrap_or_default())
                && path.ends_with("chat/completions") == (api == Api::Chat),
            "--backend {} needs an --endpoint such as {}",
            self.backend(tool),
            route
        );
        let models = if self.lora_modules.is_empty() {
            Vec::from_iter(self.served_model_name.as_ref().or(model).cloned())
        } else {
            self.lora_modules.clone()
        };
        let is_usual = whole.ends_with(api.route());
        let mut target = Target::new(
            if is_usual { &whole } else { &base }.parse().context("--base-url")?,
            models,
        );
        if !is_usual {
            let dropped = if base.trim_end_matches('/').ends_with("/v1") { "/v1" } else { "" };
            target.route = Some(
                format!("{dropped}/{}", self.endpoint.trim_start_matches('/'))
                    .parse()
                    .context("--endpoint")?,
            );
        }
        (target.api, target.ignore_eos, target.draws_models) =
            (api, self.ignore_eos, self.lora_modules.len() > 1);
        target.dialect = CHAT_EMBEDDINGS
            .contains(&self.backend(tool))
            .then_some(tokendyno_plan::Dialect::Messages);
        target.session_headers.affinity.clear();
        ensure!(
            api == Api::Completions || self.logprobs.is_none(),
            "--logprobs is for the completions backends; leave it out"
        );
        target
            .extra_body
            .extend((api == Api::Completions).then(|| ("logprobs".into(), json!(self.logprobs))));
        Ok(target)
    }

    fn output(&self, tool: &'static Frontend, settings: Value, api: Api) -> Result<Output> {
        let (metrics, percentiles) =
            if api.is_pooling() { ("e2el", "99") } else { tool.percentiles };
        let names: Vec<_> = self
            .percentile_metrics
            .as_deref()
            .unwrap_or(metrics)
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .collect();
        if let Some(unknown) =
            names.iter().find(|name| METRICS.iter().all(|metric| metric.key != **name))
        {
            bail!(
                "--percentile-metrics has no {unknown:?}; write some of {}",
                METRICS.map(|metric| metric.key).join(",")
            );
        }
        let percent =
            |text: &str| text.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
        let percentiles = self
            .metric_percentiles
            .as_deref()
            .unwrap_or(percentiles)
            .split(',')
            .map(percent)
            .collect::<Option<_>>();
        let mut settings = settings.as_object().cloned().unwrap_or_default();
        settings.insert("num_prompts".into(), self.num_prompts.into());
        for pair in &self.metadata {
            let (key, value) = pair
                .split_once('=')
                .ok_or_else(|| anyhow!("--metadata {pair:?} has no =; write KEY=VALUE"))?;
            settings.insert(key.trim().into(), value.trim().into());
        }
        let number = |value: f64| if value.is_finite() { json!(value) } else { json!("inf") };
        let load = [
            ("request_rate", number(self.request_rate)),
            ("burstiness", number(self.burstiness)),
            ("max_concurrency", json!(self.max_concurrency)),
        ];
        settings.extend(load.map(|(key, value)| (key.into(), value)));
        Ok(Output {
            tool,
            folder: self.result_dir.clone().unwrap_or_default(),
            file_name: self.result_filename.clone(),
            saves: self.save_result,
            appends: false,
            is_detailed: self.save_detailed,
            metrics: METRICS
                .iter()
                .skip(if api.is_pooling() { 3 } else { 0 })
                .filter(|metric| names.contains(&metric.key))
                .collect(),
            percentiles: percentiles
                .context("--metric-percentiles takes numbers from 0 to 100, between commas")?,
            settings,
        })
    }
}
