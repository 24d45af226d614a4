# Agon with no labels, between two small models that have learned apart.
extends: agon.yaml
model:
  policies: {b: models/other-checker}
  method: {class_path: examples.label_free_agon.LabelFreeAgon}
