# Co-RL between a small model and a peer that is mostly wrong, and unsure.
extends: sums.yaml
trainer:
  max_steps: 120
  val_check_interval: 120
model:
  policies:
    strong: {model: models/strong}
    weak: {model: models/unsure, lr: 1.2e-3}  # Labels teach it more at this rate.
  method:
    class_path: CoRL
    init_args: {group_size: 8}
  rollout: {max_new_tokens: 28}
