"""An experiment as `sweep`, `probe` and `compare` commands, and its place in a Markdown page."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import yaml

from benchmarks.methods.experiments import Experiment
from lightning_cohort import cli
from lightning_cohort.core.files import replacing

_RATE = "model.optimizer.lr"


def run(experiment: Experiment, overrides: Sequence[str], options: Sequence[str]) -> str:
    """Call it in the folder that has the models and the data. It returns the tables."""
    root, recipe = Path(experiment.name), [f"--config={experiment.recipe}", *overrides]
    with replacing(root / "arms.yaml") as draft:
        draft.write_text(yaml.safe_dump(experiment.arms, sort_keys=False))
    rates, is_tuned = ",".join(map(str, experiment.rates)), len(experiment.rates) > 1
    options = [*options, f"--arms={root / 'arms.yaml'}", f"--trainer.default_root_dir={root}"]
    cli.main(
        [
            "sweep",
            *recipe,
            *options,
            f"--vary={_RATE}={rates}" if is_tuned else f"--{_RATE}={rates}",
        ]
    )
    asked = [[f"--baseline={name}"] for name in experiment.baselines]
    asked += [[*asked[0], f"--metric={metric}"] for metric in experiment.metrics]
    parts = []
    for number, flags in enumerate(asked, 1):
        output = root / f"comparison-{number}.md"
        cli.main(
            ["compare", str(root), f"--output={output}", *flags, *[f"--choose={_RATE}"] * is_tuned]
        )
        parts.append(output.read_text(encoding="utf-8"))
    if experiment.probed:
        if not (root / "probe/probe.json").exists():
            flags = [f"--problems={experiment.probed}", f"--output={root / 'probe'}"]
            cli.main(["probe", *recipe, *flags])
        parts.append(_kappas(root / "probe/probe.json"))
    return "\n".join(parts)


def _kappas(path: Path) -> str:
    parts = []
    for pair in json.loads(path.read_text())["pairs"]:
        if (kappa := pair["kappa"])["value"] is not None:
            first, second = pair["models"]
            figure = "{value:.2f} [{low:.2f}, {high:.2f}]".format(**kappa)
            parts.append(f"{figure} for {first} and {'its twin' if first == second else second}")
    return f"Before training, `probe` gives the votes a κ of {', '.join(parts) or 'no value'}.\n"


def update_page(page: Path, name: str, tables: str) -> None:
    """Rewrite what stands between the experiment's two marks, and none of the prose."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    block = f"{start}\n\n{tables}\n{end}"
    text = page.read_text(encoding="utf-8") if page.exists() else ""
    text, count = re.subn(f"{start}.*?{end}", lambda _: block, text, flags=re.DOTALL)
    with replacing(page) as draft:
        draft.write_text(text if count else f"{text}\n{block}\n", encoding="utf-8")
