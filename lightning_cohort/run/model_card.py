"""The README of an exported policy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_cohort.evaluation.conditions import changes, first_and_last
from lightning_cohort.evaluation.tables import cell
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.metrics_file import read_metrics


def model_card(
    name: str,
    source: ModelSource,
    record: Mapping[str, Any],
    step: int,
    folder: RunFolder,
    merged: bool,
) -> str:
    facts, base = record["identity"], source.name
    lines = ["---", f"library_name: {'transformers' if merged else 'peft'}"]
    lines += [] if Path(base).is_dir() else [f"base_model: {base}"]
    lines += ["tags: [lightning_cohort, grpo]", "---", "", f"# {name}", ""]
    lines.append(
        f"`{base}` {'merged with a LoRA adapter' if merged else 'with a LoRA adapter'}, after "
        f"{step} steps of {facts['method']} on {facts['task']} in lightning_cohort. Prompt it as "
        "the recipe does, with its system prompt, instruction and answer prefix."
    )
    if not merged:
        lines += ["", f"Load the base with `{source.loader.__name__}`, whose layers it names."]
    if quantization := facts[f"{name}.quantization"]:
        remark = "The weights hold that rounding." if merged else "Load the base the same way."
        lines += ["", f"It was trained on the base in `{quantization}`. {remark}"]
    prefix = f"val/{name}/"
    rows = {n: r for n, r in read_metrics(folder.metrics).items() if f"{prefix}answered" in r}
    scored, history = [n for n in rows if n <= step], folder.conditions()
    if steps := first_and_last(scored, history):
        keys = [
            k for k in rows[steps[-1]] if k.startswith(prefix) and f"{k}_low" in rows[steps[-1]]
        ]
        table = [["score", *(f"step {n}" for n in steps)], ["---"] * (1 + len(steps))]
        table += [[k.removeprefix(prefix), *(cell(rows[n], k) for n in steps)] for k in keys]
        lines += ["", "## Scores on the run's held-out problems, with 95% intervals", ""]
        lines += [f"| {' | '.join(row)} |" for row in table]
        lines += [f"\n{sentence}" for sentence in changes(scored, history)]
    if folder.config.is_file():
        recipe = folder.config.read_text(encoding="utf-8")
        lines += ["", "## Recipe", "", "````yaml", recipe.rstrip(), "````"]
    return "\n".join(lines) + "\n"
