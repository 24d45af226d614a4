# Co-RL between the two real families, with no learning rate given.
extends: co-rl.yaml
model:
  policies:
    granite: {lr: null}
    smol: {lr: null}
  validation: {rollback: true}
