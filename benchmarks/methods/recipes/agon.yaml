# Agon between two adapters on a small model that has learned to check a draft.
extends: sums.yaml
model:
  policies: {a: {model: models/checker}, b: {model: models/checker}}
  method:
    class_path: Agon
    init_args: {group_size: 8, challenge_prompt: 'Draft: {summary} {problem}'}
