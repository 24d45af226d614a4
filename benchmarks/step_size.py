"""The rate that `lr: auto` chooses for real models, on short and on long replies.

    python benchmarks/step_size.py MODEL [MODEL ...]

Each run is one step. Replies are rewarded by the toss of a coin, so that every model has a signal.
"""

import argparse
import tempfile
import zlib
from pathlib import Path
from typing import Any

from lightning import seed_everything

from lightning_cohort import CohortDataModule, CohortModule, CohortTrainer
from lightning_cohort.methods import GRPO
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.tasks import MathTask

_BARE = {"chat_template_kwargs": {"chat_template": "Answer:"}, "answer_prefix": " {expression} ="}
CASES: dict[str, dict[str, Any]] = {
    "short": {
        "policy": _BARE,
        "task": MathTask(instruction=""),
        "rollout": {"max_new_tokens": 8, "stop": ["\n"]},
        "problems": {"digits": 4},
        "size": 8,
    },
    "long": {
        "policy": {},
        "task": MathTask(instruction="Explain each step of the working."),
        "rollout": {"max_new_tokens": 128},
        "problems": {"digits": 3, "operators": "*"},
        "size": 4,
    },
}


def coin(completions: list[str], **_: Any) -> list[float]:
    return [zlib.crc32(text.encode()) % 2 for text in completions]


def first_step(model: str, case: dict[str, Any], precision: str) -> dict[str, float]:
    """`size` is the number of problems, and of replies to each."""
    seed_everything(0, verbose=False)
    module = CohortModule(
        {"policy": {"model": model, **case["policy"]}},
        GRPO(group_size=case["size"], reward_funcs=[coin]),
        task=case["task"],
        rollout=case["rollout"],
    )
    source = {"generator": "arithmetic", "split": "train", **case["problems"]}
    with tempfile.TemporaryDirectory() as folder:
        trainer = CohortTrainer(
            max_steps=1, default_root_dir=folder, precision=precision, enable_checkpointing=False
        )
        trainer.fit(module, CohortDataModule(train=source, batch_size=case["size"]))
        row = read_metrics(Path(folder) / "metrics.csv")[1]
    return {key: row[f"train/policy/{key}"] for key in ("length", "entropy", "step_kl", "lr")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--precision", default="32-true")
    args = parser.parse_args()
    for model in args.models:
        for name in args.cases:
            found = first_step(model, CASES[name], args.precision)
            print(
                f"{model}, {name}:", ", ".join(f"{k} {v:.3g}" for k, v in found.items()), flush=True
            )


if __name__ == "__main__":
    main()
