"""The README of an exported policy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from lightning_cohort.analysis.harm import shown_harm
from lightning_cohort.analysis.shown_settings import shown_recipe, without_folders
from lightning_cohort.analysis.summary import run_summary
from lightning_cohort.evaluation.conditions import changes
from lightning_cohort.evaluation.text_tables import markdown
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.metrics_file import read_metrics


class BaseModel(Protocol):
    """A base model's name or path, and the transformers class that loads it."""

    name: str
    loader: Any


def model_card(
    name: str,
    source: BaseModel,
    record: Mapping[str, Any],
    step: int,
    folder: RunFolder,
    end_ids: list[int],
    merged: bool,
    is_best: bool = False,
) -> str:
    facts, base, kept = record["identity"], source.name, folder.kept_steps(name, step)
    lines = ["---", f"library_name: {'transformers' if merged else 'peft'}"]
    if not Path(base).is_dir():
        lines.append(f"base_model: {base}")
    rows = read_metrics(folder.metrics).values()
    is_supervised = {row.get("train/tokens") for row in rows} - {None} == {0}  # None was sampled.
    lines += [
        f"tags: [lightning_cohort, {'sft' if is_supervised else 'grpo'}]",
        "---",
        "",
        f"# {name}",
        "",
    ]
    lines.append(
        f"`{without_folders(base)}` {'merged with' if merged else 'with'} a LoRA adapter, after "
        f"{kept} steps of {facts['method']} on {facts['task']} in lightning_cohort. Prompt it as "
        "the recipe does, with its system prompt, instruction and answer prefix."
    )
    if step and not kept:
        lines += ["", "**No training was kept: these are the weights that the run started from.**"]
    if not merged:
        lines += ["", f"Load the base with `{source.loader.__name__}`, whose layers it names."]
        lines += ["", f"Pass `eos_token_id={end_ids}` to `generate`, so that a reply ends."]
    if quantization := facts[f"{name}.quantization"]:
        remark = "The weights hold that rounding." if merged else "Load the base the same way."
        lines += ["", f"It was trained on the base in `{quantization}`. {remark}"]
    if instructions := _decoding_instructions(record["validation"]):
        lines += ["", instructions]
    summary = run_summary(folder, step, [name], is_picked=is_best)
    for title, table in summary.tables:
        lines += ["", f"## {title}", "", markdown([row[1:] for row in table])]
    scored = [n for n in folder.validated_steps() if n <= step]
    caveats = (folder.best_score(name) or {}).get("caveats", []) if is_best else []
    notes = [*caveats, *summary.notes, *changes(scored, folder.conditions())]
    notes += shown_harm(folder, step, [name])
    if not scored:
        notes.append("Training had no held-out scores, so it may have made the model worse.")
    elif scored[-1] < step:
        notes.insert(0, f"These scores are of step {scored[-1]}. Step {step} was not validated.")
    lines += [f"\n{sentence}" for sentence in dict.fromkeys([*folder.rollbacks(name), *notes])]
    if recipe := shown_recipe(folder):
        lines += ["", "## Recipe", "", "````yaml", recipe.rstrip(), "````"]
    return "\n".join(lines) + "\n"


def _decoding_instructions(answering: Mapping[str, Any]) -> str | None:
    if (temperature := answering.get("temperature")) is None:
        return None
    if not temperature:
        return "Decode greedily (`do_sample=False`), as the run does when it answers."
    return (
        f"Sample at temperature {temperature:g} and top_p {answering['top_p']:g}, with no top-k, "
        "as the run does when it answers."
    )
