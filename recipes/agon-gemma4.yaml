# Agon with two adapters on Gemma 4 E4B, on DeepMath at difficulty 8, for one 80 GB card with vLLM.
# The paper reports this model. We take its settings to be those of agon-0.6b, with thinking on.
# Sized by estimate: it has not run on a GPU.
extends: agon-0.6b
model:
  policies:
    a: &rival
      model: google/gemma-4-E4B-it
      chat_template_kwargs: {enable_thinking: true}
    b: *rival
