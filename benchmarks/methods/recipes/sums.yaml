# What the experiments on small models share: sums of four numbers, with written working.
trainer:
  max_steps: 160
  val_check_interval: 160
model:
  task:
    class_path: MathTask
    init_args: {instruction: ''}
  rollout: {temperature: 1.0, max_new_tokens: 40}
  optimizer: {lr: 4.0e-4, schedule: linear}
  micro_batch_tokens: 4096
  validation: {temperature: 0, samples: 1, average_samples: true, rollback: false}
data:
  train: data/sums-train.jsonl  # A label-free method is not shown its labels.
  val: data/sums-val.jsonl
  benchmarks:
    test: {source: {path: data/sums-test.jsonl}}
  batch_size: 16
