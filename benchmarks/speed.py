"""Time whole GRPO steps against TRL's, and measure how ours scale.

    python benchmarks/speed.py short long --questions gsm8k/train.jsonl     # against TRL
    python benchmarks/speed.py short long --model random                    # offline
    python benchmarks/speed.py --help                                       # the other workloads

Each side runs in a process of its own, and the two take turns. Replies have a fixed length and
rewards alternate 0 and 1, so neither can skip work. A run's first step is a warm-up.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent
SHAPES = {"short": {"problems": 4, "tokens": 32}, "long": {"problems": 2, "tokens": 128}}
SHORT = SHAPES["short"]
OTHERS = {
    "plain_matmul": [shape | {"onednn": False} for shape in SHAPES.values()],
    "two_policies": [SHORT, SHORT | {"policies": 2}],
    "ten_times": [SHORT | {"problems": n, "steps": 2} for n in (2, 20)],
    "big_vocabulary": [
        {"problems": 1, "tokens": n, "steps": 1, "model": "vocabulary", "budget": 8 * n + 160}
        for n in (1024, 4096)
    ],
    "leaks": [{"problems": 2, "tokens": 8, "steps": 200, "model": "tiny"}],
    "cosir": [{"cosir": True, "problems": 1, "tokens": 8, "steps": 1, "share": s} for s in (1, 0)],
    "quickstart": [{"quickstart": True, "steps": 3, "shortcuts": s} for s in (1, 0)],
}


def measure(side, settings):
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "result.json"
        command = [sys.executable, HERE / "speed_sides.py", side, json.dumps(settings), result]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr[-3000:])
        found = json.loads(result.read_text())
    shown = {key: value for key, value in settings.items() if key not in ("questions", "model")}
    print(side, json.dumps(shown), json.dumps(found), flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="+", choices=[*SHAPES, *OTHERS])
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or `random`"
    )
    parser.add_argument("--questions", help="a file of questions; synthetic ones without it")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3)
    args = parser.parse_args()
    common = {"model": args.model, "questions": args.questions, "steps": args.steps}
    for name in args.workloads:
        print(f"# {name}")
        for settings in OTHERS.get(name, ()):
            measure("ours", common | settings)
        if name in SHAPES:
            settings = common | SHAPES[name]
            pairs = [
                (measure("ours", settings), measure("trl", settings)) for _ in range(args.rounds)
            ]
            speed = median(trl["seconds"] / ours["seconds"] for ours, trl in pairs)
            memory = median(ours["peak_gb"] / trl["peak_gb"] for ours, trl in pairs)
            print(
                f"{name}: {speed:.2f} times TRL's speed, in {memory:.2f} of its memory", flush=True
            )


if __name__ == "__main__":
    main()
