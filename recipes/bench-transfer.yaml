# Held-out sets: four of CoSIR's transfer tasks, with short replies, and GSM8K.
# Lay it over a run: validate -c RUN/config.yaml -c bench-transfer --ckpt_path last --compare true
# docs/transfer.md says where the three local files come from.
data:
  benchmarks:
    hiddenbench:
      source: hiddenbench/benchmark.json
      task: HiddenBenchTask
      samples: 4
    benchform-navigate:
      source: benchform/navigate.jsonl
      task: BenchFormTask
      samples: 1
      max_new_tokens: 512
    benchform-sports:
      source: benchform/sports_understanding.jsonl
      task: BenchFormTask
      samples: 1
      max_new_tokens: 512
    splitqa:
      source: {path: hotpotqa/hotpot_qa, config: distractor, split: validation, limit: 200}
      task: SplitQATask
      samples: 1
    shards:
      source: {generator: shards, size: 200}
      task: ShardsTask
      samples: 1
    gsm8k:
      source: {path: openai/gsm8k, config: main, split: test}
      task: MathTask
      samples: 1
      max_new_tokens: 1024
