# Co-RL with a peer that is far weaker.
extends: small.yaml
model:
  policies:
    b: {model: models/weak}
