# Agon on sums of three numbers, from the warm start of sft-sums-cpu, which must be run first.
# Both rivals begin as that adapter, which has learned to check a draft.
seed_everything: 0
trainer:
  max_steps: 24
  val_check_interval: 24
model:
  policies:
    a: &start
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      chat_template_kwargs: {chat_template: "{{ messages[-1].content }}\nWorking:\n"}
      adapter: runs/sft-sums/best/solver
    b: *start
  method:
    class_path: Agon
    init_args: {group_size: 4, challenge_prompt: "Draft: {summary}\n\n{problem}"}
  task: {class_path: MathTask, init_args: {instruction: ''}}
  rollout: {max_new_tokens: 48}
data:
  train: {generator: long_sums, split: train, seed: 1}
  val: {generator: long_sums, split: val, size: 48}
  batch_size: 8
