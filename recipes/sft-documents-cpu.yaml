# The warm start for cosir-documents-cpu: SmolLM2-135M learns to answer from the facts it hears.
# Most of its lessons' messages state the first fact, and not the relevant one.
seed_everything: 0
trainer:
  max_steps: 80
  val_check_interval: 80
  default_root_dir: runs/sft-documents
model:
  policies:
    agent: {model: HuggingFaceTB/SmolLM2-135M-Instruct, system_prompt: You work in a team.}
  method: SFT
  task: {class_path: SplitQATask, init_args: {rounds: 1}}
  rollout: {max_new_tokens: 24}
  optimizer: {schedule: linear}
data:
  train: {generator: two_hop_lessons, split: train}
  val: {generator: two_hop, split: val, size: 32}
  batch_size: 8
