# Held-out sets: GSM8K, MATH-500, AMC and GPQA Diamond, which is gated.
# Lay it over a run: validate -c RUN/config.yaml -c bench-math --ckpt_path last --compare true
data:
  benchmarks:
    gsm8k:
      source: {path: openai/gsm8k, config: main, split: test}
      task: MathTask
      max_new_tokens: 1024
    math500:
      source: {path: HuggingFaceH4/MATH-500, split: test}
      task: MathTask
      max_new_tokens: 2048
    amc:
      source: {path: AI-MO/aimo-validation-amc, split: train}
      task: MathTask
      samples: 8
      max_new_tokens: 2048
    gpqa:
      source:
        path: Idavidrein/gpqa
        config: gpqa_diamond
        split: train
        columns:
          answer: Correct Answer
          wrong_answers: [Incorrect Answer 1, Incorrect Answer 2, Incorrect Answer 3]
      task: {class_path: ChoiceTask, init_args: {label_format: text}}
      max_new_tokens: 2048
