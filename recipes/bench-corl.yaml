# Held-out sets: six of the Co-RL paper's seven text benchmarks, sampled as it samples them.
# Lay it over a run: validate -c RUN/config.yaml -c bench-corl --ckpt_path last --compare true
# The seventh has another temperature, and is in bench-livecodebench. The code sets need bubblewrap.
extends: bench-math
model:
  validation: {temperature: 0.6, top_p: 0.95, samples: 1}
data:
  benchmarks:
    gsm8k: {max_new_tokens: 3072}
    math500: {max_new_tokens: 3072}
    amc: {max_new_tokens: 3072}
    gpqa: {max_new_tokens: 3072}
    humaneval:
      source: {path: openai/openai_humaneval, split: test}
      task: CodeTask
      max_new_tokens: 3072
    mbpp:
      source: {path: google-research-datasets/mbpp, config: full, split: test}
      task: CodeTask
      max_new_tokens: 3072
