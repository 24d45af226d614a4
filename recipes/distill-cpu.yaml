# On-policy distillation on two CPU cores: SmolLM2-135M learns addition from SmolLM2-360M.
# The sums have three digits, and no labels.
seed_everything: 0
trainer:
  max_steps: 32
  val_check_interval: 32
model:
  policies:
    student:
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      # The whole prompt is "Answer: 159 + 263 =", so that a step takes seconds.
      chat_template_kwargs: {chat_template: 'Answer:'}
      answer_prefix: ' {expression} ='
  assistants:
    teacher: {model: HuggingFaceTB/SmolLM2-360M-Instruct}
  method:
    class_path: Distill
    init_args: {teacher: teacher}
  task:
    class_path: MathTask
    init_args: {instruction: ''}
  rollout: {temperature: 1.0, max_new_tokens: 8, stop: ["\n"]}
data:
  train: {generator: arithmetic, split: train, digits: 3, labels: false}
  val: {generator: arithmetic, split: val, digits: 3, size: 128}
  batch_size: 24
