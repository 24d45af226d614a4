# Agon with two adapters on Qwen3-0.6B, on DeepMath at difficulty 8, for one card of 24 GB or more.
# This is the paper's setting, as others report it. The step count and the token limit are ours.
# On a small model Agon ended below GRPO, so run it with `sweep --arms controls`.
# It takes days under either engine, since each token reads its long reply's KV cache. On 24 GB only
# about ten whole replies fit at once. An H100 or a lower max_new_tokens helps: `plan` says how much.
# Sized by estimate: it has not run on a GPU.
trainer:
  max_steps: 375  # One pass
  val_check_interval: 75
model:
  policies:
    a: {model: Qwen/Qwen3-0.6B, lora: {rank: 16}}
    b: {model: Qwen/Qwen3-0.6B, lora: {rank: 16}}
  method:
    class_path: Agon
    init_args: {group_size: 8}
  rollout: {temperature: 0.6, top_p: 0.95, max_new_tokens: 12288}
  optimizer: {lr: 5.0e-5, warmup_ratio: 0.1, schedule: linear}
  # Greedy decoding makes a thinking model repeat itself.
  validation: {temperature: 0.6, rollback: false}
  gradient_checkpointing: true
data:
  train:
    path: zwhe99/DeepMath-103K
    split: train
    filter: {difficulty: 8, final_answer: {not: ['yes', 'no', 'true', 'false']}}
    skip: 300
    limit: 3000
  val:
    path: zwhe99/DeepMath-103K
    split: train
    filter: ${data.train.filter}
    limit: 300
  batch_size: 8
