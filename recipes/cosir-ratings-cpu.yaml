# CoSIR in the rating game, from the warm start of sft-ratings-cpu, which must be run first.
# One small model plays both agents of a 3 x 2 table. Demonstrations are off, since they can
# make so small a model's sampled messages incoherent.
seed_everything: 0
trainer:
  max_steps: 48
  val_check_interval: 48
model:
  policies:
    agent:
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      system_prompt: You work in a team.
      adapter: runs/sft-ratings/best/agent
  method:
    class_path: CoSIR
    init_args: {group_size: 8, demonstrations: 0, private_answers: final, answer_group_size: 4}
  rollout: {max_new_tokens: 72}
data:
  train: {generator: rating_table, split: train, options: 3, attributes: 2, agents: 2, turns: 2}
  val: {generator: rating_table, split: val, options: 3, attributes: 2, agents: 2, turns: 2, size: 32}
  batch_size: 2
