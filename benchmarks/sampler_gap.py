"""Measure the sampler_gap of healthy runs, from which the guard's limits are set.

    python benchmarks/sampler_gap.py transformers:bf16-mixed vllm:32-true:nf4

Each argument is engine:precision or engine:precision:quantization.
"""

import argparse
import contextlib
import csv
import sys
import tempfile
from pathlib import Path

from lightning_cohort import CohortDataModule, CohortModule, CohortTrainer
from lightning_cohort.methods import RENT


def gaps(model: str, engine: str, precision: str, quantization: str | None = None) -> list[float]:
    module = CohortModule(
        {"policy": {"model": model, "quantization": quantization}},
        RENT(group_size=4),  # Every turn has an advantage, so every turn is scored.
        rollout={"engine": engine, "max_new_tokens": 16, "kv_cache_gb": 0.5, "max_sampler_gap": 99},
        optimizer={"lr": 1e-4},
    )
    data = CohortDataModule({"generator": "arithmetic", "split": "train"}, batch_size=2)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        CohortTrainer(max_steps=3, precision=precision, default_root_dir=folder).fit(module, data)
        with (Path(folder) / "metrics.csv").open() as file:
            return [float(row["train/policy/sampler_gap"]) for row in csv.DictReader(file)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    args = parser.parse_args()
    for setting in args.settings:
        print(setting, *(f"{gap:.2g}" for gap in gaps(args.model, *setting.split(":"))), flush=True)
