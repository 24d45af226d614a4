# Three adapters on one base debate GSM8K's problems, on a GPU. Run it from the repository's root.
# It has run only with tiny stand-in models.
trainer:
  max_steps: 100
model:
  # With three, the closings can outvote one policy.
  policies:
    ann: Qwen/Qwen2.5-1.5B-Instruct
    bob: Qwen/Qwen2.5-1.5B-Instruct
    cy: Qwen/Qwen2.5-1.5B-Instruct
  method:
    class_path: examples.debate.Debate
    init_args: {group_size: 4}
  rollout: {max_new_tokens: 384}
data:
  train: {path: openai/gsm8k, config: main, split: train}
  val: {path: openai/gsm8k, config: main, split: test, limit: 128}
  batch_size: 8
