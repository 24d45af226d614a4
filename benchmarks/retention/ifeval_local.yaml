# IFEval over a local copy of its rows, graded by lm-evaluation-harness's own checkers.
task: ifeval_local
dataset_path: json
dataset_kwargs: {data_files: ifeval/input_data.jsonl}
test_split: train
output_type: generate_until
doc_to_text: prompt
doc_to_target: 0
generation_kwargs: {until: [], do_sample: false, max_gen_toks: 1280}
process_results: !function lm_eval.tasks.ifeval.utils.process_results
metric_list:
  - {metric: prompt_level_strict_acc, aggregation: mean, higher_is_better: true}
  - {metric: prompt_level_loose_acc, aggregation: mean, higher_is_better: true}
  - metric: inst_level_strict_acc
    aggregation: !function lm_eval.tasks.ifeval.utils.agg_inst_level_acc
    higher_is_better: true
  - metric: inst_level_loose_acc
    aggregation: !function lm_eval.tasks.ifeval.utils.agg_inst_level_acc
    higher_is_better: true
