# CoSIR with Qwen3-4B and QLoRA on one 24 GB card, in short steps of 8 games.
# Its games are our own, in which all hear everything. cosir-paper has the paper's games and loss.
# Run it with `sweep --arms controls`: on a small model, Outcome-RL with no demonstrations matched it.
# Sized by estimate: it has not run on a GPU.
trainer:
  max_steps: 300
model:
  policies:
    agent:
      model: Qwen/Qwen3-4B
      quantization: nf4
      chat_template_kwargs: {enable_thinking: false}
  method:
    class_path: CoSIR
    init_args: {group_size: 16, demonstrations: 2, private_answers: final}
  task:
    class_path: RatingTableTask
  rollout: {temperature: 1.2, max_new_tokens: 192}
  loss: {clip_low: 0.2, clip_high: 0.28, dual_clip: 3, kl_coef: 0.1, imitation_coef: 0.1}
  validation: {samples: 1, temperature: 0.7}
  gradient_checkpointing: true
data:
  train: {generator: rating_table, split: train, size: 2400}
  val: {generator: rating_table, split: val, size: 200}
  imitation: {path: databricks/databricks-dolly-15k, filter: {category: [general_qa, brainstorming]}}
  batch_size: 8
