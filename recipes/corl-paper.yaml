# Co-RL as the paper trains its 3B pair on MATH's levels 3 to 5, on one 80 GB card with vLLM.
# It trains LoRA, and not all weights, so its rate is ten times the paper's 3e-6. That is untuned.
# Llama is gated: accept its licence, then run `hf auth login`.
# Sized by estimate: it has not run on a GPU.
trainer:
  max_steps: 136  # Two passes
  val_check_interval: 17
model:
  policies:
    qwen: {model: Qwen/Qwen2.5-3B, lora: {rank: 32}}
    llama: {model: meta-llama/Llama-3.2-3B-Instruct, lora: {rank: 32}}
  method:
    class_path: CoRL
    init_args: {group_size: 12}
  rollout: {temperature: 1.0, max_new_tokens: 3072}
  optimizer: {lr: 3.0e-5, warmup_ratio: 0.03, schedule: cosine, final_lr_ratio: 0.1}
  validation: {samples: 2, temperature: 0.6, rollback: false}
  gradient_checkpointing: true
data:
  # The authors' copy. Co-RL never sees its labels, which only feed the metrics.
  train: {path: q1716523669/MATH-Level345, split: train, skip: 150}
  val: {path: q1716523669/MATH-Level345, split: train, limit: 150}
  batch_size: 128
