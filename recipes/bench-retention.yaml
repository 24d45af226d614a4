# Held-out sets: GSM8K and MMLU, greedy, to check that general skill is kept.
# Lay it over a run: validate -c RUN/config.yaml -c bench-retention --ckpt_path last --compare true
# For IFEval, docs/evaluation.md has the command for lm-evaluation-harness.
model:
  validation: {temperature: 0}
data:
  benchmarks:
    gsm8k:
      source: {path: openai/gsm8k, config: main, split: test}
      task: MathTask
      max_new_tokens: 1024
    mmlu:
      source: {path: cais/mmlu, config: all, split: test}
      task: {class_path: ChoiceTask, init_args: {label_format: index0}}
      max_new_tokens: 1024
