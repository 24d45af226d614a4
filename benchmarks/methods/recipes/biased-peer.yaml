# Co-RL between a small model and a peer that is sure of a wrong rule.
extends: unsure-peer.yaml
model:
  policies: {weak: models/biased}
