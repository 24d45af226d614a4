"""Draw the README's curve from runs of the quick start, one for each seed.

python benchmarks/quickstart_curve.py runs/quickstart-*
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lightning_cohort import RunReport

MODELS = {"granite": "granite-4.0-350m", "smol": "SmolLM2-360M-Instruct"}
PICTURE = Path(__file__).parents[1] / "docs/quickstart.png"


def draw(runs: list[str]) -> None:
    figure = Figure(figsize=(7, 2.6), layout="constrained")
    axes = figure.subplots()
    metrics = [RunReport(run).metrics for run in runs]
    for number, (policy, model) in enumerate(MODELS.items()):
        key, color = f"val/{policy}/accuracy", f"C{number}"
        steps = [step for step, row in metrics[0].items() if key in row]
        scores = np.array([[rows[step][key] for step in steps] for rows in metrics])
        axes.plot(steps, scores.T, color=color, linewidth=0.7, alpha=0.35)
        axes.plot(steps, scores.mean(0), "o-", color=color, label=model)
    axes.set(xlabel="step", ylabel="held-out greedy accuracy", xticks=steps)
    axes.set_title(f"Co-RL with no labels: {len(runs)} seeds and their mean", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    draw(sys.argv[1:])
