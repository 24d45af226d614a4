# The warm start for agon-sums-cpu: SmolLM2-135M learns to write out sums and to check a draft's.
seed_everything: 0
trainer:
  max_steps: 75
  val_check_interval: 75
  default_root_dir: runs/sft-sums
model:
  policies:
    solver:
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      # A bare template halves the prompt.
      chat_template_kwargs: {chat_template: "{{ messages[-1].content }}\nWorking:\n"}
  method: SFT
  task: {class_path: MathTask, init_args: {instruction: ''}}
  rollout: {max_new_tokens: 48}
  optimizer: {schedule: linear}
data:
  train: {generator: long_sums, split: train, checks: 0.75}
  val: {generator: long_sums, split: val, size: 48}
  batch_size: 8
