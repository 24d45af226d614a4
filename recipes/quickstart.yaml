# Co-RL on two CPU cores: two small models teach each other four-digit addition, with no labels.
seed_everything: 0
trainer:
  max_steps: 24
  val_check_interval: 12
model:
  policies:
    granite:
      model: ibm-granite/granite-4.0-350m
      # The whole prompt is "Answer: 1681 + 1259 =", a quarter as long as a chat's.
      chat_template_kwargs: &bare {chat_template: 'Answer: {{ messages[-1].content }} ='}
    smol:
      model: HuggingFaceTB/SmolLM2-360M-Instruct
      chat_template_kwargs: *bare
  method: CoRL
  task:
    class_path: MathTask
    init_args: {instruction: ''}
  rollout: {max_new_tokens: 8, stop: ["\n"]}
  # The ensemble votes with one greedy reply from each model. Sampling 16 would add minutes.
  validation: {temperature: 0}
data:
  train: {generator: arithmetic, split: train, digits: 4, question: '{expression}', labels: false}
  val: {generator: arithmetic, split: val, digits: 4, question: '{expression}', size: 400}
