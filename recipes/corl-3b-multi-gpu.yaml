# corl-3b on every GPU of a machine with 80 GB cards, with vLLM engines on each.
# The token limits are corl-3b's, for each card. It has not run on a GPU.
extends: corl-3b
trainer:
  strategy: ddp
model:
  rollout: {engine: vllm}
data:
  batch_size: 64
