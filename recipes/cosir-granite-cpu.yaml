# CoSIR on two CPU cores: a real model plays both agents of a 3 x 2 table.
# It has no warm-up and no demonstrations, so what it learns is the rewards' doing.
# Do not expect it to beat guessing: even the whole table does not help this model.
seed_everything: 0
trainer:
  max_steps: 24
  val_check_interval: 24
model:
  policies:
    agent: {model: ibm-granite/granite-4.0-350m}
  method:
    class_path: CoSIR
    init_args: {group_size: 6, demonstrations: 0, private_answers: final, answer_group_size: 4}
  task:
    class_path: RatingTableTask
  rollout: {temperature: 0.8, max_new_tokens: 40}
data:
  train: {generator: rating_table, split: train, options: 3, attributes: 2, agents: 2, turns: 2}
  val: {generator: rating_table, split: val, options: 3, attributes: 2, agents: 2, turns: 2, size: 64}
  batch_size: 3
