# CoSIR on two CPU cores: one small model plays both agents of a 2 x 2 table.
# It imitates the expert for 60 steps, and then learns from the information rewards.
# A model this small needs the warm-up: untrained, it states almost nothing.
seed_everything: 0
trainer:
  max_steps: 84
  val_check_interval: 60
model:
  policies:
    agent: {model: HuggingFaceTB/SmolLM2-135M-Instruct, system_prompt: You work in a team.}
  method:
    class_path: CoSIR
    init_args: {group_size: 6, demonstrations: 1, warmup_steps: 60, private_answers: final}
  task:
    class_path: RatingTableTask
  rollout: {temperature: 0.8, max_new_tokens: 44}
  # `lr: auto` sizes its steps for RL, and takes 2e-5 here, a thirtieth of what the imitation uses.
  optimizer: {lr: 6.0e-4, schedule: cosine, final_lr_ratio: 0.1}
data:
  train: {generator: rating_table, split: train, options: 2, attributes: 2, agents: 2, turns: 2}
  val: {generator: rating_table, split: val, options: 2, attributes: 2, agents: 2, turns: 2, size: 48}
  batch_size: 2
