# CoSIR on two-hop questions, from the warm start of sft-documents-cpu, which must be run first.
# A frozen copy of that start is the evaluator. It shares the policy's base, and so its memory.
seed_everything: 0
trainer:
  max_steps: 16
  val_check_interval: 16
model:
  policies:
    agent: &start
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      system_prompt: You work in a team.
      adapter: runs/sft-documents/best/agent
  assistants:
    reader: *start
  method:
    class_path: CoSIR
    init_args: {group_size: 8, evaluator: reader}
  task: {class_path: SplitQATask, init_args: {rounds: 1}}
  rollout: {max_new_tokens: 24}
data:
  train: {generator: two_hop, split: train}
  val: {generator: two_hop, split: val, size: 32}
  batch_size: 3
