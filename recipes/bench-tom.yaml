# Held-out sets: those of bench-cosir, played with the paper's ToM baseline.
# Lay it over a recipe: validate -c RECIPE -c bench-tom
extends: bench-cosir
data:
  benchmarks:
    hiddenbench: &workflow {task: {init_args: {workflow: tom}}}
    shards: *workflow
    splitqa: *workflow
    mathchat: *workflow
    benchform-navigate: *workflow
    benchform-sports: *workflow
    einstein: *workflow
    collaboration: *workflow
