# Agon on two CPU cores: two adapters on one small model draft and challenge two-digit sums.
# It shows the mechanism. A model this small makes little use of a draft, so expect the cascade
# not to beat the better policy alone. See docs/results.md#agon.
seed_everything: 0
trainer:
  max_steps: 8
  val_check_interval: 8
model:
  policies:
    a: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
    b: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
  method:
    class_path: Agon
    init_args:
      group_size: 8
      # Shorter than the default, which a model this small would only repeat.
      challenge_prompt: "A friend began: {summary}\n\n{problem}"
  task:
    class_path: MathTask
    init_args: {instruction: ''}
  rollout: {temperature: 0.7, max_new_tokens: 40}
data:
  train: {generator: arithmetic, split: train}
  val: {generator: arithmetic, split: val, size: 48}
  batch_size: 4
