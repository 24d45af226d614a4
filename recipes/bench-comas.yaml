# Held-out sets: CoMAS's seven, played as in the Co-RL paper's comparison. It needs bubblewrap.
# Lay it over a run: validate -c RUN/config.yaml -c bench-comas --ckpt_path last --compare true
# docs/papers.md says where the local files come from. Their questions hold their own instructions.
model:
  validation: {temperature: 0.7, samples: 1}
data:
  benchmarks:
    gsm8k:
      source: {path: comas/GSM8K.json, columns: {answer: gt}}
      task: &math {class_path: MathTask, init_args: {instruction: ''}}
      protocol: consistency
      max_new_tokens: 2048
    math500:
      source: {path: comas/MATH-500.json, columns: {answer: gt}}
      task: *math
      protocol: consistency
      max_new_tokens: 2048
    humaneval:
      source: {path: comas/HumanEval.json, columns: {answer: gt}}
      task: &code {class_path: CodeTask, init_args: {instruction: '', time_limit: 3}}
      protocol: vote
      max_new_tokens: 2048
    mbpp:
      source: {path: comas/MBPP.json, columns: {answer: gt}}
      task: *code
      protocol: vote
      max_new_tokens: 2048
    mmlu:
      source: {path: comas/MMLU.json, columns: {answer: gt}}
      task: &choice {class_path: ChoiceTask, init_args: {instruction: ''}}
      protocol: consistency
      max_new_tokens: 2048
    gpqa:
      source: {path: comas/GPQA.json, columns: {answer: gt}}
      task: *choice
      protocol: consistency
      max_new_tokens: 2048
    scibench:
      source: {path: comas/SciBench.json, columns: {answer: gt}}
      task: {class_path: MathTask, init_args: {instruction: '', relative_tolerance: 0.05}}
      protocol: consistency
      max_new_tokens: 2048
