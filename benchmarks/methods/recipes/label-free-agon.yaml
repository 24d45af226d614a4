# Agon with no labels, between two small models that have learned apart.
extends: agon.yaml
model:
  policies:
    b: {model: models/other-checker, lr: 1.2e-3}  # At a's rate, labels barely move it.
  method: {class_path: examples.label_free_agon.LabelFreeAgon}
