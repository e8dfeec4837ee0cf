# tokendyno gate examples/gate.yaml --url http://127.0.0.1:8000
# Any of vllm-ascend's nightly files works in the same way.
- case_name: perf
  case_type: performance
  dataset_path: vllm-ascend/GSM8K-in3500-bs400
  request_conf: vllm_api_stream_chat
  dataset_conf: gsm8k/gsm8k_gen_0_shot_cot_str_perf
  num_prompts: 64
  max_out_len: 64
  batch_size: 16
  baseline: 500 # output tokens/s
  threshold: 0.97
- case_name: acc
  case_type: accuracy
  dataset_path: vllm-ascend/gsm8k-lite
  request_conf: vllm_api_general_chat
  dataset_conf: gsm8k/gsm8k_gen_0_shot_cot_chat_prompt
  max_out_len: 4096
  batch_size: 32
  baseline: 95 # percent
  threshold: 5
