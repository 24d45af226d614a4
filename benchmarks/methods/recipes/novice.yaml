# CoSIR from a warm-up that ends too early, while the model still makes up a third of its statements.
extends: cosir.yaml
model:
  policies:
    agent: {model: models/novice}
