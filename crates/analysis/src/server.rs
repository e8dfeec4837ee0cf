//! What the server's own metrics say of the measured window, for vLLM, SGLang and TensorRT-LLM.

use serde::Serialize;
use tokendyno_plan::Plan;
use tokendyno_record::{Error, MetricKind, RunDirectory, SeriesName};

use crate::{History, Warning, WarningKind, Window};

/// Counters are summed over endpoints and labels. What no endpoint reports is null.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ServerFigures {
    /// Those that answered.
    pub endpoints: u32,
    /// From 0 to 1: the mean over engines, and the peak of any one.
    pub kv_use: Option<Level>,
    /// Requests: the mean of the sum over engines, and the peak of any one.
    pub running: Option<Level>,
    pub waiting: Option<Level>,
    pub prefix_hit_rate: Option<f64>,
    /// Of what the GPU missed, the share that another tier had.
    pub offload_hit_rate: Option<f64>,
    pub offload_stored_bytes: Option<f64>,
    pub offload_loaded_bytes: Option<f64>,
    pub offload_loaded_tokens: Option<f64>,
    pub preemptions: Option<f64>,
    /// TensorRT-LLM reports this in place of preemptions.
    pub paused: Option<Level>,
    pub speculative_acceptance_rate: Option<f64>,
    pub speculative_acceptance_length: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Level {
    pub mean: f64,
    pub peak: f64,
}

#[derive(Clone, Copy)]
enum Term {
    KvUse,
    Running,
    Waiting,
    Paused,
    Hits,
    Queries,
    Misses,
    OffloadHits,
    OffloadQueries,
    StoredBytes,
    LoadedBytes,
    LoadedTokens,
    Preemptions,
    Drafts,
    DraftTokens,
    AcceptedTokens,
    AcceptanceRate,
    AcceptanceLength,
}

/// Each term's names, in order of preference. An endpoint counts only under the first that it has.
const NAMES: [(Term, &[&str]); 18] = [
    (
        Term::KvUse,
        &[
            "vllm:kv_cache_usage_perc",
            "vllm:gpu_cache_usage_perc",
            "sglang:token_usage",
            "trtllm_kv_cache_utilization",
        ],
    ),
    (
        Term::Running,
        &["vllm:num_requests_running", "sglang:num_running_reqs", "trtllm_num_requests_running"],
    ),
    (
        Term::Waiting,
        &["vllm:num_requests_waiting", "sglang:num_queue_reqs", "trtllm_num_requests_waiting"],
    ),
    (Term::Paused, &["trtllm_num_paused_requests"]),
    (
        Term::Hits,
        &["vllm:prefix_cache_hits", "sglang:cached_tokens", "trtllm_kv_cache_reused_blocks"],
    ),
    (
        Term::Queries,
        &["vllm:prefix_cache_queries", "sglang:prompt_tokens", "trtllm_kv_cache_reused_blocks"],
    ),
    (Term::Misses, &["trtllm_kv_cache_missed_blocks"]),
    (Term::OffloadHits, &["vllm:external_prefix_cache_hits"]),
    (Term::OffloadQueries, &["vllm:external_prefix_cache_queries"]),
    (
        Term::StoredBytes,
        &[
            "vllm:kv_offload_store_bytes",
            "vllm:kv_offload_bytes_gpu_to_cpu",
            "trtllm_kv_cache_offload_bytes",
        ],
    ),
    (
        Term::LoadedBytes,
        &[
            "vllm:kv_offload_load_bytes",
            "vllm:kv_offload_bytes_cpu_to_gpu",
            "trtllm_kv_cache_onboard_bytes",
        ],
    ),
    (Term::LoadedTokens, &["vllm:external_prefix_cache_hits", "sglang:load_back_tokens"]),
    (Term::Preemptions, &["vllm:num_preemptions", "sglang:num_retracted_requests"]),
    (Term::Drafts, &["vllm:spec_decode_num_drafts"]),
    (
        Term::DraftTokens,
        &["vllm:spec_decode_num_draft_tokens", "trtllm_spec_decode_num_draft_tokens"],
    ),
    (
        Term::AcceptedTokens,
        &["vllm:spec_decode_num_accepted_tokens", "trtllm_spec_decode_num_accepted_tokens"],
    ),
    (Term::AcceptanceRate, &["sglang:spec_accept_rate"]),
    (Term::AcceptanceLength, &["sglang:spec_accept_length"]),
];

/// The increases of counters, or the means of gauges, over some series.
#[derive(Clone, Copy, Default)]
struct Sum {
    total: f64,
    peak: f64,
    series: u32,
}

pub(crate) fn derive(
    run: &RunDirectory,
    plan: &Plan,
    window: Window,
    warnings: &mut Vec<Warning>,
) -> Result<Option<ServerFigures>, Error> {
    let is_wanted =
        |name: &SeriesName| NAMES.iter().any(|(_, names)| names.contains(&name.family()));
    let (mut sums, mut endpoints, mut troubles) = ([Sum::default(); NAMES.len()], 0, Vec::new());
    for (index, url) in plan.metrics_urls().iter().enumerate() {
        let history = History::read(run, index, is_wanted)?;
        let was_named = plan.scraping.urls.iter().any(|named| url.starts_with(&named.to_string()));
        if let Some(error) =
            history.last_error.as_ref().filter(|_| was_named || !history.times.is_empty())
        {
            let (failed, all) = (history.failures, history.failures + history.times.len() as u64);
            troubles.push(format!("{failed} of {all} scrapes of {url} failed ({error})"));
        }
        troubles
            .extend((history.resets > 0).then(|| format!("the counters of {url} started again")));
        endpoints += u32::from(!history.times.is_empty());
        NAMES.iter().for_each(|(term, names)| sums[*term as usize].add(&history, names, window));
    }
    if !troubles.is_empty() {
        warnings.push(Warning {
            kind: WarningKind::ServerMetrics,
            message: format!("The server's own figures have gaps: {}.", troubles.join("; ")),
            remedy: "Check the addresses, and whether a worker restarted.".into(),
        });
    }
    Ok((endpoints > 0).then(|| figures(&sums, endpoints)))
}

impl Sum {
    fn add(&mut self, history: &History, names: &[&str], window: Window) {
        let of = |name| history.series.iter().filter(move |series| series.name.family() == name);
        let Some(name) = names.iter().copied().find(|name| of(*name).next().is_some()) else {
            return;
        };
        let scrapes = history.within(window);
        for series in of(name) {
            if series.name.kind != MetricKind::Gauge {
                (self.total, self.series) =
                    (self.total + series.increase(scrapes.clone()), self.series + 1);
            } else if let levels @ [_, ..] = &series.levels(scrapes.clone()).collect::<Vec<_>>()[..]
            {
                self.total += levels.iter().sum::<f64>() / levels.len() as f64;
                (self.peak, self.series) =
                    (levels.iter().copied().fold(self.peak, f64::max), self.series + 1);
            }
        }
    }
}

fn figures(sums: &[Sum], endpoints: u32) -> ServerFigures {
    let known = |term: Term| Some(sums[term as usize]).filter(|sum| sum.series > 0);
    let total = |term| known(term).map(|sum| sum.total);
    let summed = |term| known(term).map(|sum| Level { mean: sum.total, peak: sum.peak });
    let averaged = |term| {
        known(term).map(|sum| Level { mean: sum.total / f64::from(sum.series), peak: sum.peak })
    };
    let ratio = |part, whole: Option<f64>| Some(total(part)? / whole.filter(|&whole| whole > 0.0)?);
    // SGLang shows these gauges as 0 when it does not speculate.
    let gauge = |term| averaged(term).map(|level| level.mean).filter(|&mean| mean > 0.0);
    let queries = total(Term::Queries).map(|queries| queries + total(Term::Misses).unwrap_or(0.0));
    ServerFigures {
        endpoints,
        kv_use: averaged(Term::KvUse),
        running: summed(Term::Running),
        waiting: summed(Term::Waiting),
        prefix_hit_rate: ratio(Term::Hits, queries),
        offload_hit_rate: ratio(Term::OffloadHits, total(Term::OffloadQueries)),
        offload_stored_bytes: total(Term::StoredBytes),
        offload_loaded_bytes: total(Term::LoadedBytes),
        offload_loaded_tokens: total(Term::LoadedTokens),
        preemptions: total(Term::Preemptions),
        paused: summed(Term::Paused),
        speculative_acceptance_rate: ratio(Term::AcceptedTokens, total(Term::DraftTokens))
            .or(gauge(Term::AcceptanceRate)),
        speculative_acceptance_length: ratio(Term::AcceptedTokens, total(Term::Drafts))
            .map(|extra| 1.0 + extra)
            .or(gauge(Term::AcceptanceLength)),
    }
}
