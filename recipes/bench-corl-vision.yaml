# Held-out sets: MathVision, MathVerse, MathVista and We-Math, greedy, as in the Co-RL paper.
# Lay it over a run: validate -c RUN/config.yaml -c bench-corl-vision --ckpt_path last --compare true
model:
  validation: {temperature: 0}
data:
  benchmarks:
    mathvision:
      source: {path: MathLLMs/MathVision, split: test, columns: {question: question}}
      task: MathOrChoiceTask
      max_new_tokens: 16384
    mathverse:
      source:
        path: AI4Math/MathVerse
        config: testmini
        split: testmini
        columns: {question: query_cot}  # Its vision-only rows have no `question`.
      task: MathOrChoiceTask
      max_new_tokens: 16384
    mathvista:
      source:
        path: AI4Math/MathVista
        split: testmini
        columns: {question: query}  # It says how to round.
      task: MathOrChoiceTask
      max_new_tokens: 16384
    wemath:
      source: {path: We-Math/We-Math, split: testmini}
      task: MathOrChoiceTask
      max_new_tokens: 16384
