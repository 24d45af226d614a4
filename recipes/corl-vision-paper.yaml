# Co-RL as the paper trains its small vision-language pair on MMR1-Math, on one 80 GB card.
# It trains LoRA, and not all weights, so its rate is ten times the paper's 1e-6. That is untuned.
# The vision towers stay frozen. The paper gives no batch size.
# Sized by estimate: it has not run on a GPU.
trainer:
  max_steps: 350  # About one pass
  val_check_interval: 50
model:
  policies:
    qwen:
      model: Qwen/Qwen2.5-VL-3B-Instruct
      lora: {rank: 32}
      processor_kwargs: {min_pixels: 3136, max_pixels: 1048576}  # Up to 1024 x 1024
    intern:
      model: OpenGVLab/InternVL3_5-2B-HF
      lora: {rank: 32}
      processor_kwargs: {crop_to_patches: false}  # One tile for each image
  method:
    class_path: CoRL
    init_args: {group_size: 8}
  task: MathOrChoiceTask
  rollout: {temperature: 1.0, max_new_tokens: 1024}
  optimizer: {lr: 1.0e-5, warmup_ratio: 0.03, schedule: cosine, final_lr_ratio: 0.1}
  validation: {temperature: 0, rollback: false}
  micro_batch_tokens: 8192
  gradient_checkpointing: true
data:
  train: {path: MMR1/MMR1-Math-RL-Data-v0, split: train, skip: 150}
  val: {path: MMR1/MMR1-Math-RL-Data-v0, split: train, limit: 150}
  batch_size: 16
