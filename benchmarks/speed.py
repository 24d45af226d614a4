"""Time whole steps against TRL's.

    python benchmarks/speed.py short long unequal co_rl --questions gsm8k/train.jsonl
    python benchmarks/speed.py short long --model random       # offline
    python benchmarks/speed.py short --vllm-python .venv-vllm/bin/python   # also TRL with vLLM
    python benchmarks/speed.py short --results speed.jsonl --rounds-of trl=1
    python benchmarks/speed.py short --search                  # try TRL's settings

Each side runs in a process of its own, and they take turns. Replies have fixed lengths and rewards
alternate 0 and 1, so none can skip work. The timed steps follow one that warms up. That one has
very short prompts and replies, unless the side compiles.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from speed_results import Results
from speed_workloads import (
    COMPARED,
    MAX_TRL_TOKENS,
    PROMPT_TOKENS,
    RANDOM,
    SEARCH,
    prepared,
    with_cheap_warm_up,
)

from lightning_cohort.core.hardware import Hardware

HERE = Path(__file__).resolve().parent
SIDES = ("ours", "compiled", "no_onednn", "trl", "trl_vllm")
# These keep vLLM on the loopback interface, silent, and on the threads that torch has.
VLLM_ENVIRONMENT = {
    "VLLM_HOST_IP": "127.0.0.1",
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}


class Side(NamedTuple):
    script: str
    settings: dict
    environment: dict = {"PYTHONPATH": str(HERE.parent)}  # noqa: RUF012
    python: str = sys.executable


def sides_of(workload, args):
    cheap = with_cheap_warm_up(workload)
    sides = {"ours": Side("ours", cheap)}
    if args.compile:
        sides["compiled"] = Side("ours", workload | {"compile": True})
    if args.plain_matmul:
        sides["no_onednn"] = Side("ours", cheap | {"onednn": False})
    sides["trl"] = Side("trl", cheap)
    if args.vllm_python:
        settings = (workload if args.vllm_compile else cheap) | {
            "vllm": {"compile": args.vllm_compile}
        }
        environment = VLLM_ENVIRONMENT | {"PYTHONPATH": args.vllm_path}
        if not args.vllm_compile:
            environment["TORCHDYNAMO_DISABLE"] = "1"
        sides["trl_vllm"] = Side("trl", settings, environment, args.vllm_python)
    return sides


def run_process(side):
    """The side's result, or None if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "settings.json"), Path(folder, "result.json")
        given.write_text(json.dumps(side.settings))
        command = [side.python, HERE / f"speed_{side.script}.py", given, result]
        environment = {"HF_HUB_DISABLE_TELEMETRY": "1"} | side.environment
        done = subprocess.run(
            command, capture_output=True, text=True, check=False, env=os.environ | environment
        )
        if done.returncode:
            print(f"Status {done.returncode}:\n{done.stderr[-3000:]}", flush=True)
            return None
        return json.loads(result.read_text())


def in_turn(side):
    """TRL trains one model in a run. The runs' times add up, and the larger peak counts."""
    alone = [side.settings | {"models": [model]} for model in side.settings["models"]]
    parts = [run_process(side._replace(settings=settings)) for settings in alone]
    if None in parts:
        return None
    times = ("seconds", "sampling", "first_seconds")
    found = {key: round(sum(part[key] for part in parts), 3) for key in times}
    return found | {"peak_gb": max(part["peak_gb"] for part in parts), "parts": parts}


def measure(label, side):
    is_split = side.script == "trl" and len(side.settings["models"]) > 1
    found = in_turn(side) if is_split else run_process(side)
    print(label, json.dumps(found) if found else "failed", flush=True)
    return found


def compare(workloads, args, results):
    """Whether every side worked. A round covers all the workloads, so an early stop has each."""
    rounds = dict.fromkeys(SIDES, args.rounds) | dict(args.rounds_of)
    failed = set()
    for number in range(max(rounds.values())):
        for name, workload in workloads.items():
            for label, side in sides_of(workload, args).items():
                is_due = number < rounds[label] and number not in results.rounds(name, label)
                if not is_due or (name, label) in failed:
                    continue
                if found := measure(f"{name}, round {number + 1}, {label}", side):
                    results.add(name, label, number, found)
                else:
                    failed.add((name, label))
    print(f"\n{results.markdown(workloads)}")
    return not failed


def search(workload):
    for tried in SEARCH:
        if tried["rows"] * (max(PROMPT_TOKENS) + max(workload["lengths"])) <= MAX_TRL_TOKENS:
            measure(json.dumps(tried), Side("trl", with_cheap_warm_up(workload) | {"trl": tried}))


def side_and_rounds(text):
    side, _, count = text.partition("=")
    if side not in SIDES or not count.isdigit():
        raise argparse.ArgumentTypeError(f"give SIDE=NUMBER, with one of {', '.join(SIDES)}")
    return side, int(count)


def arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add, flag = parser.add_argument, {"action": "store_true"}
    add("workloads", nargs="+", choices=[*COMPARED])
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or `random`, or `tiny`")
    add("--questions", help="a file of questions; synthetic ones without it")
    add("--steps", type=int, default=1, help="the timed steps of each round")
    add("--rounds", type=int, default=3, help="0 only prints the table of --results")
    add(
        "--rounds-of",
        type=side_and_rounds,
        nargs="+",
        default=[],
        metavar="SIDE=N",
        help=f"other numbers of rounds, for any of {', '.join(SIDES)}",
    )
    add("--results", help="a file to append the measurements to; those in it are not repeated")
    add("--compile", **flag, help="also time ours with torch_compile=True")
    add("--plain-matmul", **flag, help="also time ours with no oneDNN")
    add("--vllm-python", help="an interpreter with vLLM, to time TRL with that too")
    add("--vllm-path", default="", help="a folder with TRL, if that interpreter has none")
    add("--vllm-compile", **flag, help="let vLLM compile its model")
    add("--search", **flag, help="time TRL alone, in several settings")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    return args


def main():
    args = arguments()
    precision = Hardware.choose().precision
    setup = {"model": args.model, "questions": args.questions, "steps": args.steps}
    results = Results(args.results, setup | {"precision": precision})
    second = f"{args.model}2" if args.model in RANDOM else "HuggingFaceTB/SmolLM2-360M-Instruct"
    with tempfile.TemporaryDirectory() as folder:

        def prepare(own):
            models = [args.model, second] if own.get("co_rl") else [args.model]
            common = {"models": models, "steps": 1 + args.steps, "precision": precision}
            return prepared(common | own, args.questions, Path(folder))

        compared = {name: prepare(COMPARED[name]) for name in args.workloads}
        if args.search:
            for name, workload in compared.items():
                print(f"# {name}", flush=True)
                search(workload)
        elif not compare(compared, args, results):
            sys.exit(1)


if __name__ == "__main__":
    main()
