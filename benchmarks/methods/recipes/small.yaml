# Co-RL between two small models of different architecture and training data, on sums of 4 numbers.
trainer:
  max_steps: 100
  val_check_interval: 20
model:
  policies:
    a: {model: models/llama}
    b: {model: models/gpt2}
  method:
    class_path: CoRL
    init_args: {group_size: 8}
  task:
    class_path: MathTask
    init_args: {instruction: ''}
  rollout: {temperature: 1.0, max_new_tokens: 28}
  micro_batch_tokens: 4096
  validation: {temperature: 0, samples: 8}
data:
  train: data/easy-train.jsonl  # Only GRPO is shown its labels.
  val: data/easy-val.jsonl
  benchmarks:
    test: {source: data/easy-test.jsonl}
  batch_size: 16
