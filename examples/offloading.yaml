# Does a CPU tier help once the GPU's cache is too small? It needs no files and no GPU:
#   tokendyno sweep examples/offloading.yaml --out runs/offloading
format_version: 1
plan:
  tokenizer: builtin
  seed: 1
  workload:
    kind: traces
    source: { kind: generated, traces: 100, scale: 0.2 }
    replay: { cache_bust: first_turn_prefix, delay_cap: 200ms }
  stop: { duration: 10s, grace: 2s }
axes:
  concurrency: [1, 2, 4, 8, 16, 32, 64]
server:
  command: ["{tokendyno}", sim, --port, "{port}", --cache-tokens, 250000, --step-time, 2ms]
  gpus: 1
variants:
  offloading:
    none: {}
    cpu: { args: [--offload-tokens, 20000000] }
