# Co-RL between a small model and a peer that is mostly wrong, and unsure.
extends: sums.yaml
trainer:
  max_steps: 60
  val_check_interval: 60
model:
  policies: {strong: models/strong, weak: models/unsure}
  method:
    class_path: CoRL
    init_args: {group_size: 8}
  rollout: {max_new_tokens: 28}
