# CoSIR from a real model, with no warm-up and no demonstrations: 2 agents and a 3 x 2 table.
trainer:
  max_steps: 16
  val_check_interval: 16
model:
  policies:
    agent: {model: ibm-granite/granite-4.0-350m}
  method:
    class_path: CoSIR
    init_args: {group_size: 4, demonstrations: 0, private_answers: final}
  task: RatingTableTask
  rollout: {temperature: 0.8, max_new_tokens: 40}
  optimizer: {lr: 8.0e-5}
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
  val: {<<: *games, split: val, size: 3}
  benchmarks:
    test: {source: {<<: *games, split: test, size: 60}}
    unseen: {source: {<<: *games, split: test, size: 40, layouts: [by_attribute, hidden_profile]}}
    transfer:
      source: {generator: shards, size: 32, agents: 2, shard_size: 3, kinds: [maximum]}
      task: {class_path: ShardsTask, init_args: {rounds: 1}}
    all_facts: {source: {path: data/games-all-facts.jsonl, limit: 60}}
  batch_size: 3
