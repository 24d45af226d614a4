# Co-RL between two real families, on four-digit sums, where they start level.
trainer:
  max_steps: 32
  val_check_interval: 32
model:
  policies:
    granite: &bare
      model: ibm-granite/granite-4.0-350m
      # The whole prompt is "Answer: 1681 + 1259 =", a quarter as long as a chat.
      chat_template_kwargs: {chat_template: 'Answer:'}
      answer_prefix: ' {expression} ='
      lr: 3.0e-5  # At the other model's rate, even labels ruin it.
    smol: {<<: *bare, model: HuggingFaceTB/SmolLM2-360M-Instruct, lr: 2.0e-4}
  method:
    class_path: CoRL
    init_args: {group_size: 8}
  task:
    class_path: MathTask
    init_args: {instruction: ''}
  rollout: {temperature: 1.0, max_new_tokens: 8, stop: ["\n"]}
  optimizer: {schedule: cosine, final_lr_ratio: 0.1}  # The paper's
  validation: {temperature: 0, samples: 1, average_samples: true, rollback: false}
data:
  train: {generator: arithmetic, split: train, digits: 4}  # Only GRPO is shown its labels.
  val: {generator: arithmetic, split: val, digits: 4, size: 32}
  benchmarks:
    test: {source: {generator: arithmetic, split: test, digits: 4, size: 600}}
  batch_size: 12
