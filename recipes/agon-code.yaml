# Agon on MBPP's programming problems, with QLoRA on one 16 GB card. It needs bubblewrap.
# For another method, add `--model.method CoRL`, which votes on the programs' outputs.
# Sized by estimate: it has not run on a GPU.
trainer:
  max_steps: 140  # Three passes
model:
  policies:
    a: {model: Qwen/Qwen2.5-Coder-1.5B-Instruct, quantization: nf4}
    b: {model: Qwen/Qwen2.5-Coder-1.5B-Instruct, quantization: nf4}
  method:
    class_path: Agon
    init_args: {group_size: 8}
  task:
    class_path: CodeTask
  rollout: {engine: transformers, temperature: 0.8, max_new_tokens: 640}
  optimizer: {warmup_ratio: 0.1, schedule: linear}
  gradient_checkpointing: true
data:
  train: {path: google-research-datasets/mbpp, config: full, split: train}
  val: {path: google-research-datasets/mbpp, config: full, split: validation}
  batch_size: 8
