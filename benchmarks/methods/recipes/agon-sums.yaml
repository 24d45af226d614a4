# The bundled recipe with a test set.
extends: agon-sums-cpu
data:
  benchmarks:
    test: {source: {generator: long_sums, split: test, size: 160}}
