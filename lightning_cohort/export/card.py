"""The README of an exported policy, which is its model card on the hub."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml
from huggingface_hub import metadata_load
from transformers.utils import cached_file

from lightning_cohort.analysis.harm import shown_harm
from lightning_cohort.analysis.summary import run_summary
from lightning_cohort.evaluation.conditions import changes, conditions_at
from lightning_cohort.evaluation.text_tables import markdown
from lightning_cohort.export.card_settings import card_settings, without_paths
from lightning_cohort.export.exported import Exported
from lightning_cohort.export.snippet import snippet
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.run.folder import RunFolder

_LICENCE_KEYS = ("license", "license_name", "license_link")


def model_card(exported: Exported, folder: RunFolder) -> str:
    licence = _licence(exported.source)
    metadata = yaml.safe_dump(_metadata(exported) | licence, sort_keys=False)
    parts = [f"---\n{metadata}---", f"# {exported.name}", *_introduction(exported, folder)]
    parts += ["## Use", *_usage(exported), *_scores(exported, folder)]
    parts += ["## Licence", _licence_sentence(licence)]
    if citation := exported.facts.citation:
        parts += ["## Citation", f"{_code(exported.method)} follows this paper:"]
        parts.append(_fenced("text", citation))
    if settings := card_settings(folder):
        about = "The loss's and the optimizer's other settings had their default values."
        parts += ["## Recipe", about, _fenced("yaml", settings)]
    return "\n\n".join(parts) + "\n"


def _metadata(exported: Exported) -> dict[str, Any]:
    is_merged, is_supervised = exported.merged_dtype, exported.facts.is_supervised
    found: dict[str, Any] = {
        "library_name": "transformers" if is_merged else "peft",
        "pipeline_tag": "image-text-to-text" if exported.has_images else "text-generation",
    }
    if not exported.source.is_local:
        found["base_model"] = exported.source.name
        found["base_model_relation"] = "finetune" if is_merged else "adapter"
    training = [] if is_supervised is None else ["sft" if is_supervised else "grpo"]
    return found | {"tags": ["lightning_cohort", "lora", *training]}


def _licence(source: ModelSource) -> dict[str, Any]:
    """The licence in the metadata of the base model's own card. Empty if that cannot be read."""
    stated: dict[str, Any] = {}
    with suppress(OSError, ValueError, TypeError, yaml.YAMLError):
        stated = metadata_load(cached_file(source.name, "README.md", revision=source.commit)) or {}
    found = {key: stated[key] for key in _LICENCE_KEYS if stated.get("license") and stated.get(key)}
    link = str(found.pop("license_link", ""))
    if link.startswith("https://"):
        found["license_link"] = link
    elif link and not source.is_local:  # A file beside the base's card
        found["license_link"] = f"https://huggingface.co/{source.name}/blob/{source.commit}/{link}"
    return found


def _licence_sentence(licence: dict[str, Any]) -> str:
    if not licence:
        return (
            "The base model's licence is unknown: its card names none, or could not be read. "
            "Find it out before you publish or use this model."
        )
    name = _code(str(licence.get("license_name", licence["license"])))
    return f"The base model's card gives its licence as {name}. The training data may have its own."


def _introduction(exported: Exported, folder: RunFolder) -> Iterator[str]:
    source, is_merged = exported.source, exported.merged_dtype
    kept = folder.kept_steps(exported.name, exported.step)
    revision = f" at revision `{source.commit[:7]}`" if source.commit else ""
    yield (
        f"{_code(without_paths(source.name))}{revision} {'merged with' if is_merged else 'with'} "
        f"a LoRA adapter, after {kept} steps of {_words(exported.method)} on "
        f"{_words(exported.task)} in lightning_cohort."
    )
    if exported.step and not kept:
        yield "**No training was kept: these are the weights that the run started from.**"
    if quantization := exported.quantization:
        remark = "The weights hold that rounding." if is_merged else "Load the base the same way."
        yield f"It was trained on the base in `{quantization}`. {remark}"
    if is_merged and is_merged != "float32":
        yield f"The merged weights were rounded to {is_merged} after the model was scored."


def _usage(exported: Exported) -> Iterator[str]:
    facts, templates = exported.facts, exported.templates
    if templates.warning:
        yield f"**{_words(templates.warning)}**"
    if templates.why_unusable:
        loaded = "it" if exported.merged_dtype else "the base"
        yield f"Load {loaded} with `{exported.source.loader.__name__}`."
    else:
        if not templates.why_as_written:
            checked = f" It gave the task's prompt for each of the {facts.checked} problems tried."
            yield (
                "The chat template named `trained` turns a bare question into the prompt that the "
                "model was trained and scored with. The default template does not."
                + checked
                * bool(facts.checked)
            )
        if templates.arguments:
            names = ", ".join(map(_code, templates.arguments))
            yield f"The prompt reads these columns of a problem, as template arguments: {names}."
        yield _fenced("python", snippet(exported))
    yield from map(_words, facts.caveats)
    if facts.temperature is None:
        yield "The run's decoding is not known, so `generation_config.json` has the base model's."
        return
    decoding = "decodes greedily"
    if facts.temperature:
        decoding = f"samples at temperature {facts.temperature:g} and top_p {facts.top_p:g}"
    limit = f", for at most {facts.max_new_tokens} new tokens" if facts.max_new_tokens else ""
    yield f"`generation_config.json` {decoding}{limit}, as the run does when it answers." + (
        " Its `stop` lists the texts that end a reply, which other tools must be given."
        * bool(facts.stop)
    )


def _scores(exported: Exported, folder: RunFolder) -> Iterator[str]:
    name, step = exported.name, exported.step
    summary = run_summary(folder, step, [name], is_picked=exported.is_best)
    for title, table in summary.tables:
        yield f"## {title}"
        yield markdown([row[1:] for row in table])
    scored = [n for n in folder.validated_steps() if n <= step]
    if not scored:
        yield "## Scores"
        yield "Training had no held-out scores, so it may have made the model worse."
    elif scored[-1] < step:
        yield f"These scores are of step {scored[-1]}. Step {step} was not validated."
    if scored and (conditions := conditions_at(folder.conditions(), scored[-1])):
        precision = f" The model ran in {exported.facts.dtype}." if exported.facts.dtype else ""
        yield (
            f"{_words(str(conditions.get('task', exported.task)))} scored replies of at most "
            f"{conditions.get('max_new_tokens')} tokens, to the run's own held-out problems."
            + precision
        )
    caveats = (folder.best_score(name) or {}).get("caveats", []) if exported.is_best else []
    notes = [*caveats, *summary.notes, *changes(scored, folder.conditions())]
    notes += shown_harm(folder, step, [name])
    yield from map(_words, dict.fromkeys([*folder.rollbacks(name), *notes]))


def _words(text: str) -> str:
    """A sentence from the run's files, on one line, which opens no HTML tag or link."""
    return re.sub(r"<|(?<=\])\(", r"\\\g<0>", " ".join(text.split()))


def _code(text: str) -> str:
    return f"`{' '.join(text.replace('`', '').split())}`"


def _fenced(language: str, text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
