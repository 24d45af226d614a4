# Agon between two adapters on a small model, on sums of 6 numbers.
extends: small.yaml
trainer:
  max_steps: 40
model:
  policies:
    b: {model: models/llama}
  method:
    class_path: Agon
    init_args: {challenge_prompt: 'Draft: {summary} {problem}'}
  rollout: {max_new_tokens: 40}
  validation: {samples: 2}
data:
  train: data/hard-train.jsonl
  val: data/hard-val.jsonl
  benchmarks:
    test: {source: data/hard-test.jsonl}
