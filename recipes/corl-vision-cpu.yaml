# Co-RL on images, on two CPU cores: two adapters on SmolVLM count coloured shapes, with no labels.
# The pictures are simple on purpose: where the votes are mostly wrong, training makes both worse.
seed_everything: 0
trainer:
  max_steps: 4
  val_check_interval: 4
model:
  policies:
    a: &smolvlm
      model: HuggingFaceTB/SmolVLM-256M-Instruct
      processor_kwargs: {do_image_splitting: false}  # One tile for each image, and not 17
      answer_prefix: ' Count ='  # Or it writes "One", which is no vote
    b: *smolvlm
  method:
    class_path: CoRL
    init_args: {group_size: 8}
  task:
    class_path: MathTask
    init_args: {instruction: Answer with a number.}
  rollout: {temperature: 1.0, max_new_tokens: 5}
data:
  train: {generator: shapes, split: train, most: 3, others: 0, labels: false}
  val: {generator: shapes, split: val, most: 3, others: 0, size: 16}
  batch_size: 4
