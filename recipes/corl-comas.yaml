# Co-RL on CoMAS's mixture of math, code and science, on one 80 GB card. It needs bubblewrap.
# The paper gives no settings for this run, so the others are corl-paper's.
# docs/papers.md says where the local file comes from.
# Sized by estimate: it has not run on a GPU.
extends: corl-paper
trainer:
  max_steps: 31  # Two passes
  val_check_interval: 8
model:
  policies:
    qwen: {model: Qwen/Qwen2.5-3B-Instruct}
  task:
    class_path: MixtureTask
    init_args:
      tasks: {math: MathTask, science: MathTask, coding: CodeTask}
data:
  train: {path: comas/train.json, limit: 2000}
  val: {path: comas/train.json, skip: 2000, limit: 150}
