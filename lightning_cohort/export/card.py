"""The README of an exported policy, which is its model card on the hub."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml
from huggingface_hub import metadata_load
from transformers import AutoModelForCausalLM
from transformers.utils import cached_file

from lightning_cohort.analysis.harm import shown_harm
from lightning_cohort.analysis.phrases import counted
from lightning_cohort.analysis.summary import run_summary
from lightning_cohort.evaluation.conditions import changes, conditions_at
from lightning_cohort.evaluation.text_tables import markdown
from lightning_cohort.export.card_settings import without_paths
from lightning_cohort.export.exported import Exported
from lightning_cohort.export.snippet import is_only_columns, pipeline_snippet, snippet
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.run.export_facts import ExportFacts
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.tasks.jinja import argument_name

_LICENCE_KEYS = ("license", "license_name", "license_link")
_NOT_AT_HAND = "the checkpoint was not exported from a folder that is shown to be its own run's"


def model_card(exported: Exported) -> str:
    licence, facts = _licence(exported.source), exported.facts
    metadata = yaml.safe_dump(_metadata(exported) | licence, sort_keys=False)
    parts = [f"---\n{metadata}---", f"# {exported.name}", *_introduction(exported)]
    parts += ["## Use", *_usage(exported), *map(_words, usage_notes(exported))]
    if exported.folder:
        parts += _scores(exported, exported.folder)
    else:
        parts += ["## Scores", f"The scores are not available: {_NOT_AT_HAND}."]
    parts += [_words(f"At step {x['step']}, {x['message']}") for x in exported.rollbacks]
    parts += ["## Licence", _licence_sentence(licence)]
    if facts.citation:
        relation = "follows"
        if facts.cited_class not in ("", exported.method):
            relation = f"builds on {_code(facts.cited_class)}, which follows"
        parts += ["## Citation", f"{_code(exported.method)} {relation} this paper:"]
        parts.append(_fenced("text", facts.citation))
    parts.append("## Recipe")
    if exported.settings:
        about = "The loss's and the optimizer's other settings had their default values."
        parts += [about, _fenced("yaml", exported.settings)]
    else:
        parts.append("The recipe is not available: none that matches the checkpoint was found.")
    return "\n\n".join(parts) + "\n"


def usage_notes(exported: Exported) -> Iterator[str]:
    """What both the card and the console say of the prompt and the decoding."""
    facts = exported.facts
    if not exported.templates.why_unusable:
        shared = {"system": facts.shared_system, "history": facts.shared_history}
        for part, words in {"system": "system message", "history": "earlier turns"}.items():
            if shared[part]:
                yield (
                    f"The template holds text from the run's data: the {words} that all the rows "
                    "tried have in common. Any that you pass are used in its place."
                )
            elif part == "system" and facts.system_column:
                argument = argument_name(facts.system_column)
                yield f"The run's rows had their own {words}. Pass yours as `{argument}`."
            elif part in facts.varying:
                yield (
                    f"The run's rows had their own {words}. Pass yours before the question, which "
                    "in the snippet is the argument `earlier`."
                )
    yield from facts.caveats
    limits, overrides = [], []
    if facts.max_new_tokens:
        limits.append(f"after {facts.max_new_tokens} tokens")
        overrides.append("a larger `max_new_tokens`")
    if facts.stop:
        limits.append("at a token that is one of the run's stop texts")
        overrides.append(f"`eos_token_id={sorted(exported.chat.end_ids)}`")
    if limits:
        yield (
            f"`generation_config.json` ends the reply to every prompt {', or '.join(limits)}. For "
            f"other work, such as chat or a benchmark, give `generate` {' and '.join(overrides)}."
        )


def _metadata(exported: Exported) -> dict[str, Any]:
    is_merged, is_supervised = exported.merged_dtype, exported.facts.is_supervised
    found: dict[str, Any] = {
        "library_name": "transformers" if is_merged else "peft",
        "pipeline_tag": "image-text-to-text" if exported.has_images else "text-generation",
    }
    if not exported.source.is_local:
        found["base_model"] = exported.source.name
        found["base_model_relation"] = "finetune" if is_merged else "adapter"
    is_trained = exported.kept_steps and is_supervised is not None
    training = ["sft" if is_supervised else "grpo"] if is_trained else []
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


def _introduction(exported: Exported) -> Iterator[str]:
    source, is_merged, kept = exported.source, exported.merged_dtype, exported.kept_steps
    base = without_paths(source.name, [source.name] if source.is_local else [])
    revision = f" at revision `{source.commit[:7]}`" if source.commit else ""
    training = f"after {counted(kept, 'step')}"
    if exported.is_frozen:
        training = "which was frozen in a run"
    yield (
        f"{_code(base)}{revision} {'merged with' if is_merged else 'with'} a LoRA adapter, "
        f"{training} of {_words(exported.method)} on {_words(exported.task)} in lightning_cohort."
    )
    if not kept:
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
            prompt = "the prompt that the model was trained and scored with"
            prompt = "the run's latest prompt" if exported.prompt_warning else prompt
            yield (
                f"The chat template named `trained` turns a bare question into {prompt}. "
                f"The default template does not. {_check(facts)}"
            )
        if templates.arguments:
            names = ", ".join(map(_code, templates.arguments))
            yield f"The prompt reads these columns of a problem, as template arguments: {names}."
        if is_only_columns(exported) and not templates.why_as_written:
            yield "The question is made from those columns alone, so the user message is empty."
        yield _fenced("python", snippet(exported))
        if exported.source.loader is AutoModelForCausalLM:
            yield _about_pipeline(exported)
            yield _fenced("python", pipeline_snippet(exported))
    decoding = "decodes greedily"
    if facts.temperature:
        decoding = f"samples at temperature {facts.temperature:g} and top_p {facts.top_p:g}"
    if facts.max_new_tokens:
        decoding += f", for at most {facts.max_new_tokens} new tokens"
    if facts.is_decoding_whole:
        decoding += ", as the run does when it answers"
    yield f"`generation_config.json` {decoding}."
    if facts.stop or exported.chat.template.stops:
        yield "Its `stop` lists the texts that end a reply, which other tools must be given."
    if dropped := exported.chat.template.stops:
        yield (
            "The base model has no chat template, and may go on to write another turn. Cut the "
            f"reply before any of `{json.dumps(dropped)}`."
        )


def _check(facts: ExportFacts) -> str:
    if not facts.checked:
        return "The template has not been verified on the run's rows."
    return f"From a row's own columns, it gave the run's prompt for all {facts.checked} rows tried."


def _about_pipeline(exported: Exported) -> str:
    about = "A `pipeline` gives the text after any answer prefix, and stops only at end tokens."
    if exported.merged_dtype:
        return about
    return (
        f"{about} Always give it this folder's tokenizer: with the base's, the whole prompt is the "
        'word "trained".'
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
    if exported.prompt_warning:
        yield f"**{_words(exported.prompt_warning)}**"
    if "data.val" in exported.changed:
        yield "A resume changed or dropped `data.val` after these scores were measured."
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
    yield from map(_words, dict.fromkeys(notes))


def _words(text: str) -> str:
    """A sentence from the run's files, on one line, which opens no HTML tag or link."""
    return re.sub(r"<|(?<=\])\(", r"\\\g<0>", " ".join(text.split()))


def _code(text: str) -> str:
    return f"`{' '.join(text.replace('`', '').split())}`"


def _fenced(language: str, text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
