# Co-RL on geometry diagrams, with QLoRA on two families of vision-language models and a 24 GB card.
# Gemma is gated: accept its licence, then run `hf auth login`. It needs bf16, which a T4 lacks.
# Sized by estimate: it has not run on a GPU.
trainer:
  max_steps: 260  # One pass
model:
  policies:
    qwen: {model: Qwen/Qwen3-VL-4B-Instruct, quantization: nf4}
    gemma: {model: google/gemma-3-4b-it, quantization: nf4}
  method:
    class_path: CoRL
    init_args: {group_size: 8}
  rollout: {engine: transformers, temperature: 1.0, max_new_tokens: 1024}
  optimizer: {warmup_ratio: 0.03, schedule: cosine, final_lr_ratio: 0.1}
  micro_batch_tokens: 4096
  gradient_checkpointing: true
data:
  train: {path: hiyouga/geometry3k, split: train}
  val: {path: hiyouga/geometry3k, split: validation}
  batch_size: 8
