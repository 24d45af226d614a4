# GRPO with default settings, on replies of over 100 tokens.
trainer:
  max_steps: 18
model:
  policies:
    smol:
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      system_prompt: You add numbers.
      answer_prefix: '{first}'
  method:
    class_path: GRPO
    init_args: {group_size: 8}
  task:
    class_path: MathTask
    init_args: {instruction: ''}
  rollout: {temperature: 0.7, max_new_tokens: 144}
  validation: {temperature: 0, samples: 1, average_samples: true}
data:
  train: data/repeated-train.jsonl
  val: {path: data/repeated-val.jsonl, limit: 32}
  benchmarks:
    test: {source: {path: data/repeated-test.jsonl}}
  batch_size: 4
