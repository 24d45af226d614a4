# CoSIR from a small model that has imitated reticent players: 2 agents and a 3 x 2 table.
trainer:
  max_steps: 150
  val_check_interval: 150
model:
  policies:
    agent: {model: models/player}
  method:
    class_path: CoSIR
    init_args: {group_size: 8, demonstrations: 1, private_answers: final, ending_weight: 0}
  task: RatingTableTask
  rollout: {temperature: 1.0, max_new_tokens: 40}
  optimizer: {lr: 4.0e-4, schedule: linear}
  micro_batch_tokens: 4096
  validation: {temperature: 0, samples: 1, average_samples: true, rollback: false}
data:
  train: data/games-train.jsonl
  val: data/games-val.jsonl
  benchmarks:
    test: {source: {path: data/games-test.jsonl}}
    all_facts: {source: {path: data/games-all-facts.jsonl}}
  batch_size: 6
