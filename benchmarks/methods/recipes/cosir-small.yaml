# CoSIR from a small model that has imitated reticent players: 2 agents and a 3 x 2 table.
trainer:
  max_steps: 60
  val_check_interval: 60
model:
  policies:
    agent: {model: models/player}
  method:
    class_path: CoSIR
    init_args: {group_size: 8, demonstrations: 1, private_answers: final}
  rollout: {temperature: 1.0, max_new_tokens: 40}
  optimizer: {lr: 2.0e-4}
  micro_batch_tokens: 4096
  validation: {temperature: 0, samples: 1}
data:
  train: &games
    generator: rating_table
    split: train
    options: 3
    attributes: 2
    agents: 2
    turns: 2
    layouts: [by_option, scattered, overlapping]
  val: {<<: *games, split: val, size: 60}
  benchmarks:
    test: {source: {<<: *games, split: test, size: 300}}
    unseen: {source: {<<: *games, split: test, size: 200, layouts: [by_attribute, hidden_profile]}}
    all_facts: {source: {path: data/all-facts-test.jsonl}}
  batch_size: 6
