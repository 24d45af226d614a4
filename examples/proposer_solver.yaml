# A proposer and a solver train with no data, on a GPU. Run it from the repository's root.
# It has run only with tiny stand-in models.
trainer:
  max_steps: 100
model:
  policies:
    proposer: Qwen/Qwen2.5-1.5B-Instruct
    solver: Qwen/Qwen2.5-1.5B-Instruct
  method:
    class_path: examples.proposer_solver.ProposerSolver
    init_args: {group_size: 8}
  rollout: {max_new_tokens: 512}
data:
  val: {path: openai/gsm8k, config: main, split: test, limit: 128}
  # A step has 4 groups of 8 proposals, and 8 replies to each question.
  batch_size: 4
