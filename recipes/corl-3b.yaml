# The Co-RL paper's pair of models, with LoRA in place of full fine-tuning, on one 80 GB card.
# Replies of up to 2,048 tokens.
# The KV cache takes what the card has to spare.
# Llama is gated: accept its licence, then run `hf auth login`.
# Sized by estimate: it has not run on a GPU.
extends: corl-16gb
model:
  policies:
    qwen: {model: Qwen/Qwen2.5-3B, quantization: null}
    smol: null
    llama: {model: meta-llama/Llama-3.2-3B-Instruct}
  rollout: {engine: auto, max_new_tokens: 2048}
data:
  train: {path: zwhe99/DeepMath-103K, split: train, filter: {difficulty: {max: 5}}}
  val: {path: HuggingFaceH4/MATH-500, split: test}
  batch_size: 16
