# Held-out sets: the Agon paper's three, with room for long reasoning.
# Lay it over a run: validate -c RUN/config.yaml -c bench-agon --ckpt_path last --compare true
# data.val picks the cascade, so the DeepMath problems are those after the `agon-0.6b` recipe's.
data:
  benchmarks:
    deepmath:
      source:
        path: zwhe99/DeepMath-103K
        split: train
        filter: {difficulty: 8, final_answer: {not: ['yes', 'no', 'true', 'false']}}
        skip: 3300
        limit: 300
      task: MathTask
      max_new_tokens: 12288
    gsm8k:
      source: {path: openai/gsm8k, config: main, split: test}
      task: MathTask
      max_new_tokens: 12288
    math500:
      source: {path: HuggingFaceH4/MATH-500, split: test}
      task: MathTask
      max_new_tokens: 12288
