//! What each server calls its metrics.

#[derive(Clone, Copy)]
pub(crate) enum Term {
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
    Power,
    QueueTime,
    PrefillTime,
    DecodeTime,
    WholeTime,
}

/// Each term's names, in order of preference. An endpoint counts only under the first that it has.
pub(crate) const NAMES: [(Term, &[&str]); 23] = [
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
    (
        Term::Power,
        &[
            "DCGM_FI_DEV_POWER_USAGE",
            "gpu_package_power",
            "amd_gpu_package_power",
            "gpu_average_package_power",
            "amd_gpu_average_package_power",
            "gpu_power_usage",
            "amd_gpu_power_usage",
        ],
    ),
    (
        Term::QueueTime,
        &[
            "vllm:request_queue_time_seconds",
            "sglang:queue_time_seconds",
            "trtllm_request_queue_time_seconds",
        ],
    ),
    (Term::PrefillTime, &["vllm:request_prefill_time_seconds"]),
    (Term::DecodeTime, &["vllm:request_decode_time_seconds"]),
    (
        Term::WholeTime,
        &[
            "vllm:e2e_request_latency_seconds",
            "sglang:e2e_request_latency_seconds",
            "trtllm_e2e_request_latency_seconds",
        ],
    ),
];
