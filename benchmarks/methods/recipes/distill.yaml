# The bundled recipe with a test set. No team votes, so that Co-RL's arm is scored as cheaply.
extends: distill-cpu
model:
  validation: {temperature: 0, samples: 1, average_samples: true}
data:
  benchmarks:
    test: {source: {generator: arithmetic, split: test, digits: 3, size: 400}}
