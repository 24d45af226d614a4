# The bundled recipe with a test set.
extends: cosir-ratings-cpu
data:
  benchmarks:
    test:
      source: {generator: rating_table, split: test, options: 3, attributes: 2, agents: 2, turns: 2, size: 100}
