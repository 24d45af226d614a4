# Co-RL between two real models of unequal skill, on three-digit sums.
trainer:
  max_steps: 32
  val_check_interval: 32
model:
  policies:
    strong: &bare
      model: HuggingFaceTB/SmolLM2-360M-Instruct
      chat_template_kwargs: {chat_template: 'Answer:'}
      answer_prefix: ' {expression} ='
    weak: {<<: *bare, model: HuggingFaceTB/SmolLM2-135M-Instruct}
  method:
    class_path: CoRL
    init_args: {group_size: 8}
  task:
    class_path: MathTask
    init_args: {instruction: ''}
  rollout: {temperature: 1.0, max_new_tokens: 8, stop: ["\n"]}
  optimizer: {lr: 2.0e-4, schedule: cosine, final_lr_ratio: 0.1}
  validation: {temperature: 0, samples: 1, average_samples: true, rollback: false}
data:
  train: {generator: arithmetic, split: train, digits: 3}
  val: {generator: arithmetic, split: val, digits: 3, size: 32}
  benchmarks:
    test: {source: {generator: arithmetic, split: test, digits: 3, size: 400}}
  batch_size: 12
