# Co-RL with QLoRA on one 16 GB card, such as a T4. Both models are ungated.
# Replies of up to 512 tokens.
# The KV cache takes what the card has to spare.
# Sized by estimate: it has not run on a GPU.
trainer:
  max_steps: 200
model:
  # `probe` says whether the two are a good pair.
  policies:
    qwen: {model: Qwen/Qwen2.5-1.5B-Instruct, quantization: nf4}
    smol: {model: HuggingFaceTB/SmolLM2-1.7B-Instruct, quantization: nf4}
  method:
    class_path: CoRL
    init_args: {group_size: 8}
  # vLLM's 4-bit layers compute in bf16, which a T4 only emulates. On a newer card, try `auto`.
  rollout: {engine: transformers, temperature: 1.0, max_new_tokens: 512}
  optimizer: {warmup_ratio: 0.03, schedule: cosine, final_lr_ratio: 0.1}
  gradient_checkpointing: true
data:
  # Co-RL never sees the training labels. They only feed the metrics.
  train: {path: openai/gsm8k, config: main, split: train}
  val: {path: openai/gsm8k, config: main, split: test, limit: 128}
  batch_size: 8
