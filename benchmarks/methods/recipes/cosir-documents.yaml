# The bundled recipe with a test set.
extends: cosir-documents-cpu
data:
  benchmarks:
    test: {source: {generator: two_hop, split: test, size: 80}}
