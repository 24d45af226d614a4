# Held-out sets: CoSIR's seven transfer tasks, played by the paper's protocols.
# Lay it over a run: validate -c RUN/config.yaml -c bench-cosir --ckpt_path last --compare true
# docs/transfer.md says where the three local files come from. The prompts are ours, and so are the
# problems of shards, einstein and collaboration. MathChat needs bubblewrap.
data:
  benchmarks:
    hiddenbench:
      source: hiddenbench/benchmark.json
      task:
        class_path: HiddenBenchTask
        init_args:
          rounds: 5
          team_vote: true
          controls: false
          messages: &talk {temperature: 0.7, top_p: 0.95, max_new_tokens: 320, thinking: false}
          answers: {temperature: 0, max_new_tokens: 10240, thinking: true}
      samples: 4
    shards:
      source: {generator: shards, size: 100, agents: 4, shard_size: 4, kinds: all}
      task:
        class_path: ShardsTask
        init_args:
          rounds: 3
          ask_again: true
          messages: *talk
          answers: &think {temperature: 0, max_new_tokens: 6144, thinking: true}
      samples: 4
    splitqa:
      source:
        generator: split_qa
        source: {path: hotpotqa/hotpot_qa, config: distractor, split: validation, limit: 1000}
      task:
        class_path: SplitQATask
        init_args:
          agents: 4
          rounds: 5
          team_vote: true
          distractors_apart: true
          messages: *talk
          answers: *think
      samples: 4
    mathchat:
      source:
        path: HuggingFaceH4/MATH-500
        split: test
        filter: {level: 5, unique_id: {not: {contains: /geometry/}}}
      task:
        class_path: MathChatTask
        init_args:
          messages: {temperature: 0.2, max_new_tokens: 1024, thinking: false}
      samples: 4
    benchform-navigate:
      source: benchform/navigate.jsonl
      task: &benchform
        class_path: BenchFormTask
        init_args:
          answers: {temperature: 0.2, max_new_tokens: 600, thinking: false}
      samples: 4
    benchform-sports:
      source: benchform/sports_understanding.jsonl
      task: *benchform
      samples: 4
    einstein:
      source: {generator: einstein, size: 300}
      task:
        class_path: EinsteinTask
        init_args:
          messages: {temperature: 0.2, max_new_tokens: 600, thinking: false}
      samples: 4
    collaboration:
      source: {generator: collaboration, size: 300}
      task:
        class_path: CollaborationTask
        init_args:
          messages: {temperature: 0.7, max_new_tokens: 4096, thinking: false}
      samples: 4
