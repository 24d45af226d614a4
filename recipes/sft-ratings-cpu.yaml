# The warm start for cosir-ratings-cpu: SmolLM2-135M learns to add up the ratings that it is given.
# Most of its lessons' messages share nothing, so that sharing is left to CoSIR.
seed_everything: 0
trainer:
  max_steps: 180
  val_check_interval: 180
  default_root_dir: runs/sft-ratings
model:
  policies:
    agent: {model: HuggingFaceTB/SmolLM2-135M-Instruct, system_prompt: You work in a team.}
  method: SFT
  task: RatingTableTask
  rollout: {max_new_tokens: 72}
  optimizer: {lr: 8.0e-4, schedule: linear}
data:
  train: {generator: rating_lessons, split: train, options: 3, attributes: 2, agents: 2, turns: 2, size: 2000}
  val: {generator: rating_table, split: val, options: 3, attributes: 2, agents: 2, turns: 2, size: 32}
  batch_size: 6
