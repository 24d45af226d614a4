# Held-out sets: MathVista's testmini, in its multiple-choice and free-form parts.
# Lay it over a run: validate -c RUN/config.yaml -c bench-vision --ckpt_path last --compare true
data:
  benchmarks:
    mathvista-choice:
      source:
        path: AI4Math/MathVista
        split: testmini
        columns: {question: question}  # `query` has the options too, which the task adds.
        filter: {question_type: multi_choice}
      task: {class_path: ChoiceTask, init_args: {label_format: text}}
      max_new_tokens: 1024
    mathvista-free:
      source:
        path: AI4Math/MathVista
        split: testmini
        columns: {question: query}  # It says how to round.
        filter: {question_type: free_form}
      task: MathTask
      max_new_tokens: 1024
