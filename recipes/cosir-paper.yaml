# CoSIR as the paper trains Qwen3-4B, on one 80 GB card: three rounds of 60 games.
# It departs from the paper in these ways, and docs/cosir.md lists the smaller ones:
#   - It trains LoRA, and not all weights, so its rate is a constant 1e-4 and not 1e-5, 1e-5, 2e-5.
#   - Its general prompts are Dolly's, and not the paper's cleaned part of SmolTalk.
#   - Its imitation term is a mean over tokens, where the paper's equation has a sum.
# A step is a whole round, of some 25,000 replies, and a checkpoint is written only between steps.
# Run it with `sweep --arms controls`: on a small model, Outcome-RL with no demonstrations matched it.
# Sized by estimate: it has not run on a GPU, and its rate is untuned.
trainer:
  max_steps: 3
  val_check_interval: 1
model:
  policies:
    agent:
      model: Qwen/Qwen3-4B
      lora: {rank: 64}
      chat_template_kwargs: {enable_thinking: false}
  assistants:
    parser: {model: Qwen/Qwen3-8B}
  method:
    class_path: CoSIR
    init_args: {group_size: 16, answer_group_size: 8, demonstrations: 2, ending_weight: 0}
  task:
    class_path: RatingTableTask
    init_args: {extractor: parser}
  rollout: {temperature: 1.2, max_new_tokens: 1024, imitation_prompts: 2500}
  loss:
    clip_high: 0.28
    dual_clip: 3
    normalization: constant
    constant_length: 64
    kl_coef: 0.1
    kl_estimator: k2
    kl_tokens: zero_advantage
    imitation_coef: 0.1
  optimizer: {name: adamw_8bit, lr: 1.0e-4, minibatch_size: 64}
  validation: {samples: 1, temperature: 0.7, rollback: false}
  gradient_checkpointing: true
data:
  train: {generator: rating_table, split: train, size: 180, families: [A, B, C, D, E]}
  val: {generator: rating_table, split: val, size: 200, families: [A, B, C, D, E]}
  imitation: {path: databricks/databricks-dolly-15k, filter: {category: [open_qa, general_qa, brainstorming]}}
  batch_size: 60
