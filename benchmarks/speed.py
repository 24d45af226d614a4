"""Time whole GRPO steps against TRL's and an earlier commit's, and measure how ours scale.

    python benchmarks/speed.py short long unequal --questions gsm8k/train.jsonl
    python benchmarks/speed.py short long --model random       # offline
    python benchmarks/speed.py short --baseline ../checkout    # also a checkout of another commit
    python benchmarks/speed.py short --search                  # try TRL's settings

Each side runs in a process of its own, and they take turns. Replies have fixed lengths and rewards
alternate 0 and 1, so none can skip work. Where a run has several steps, the first is a warm-up.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path
from statistics import median

from transformers import AutoTokenizer

from lightning_cohort.core.hardware import Hardware
from lightning_cohort.doctor.random_models import SHAPES, save_random_model, shape

HERE = Path(__file__).parent
PROMPT_TOKENS = range(100, 161)
RANDOM = {
    "random": SHAPES["SmolLM2-135M"],
    "vocabulary": shape("llama", 150_000, 32, 64, 2, 2, 1, 16),
    "tiny": shape("llama", 512, 64, 128, 2, 2, 1, 32),
    # Qwen3.5's layers: three of linear attention, and then one of full attention
    "hybrid": shape("qwen3_5_text", 49152, 512, 1536, 8, 4, 2, 128)
    | {"linear_num_key_heads": 8, "linear_num_value_heads": 8}
    | {"linear_key_head_dim": 64, "linear_value_head_dim": 64},
}
SHORT = {"problems": 4, "lengths": [32] * 8}
UNEQUAL = [16, 190, 43, 512, 26, 116, 312, 71]
STATIC = {"cache_implementation": "static"}
CHUNKED = {"generation_kwargs": {"prefill_chunk_size": 64}}
# These are compared between the sides. `trl` is the fastest that --search found on a Zen 4, and
# `rows` is its per_device_train_batch_size.
COMPARED = {
    "short": SHORT | {"trl": {"rows": 2} | STATIC, "rates": True},
    "long": {"problems": 2, "lengths": [128] * 8, "trl": {"rows": 2} | STATIC, "rates": True},
    "unequal": {"problems": 2, "lengths": UNEQUAL, "steps": 1, "trl": {"rows": 1} | STATIC},
    "two_policies": SHORT | {"problems": 2, "policies": 2},
    "hybrid": {
        "problems": 12,
        "lengths": [32] * 2,
        "model": "hybrid",
        "budget": 1024,
        "trl": {"rows": 1} | CHUNKED,
    },
}
# Sampling and training are timed apart, so each try changes a setting of both.
SEARCH = [
    {"rows": 8},
    {"rows": 4} | STATIC,
    {
        "rows": 2,
        "use_transformers_continuous_batching": True,
        "transformers_continuous_batching_config": {
            "page_size": 32,
            "num_blocks": 512,
            "max_batch_tokens": 512,
        },
    },
    {"rows": 1} | CHUNKED,
]
MAX_TRL_TOKENS = 3000  # A training pass of TRL's takes about 4 MB a token.
SCALING = {
    "profile": [COMPARED[name] | {"profile": True, "steps": 1} for name in ("long", "unequal")],
    "less_memory": [
        COMPARED["long"] | {"steps": 1} | change
        for change in ({"budget": 448}, {"checkpointing": True})
    ],
    "ten_times": [SHORT | {"problems": n, "steps": 2} for n in (2, 20)],
    "big_vocabulary": [
        {
            "problems": 1,
            "lengths": [n] * 8,
            "steps": 1,
            "model": "vocabulary",
            "budget": 8 * n + 160,
        }
        for n in (1024, 4096)
    ],
    "long_reply": [
        {"problems": 1, "lengths": [n - 160] * 2, "steps": 1, "model": "random", "given": True}
        | {"checkpointing": True}
        for n in (1024, 8192)
    ],
    "leaks": [{"problems": 2, "lengths": [8] * 8, "steps": 200, "model": "tiny"}],
    "cosir": [
        {"cosir": True, "problems": 1, "lengths": [8] * 8, "steps": 1, "share": s} for s in (1, 0)
    ],
    "quickstart": [SHORT | {"quickstart": True, "steps": 3, "shortcuts": s} for s in (1, 0)],
}


def questions(settings, file):
    """Within a step, no two have the same length."""
    tokenizer, rng = AutoTokenizer.from_pretrained(settings["model"]), random.Random(0)
    texts = (
        " ".join(f"w{rng.randrange(3, 500)}" for _ in range(rng.randrange(160)))
        for _ in range(10**5)
    )
    if file and "w1" not in tokenizer.chat_template:
        texts = (json.loads(line)["question"] for line in Path(file).read_text().splitlines())

    def step():
        seen = set()
        for text in texts:
            chat = [{"role": "user", "content": text}]
            length = len(
                tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            )
            if length in PROMPT_TOKENS and length not in seen:
                seen.add(length)
                yield text

    return [q for _ in range(settings["steps"]) for q in islice(step(), settings["problems"])]


def prepared(settings, file, folder):
    if (name := settings["model"]) in RANDOM:
        settings = settings | {"model": save_random_model(folder / name, RANDOM[name])}
    return settings | {"questions": questions(settings, file)}


def measure(label, side, settings, checkout=None):
    environment = os.environ | ({"PYTHONPATH": checkout} if checkout else {})
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "settings.json"), Path(folder, "result.json")
        given.write_text(json.dumps(settings))
        command = [sys.executable, HERE / f"speed_{side}.py", given, result]
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
        if done.returncode:
            print(
                f"{label} failed with status {done.returncode}:\n{done.stderr[-2000:]}", flush=True
            )
            return None
        found = json.loads(result.read_text())
    print(label, json.dumps(found), flush=True)
    return found


def compare(name, settings, args):
    sides = {"ours": ("ours", settings)}
    if args.plain_matmul:
        sides["ours without oneDNN"] = "ours", settings | {"onednn": False}
    if args.baseline:
        sides["baseline"] = "ours", settings, args.baseline
    if "trl" in settings and not args.no_trl:
        sides["TRL"] = "trl", settings
    rounds = [
        {label: measure(label, *side) or sys.exit(1) for label, side in sides.items()}
        for _ in range(args.rounds)
    ]
    for ours in (label for label in sides if label.startswith("ours")):
        for other in (label for label in sides if not label.startswith("ours")):
            speed = median(found[other]["seconds"] / found[ours]["seconds"] for found in rounds)
            memory = median(found[ours]["peak_gb"] / found[other]["peak_gb"] for found in rounds)
            print(
                f"{name}, {ours} over {other}: speed {speed:.2f}, memory {memory:.2f}", flush=True
            )


def search(settings):
    for tried in SEARCH:
        if tried["rows"] * (max(PROMPT_TOKENS) + max(settings["lengths"])) <= MAX_TRL_TOKENS:
            measure(json.dumps(tried), "trl", settings | {"trl": tried})


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="+", choices=[*COMPARED, *SCALING])
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or `random`"
    )
    parser.add_argument("--questions", help="a file of questions; synthetic ones without it")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--baseline", help="a checkout of another commit, to time as well")
    parser.add_argument("--plain-matmul", action="store_true", help="also time ours with no oneDNN")
    parser.add_argument("--no-trl", action="store_true")
    parser.add_argument("--search", action="store_true", help="time TRL alone, in several settings")
    args = parser.parse_args()
    common = {"model": args.model, "steps": args.steps, "precision": Hardware.choose().precision}
    with tempfile.TemporaryDirectory() as folder:
        for name in args.workloads:
            print(f"# {name}", flush=True)
            for own in SCALING.get(name) or [COMPARED[name]]:
                settings = prepared(common | own, args.questions, Path(folder))
                if name in SCALING:
                    measure(json.dumps(own), "ours", settings)
                elif args.search:
                    search(settings)
                else:
                    compare(name, settings, args)


if __name__ == "__main__":
    main()
