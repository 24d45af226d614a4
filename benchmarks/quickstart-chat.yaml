# The quick start with each model's own chat template, to see how much of its gain is the prompt's.
extends: quickstart
model:
  policies:
    granite: null
    smol: null
    granite-chat: {model: ibm-granite/granite-4.0-350m, answer_prefix: '{expression} ='}
    smol-chat: {model: HuggingFaceTB/SmolLM2-360M-Instruct, answer_prefix: '{expression} ='}
data:
  train: {question: 'What is {expression}?'}
  val: {question: 'What is {expression}?'}
