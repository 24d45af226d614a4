# Held-out sets: those of bench-cosir, played with the paper's TalkHier baseline.
# Lay it over a recipe: validate -c RECIPE -c bench-talkhier
extends: bench-cosir
data:
  benchmarks:
    hiddenbench: &workflow {task: {init_args: {workflow: talkhier}}}
    shards: *workflow
    splitqa: *workflow
    mathchat: *workflow
    benchform-navigate: *workflow
    benchform-sports: *workflow
    einstein: *workflow
    collaboration: *workflow
