# The quick start with a bare prompt, "Answer: 59 + 63 =", which is a fifth as long.
extends: quickstart
model:
  policies:
    small: &bare
      chat_template_kwargs: {chat_template: 'Answer:'}
      answer_prefix: ' {expression} ='
    large: *bare
  validation: {samples: 2}
data:
  train: {generator: arithmetic, split: train, labels: true}  # Only GRPO is shown them.
  val: null
  benchmarks:
    test: {source: {generator: arithmetic, split: test, size: 200}}
