# Co-RL with the biased peer, with the default optimizer, validations and rollback.
extends: biased-peer.yaml
trainer:
  val_check_interval: null
model:
  policies:
    weak: {lr: null}
  optimizer: null
  validation: {rollback: true}
