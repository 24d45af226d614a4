# The run on which serve.py and export_replies.py were measured.
# Co-RL on two CPU cores: two small models teach each other two-digit addition, with no labels.
seed_everything: 0
trainer:
  default_root_dir: runs/two-digit-sums
  max_steps: 12
  val_check_interval: 12
model:
  policies:
    small:
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      # The reply opens with "59 + 63 =", so that a few tokens hold the answer.
      answer_prefix: '{expression} ='
    large:
      model: HuggingFaceTB/SmolLM2-360M-Instruct
      answer_prefix: '{expression} ='
  method:
    class_path: CoRL
    init_args: {group_size: 8}
  task:
    class_path: MathTask
    init_args: {instruction: ''}
  rollout: {temperature: 1.0, max_new_tokens: 6, stop: ["\n"]}
data:
  train: {generator: arithmetic, split: train, labels: false}
  val: {generator: arithmetic, split: val, size: 128}
  batch_size: 8
