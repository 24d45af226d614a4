# Held-out set: LiveCodeBench's release 6, sampled as its own harness samples. It needs bubblewrap.
# Lay it over a run: validate -c RUN/config.yaml -c bench-livecodebench --ckpt_path last --compare true
# docs/papers.md says how to make the local file.
model:
  validation: {temperature: 0.2, top_p: 0.95, samples: 1}
data:
  benchmarks:
    livecodebench:
      source: livecodebench.jsonl
      task: {class_path: CodeTask, init_args: {time_limit: 6}}
      max_new_tokens: 2000
