# Co-RL between a small model that sometimes follows a wrong rule, and a peer that mostly does.
extends: unsure-peer.yaml
model:
  policies:
    strong: {model: models/tempted}
    weak: {model: models/biased}
