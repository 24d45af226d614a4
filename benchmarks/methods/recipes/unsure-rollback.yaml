# Co-RL with the unsure peer, with the default optimizer, validations and rollback.
extends: unsure-peer.yaml
trainer:
  val_check_interval: null
model:
  policies:
    weak: {lr: null}
  optimizer: null
  validation: {rollback: true}
