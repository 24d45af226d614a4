# The conditions for CoSIR from a real model, on validation games: 2 agents and a 3 x 2 table.
model:
  policies:
    agent: {model: ibm-granite/granite-4.0-350m}
  method:
    class_path: CoSIR
    init_args: {group_size: 4, demonstrations: 0, private_answers: final}
  task: RatingTableTask
  rollout: {temperature: 0.8, max_new_tokens: 40}
  validation: {temperature: 0, samples: 1, average_samples: true, rollback: false}
data:
  train: &games
    generator: rating_table
    split: train
    options: 3
    attributes: 2
    agents: 2
    turns: 2
    layouts: [by_option, scattered, overlapping]
  val: {<<: *games, split: val, size: 100}
  benchmarks:
    all_facts: {source: {path: data/stories-all-facts.jsonl}}
  batch_size: 3
