# Held-out sets: HumanEval and MBPP. They need bubblewrap.
# Lay it over a run: validate -c RUN/config.yaml -c bench-code --ckpt_path last --compare true
data:
  benchmarks:
    humaneval:
      source: {path: openai/openai_humaneval, split: test}
      task: CodeTask
      max_new_tokens: 1024
    mbpp:
      source: {path: google-research-datasets/mbpp, config: full, split: test}
      task: CodeTask
      max_new_tokens: 1024
