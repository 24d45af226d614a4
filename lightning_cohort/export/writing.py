"""Write one policy of a checkpoint, as a PEFT adapter or a merged model."""

import json
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers.utils import cached_file

from lightning_cohort.core.console import say, warn
from lightning_cohort.core.errors import CohortError, first_line, is_out_of_memory, require, suggest
from lightning_cohort.core.files import creating, require_no_link_out
from lightning_cohort.core.quiet import quiet
from lightning_cohort.evaluation.conditions import conditions_at
from lightning_cohort.export.card import model_card, usage_notes
from lightning_cohort.export.card_settings import card_settings
from lightning_cohort.export.decoding import generation_config
from lightning_cohort.export.exported import Exported
from lightning_cohort.export.own_folder import (
    changed_since,
    is_own_folder,
    own_config,
    rollbacks_in,
)
from lightning_cohort.planning.chat_templates import chat_templates
from lightning_cohort.policies import adapters, quantization
from lightning_cohort.policies.base_model import load_model
from lightning_cohort.policies.chat import Chat
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.run import identity
from lightning_cohort.run.checkpoints import read_checkpoint
from lightning_cohort.run.export_facts import PROMPT_SETTINGS, ExportFacts
from lightning_cohort.run.folder import RunFolder, read_recipe
from lightning_cohort.run.migrate.export_facts import recover_export_facts
from lightning_cohort.training.deployable import make_deployable
from lightning_cohort.training.rollback import replace_harmed

_COMMIT = 40  # The length of a hub commit. A local model has a shorter digest in its place.
_PROCESSOR_FILES = (
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "processor_config.json",
)


def export(
    run: str,
    output: str,
    policy: str | None,
    merge: bool,
    best: bool,
    dtype: str,
    model: str | None,
) -> None:
    path, target = Path(run).expanduser(), Path(output).expanduser().resolve()
    folder = RunFolder(path if path.is_dir() else path.parent.parent)
    folder.require_no_links_out(with_weights=True)
    if folder.checkpoint.exists():  # A checkpoint that was copied alone lies in no run's folder.
        require_no_link_out(Path(output).expanduser(), folder.root)
    path = folder.checkpoint if path.is_dir() else path
    require(path.is_file(), f"{path} does not exist. Name a run folder, or a .ckpt file.")
    require(
        not target.exists() or (target.is_dir() and not any(target.iterdir())),
        f"{output} exists. Name a new folder with --output.",
    )
    checkpoint = read_checkpoint(path)
    record = identity.stored_record(checkpoint)
    # A model behind `api` has no adapter.
    names = [name for name in record["models"] if f"{name}.lora" in record["identity"]]
    require(policy or len(names) == 1, f"Name one of {', '.join(names)} with --policy.")
    name = policy or names[0]
    require(name in names, f"--policy is '{name}'. {suggest(name, names)}")
    require(re.fullmatch(r"[\w-]+", name), f"{path} is damaged: no policy is called '{name}'.")
    own = {
        k.partition(".")[2]: v for k, v in record["identity"].items() if k.startswith(f"{name}.")
    }
    revision = own["revision"] if len(own["revision"]) == _COMMIT else None
    base = Path(model or record["models"][name]).expanduser()
    if not model and base.resolve().is_relative_to(folder.root.resolve()):
        require_no_link_out(base, folder.root, recursive=True)
    source = ModelSource(model or record["models"][name], revision)
    if source.identity["revision"] != own["revision"]:
        require(
            model and source.is_local == bool(revision),
            f"{source.name} is not the base that '{name}' was trained on. Name that with --model.",
        )
        warn(f"Nothing shows that {source.name} is a copy of {record['models'][name]}.")
    own_run = folder if is_own_folder(folder, checkpoint, path) else None
    replaced = {} if best else _replace_harmed(checkpoint, own_run, name)
    step = replaced.get(name, checkpoint["global_step"])
    weights = {
        re.sub(r"(?<=magnitude_vector)\.weight", "", key.split("/", 2)[2]): tensor.contiguous()
        for key, tensor in checkpoint["state_dict"].items()
        if key.startswith(f"{name}/adapter/")
    }
    if best:
        require(own_run, f"--best needs the run's folder, and {_not_own(folder, path)}.")
        weights, step = _best(folder, name, step)
    conditions = conditions_at(own_run.conditions(), step) if own_run else {}
    config = _config(name, record, own["lora"], weights, own_run)
    config.base_model_name_or_path, config.revision = source.name, source.commit
    config.megatron_config = None  # With one, PEFT would import a module that the config names.
    facts = _facts(name, record, own_config(own_run, checkpoint) if own_run else None)
    rollbacks = [x for x in rollbacks_in(checkpoint) if x["policy"] == name and x["step"] <= step]
    is_frozen = name not in record["trainable"]
    prompt = {key: getattr(facts, key) for key in PROMPT_SETTINGS}
    chat = Chat(PolicySettings(model=source.name, **prompt), source)
    exported = Exported(
        name=name,
        folder_name=target.name,
        source=source,
        chat=chat,
        facts=facts,
        templates=chat_templates(facts, source, chat),
        method=record["identity"]["method"],
        task=record["identity"]["task"],
        folder=own_run,
        settings=_settings(own_run, checkpoint, step),
        step=step,
        is_frozen=is_frozen,
        kept_steps=0 if is_frozen else _kept_steps(name, step, rollbacks, own_run),
        rollbacks=rollbacks,
        is_best=best or name in replaced,
        changed=changed_since(conditions, record["identity"], name),
        merged_dtype=dtype if merge else None,
        quantization=own["quantization"],
        has_images=source.has_vision and record["identity"]["images"],
    )
    with quiet(), creating(target) as draft:
        adapter = adapters.Adapter(config, weights).fitted_to(source.architecture)
        if merge:
            _merge(adapter, source, own["quantization"], getattr(torch, dtype), draft)
        else:
            adapter.save(draft)
        generation_config(facts, source, chat).save_pretrained(draft)
        _save_tokenizer(source, exported.templates.by_name, draft)
        (draft / "README.md").write_text(model_card(exported), encoding="utf-8")
    say(f"Wrote '{name}' at step {step} to {output}")
    if not own_run:
        warn(f"The card has no scores and no recipe, since {_not_own(folder, path)}.")
    _say_how_to_use(exported)


def _not_own(folder: RunFolder, path: Path) -> str:
    return f"nothing shows that {path} is from a run in {folder.root}"


def _replace_harmed(
    checkpoint: dict[str, Any], folder: RunFolder | None, name: str
) -> dict[str, int]:
    if folder:
        return make_deployable(checkpoint, folder, [name])
    return replace_harmed(checkpoint, [name])


def _facts(name: str, record: Mapping[str, Any], config: Path | None) -> ExportFacts:
    if "export" in record:
        return ExportFacts(**record["export"][name])
    return ExportFacts(**recover_export_facts(name, record, read_recipe(config) if config else {}))


def _settings(folder: RunFolder | None, checkpoint: Mapping[str, Any], step: int) -> str:
    if not (folder and (config := own_config(folder, checkpoint, step))):
        return ""
    record = identity.stored_record(checkpoint)
    revisions = {x: record["identity"][f"{k}.revision"] for k, x in record["models"].items()}
    return card_settings(folder, config, [x for x in revisions if len(revisions[x]) != _COMMIT])


def _kept_steps(name: str, step: int, rollbacks: list[Any], folder: RunFolder | None) -> int:
    """Only a folder's metrics show the steps for which rollback had frozen the policy."""
    if folder:
        return folder.kept_steps(name, step)
    if rollbacks and rollbacks[-1]["message"].endswith("it was frozen."):
        step = rollbacks[-1]["step"]
    undone = [range(each["to_step"] + 1, each["step"] + 1) for each in rollbacks]
    return len(set(range(1, step + 1)).difference(*undone))


def _say_how_to_use(exported: Exported) -> None:
    templates = exported.templates
    if templates.warning:
        warn(templates.warning)
    else:
        passed = f", and pass {', '.join(templates.arguments)}" if templates.arguments else ""
        say(f'Give apply_chat_template chat_template="trained"{passed}. README.md has the code.')
    if exported.prompt_warning:
        warn(exported.prompt_warning)
    if exported.facts.error:
        warn(f"When `fit` made and checked the template, it met {exported.facts.error}")
    for note in usage_notes(exported):
        say(note)
    if exported.source.is_local and not exported.merged_dtype:
        warn(
            "adapter_config.json names the base model by its folder, to load it from. Before you "
            "publish the adapter, export it with --model and the base's hub id."
        )


def _save_tokenizer(source: ModelSource, templates: dict[str, str], folder: Path) -> None:
    """A vision model's processor reads the same template files as its tokenizer."""
    source.tokenizer.chat_template = templates
    source.tokenizer.save_pretrained(folder)
    for name in _PROCESSOR_FILES if source.has_vision else ():
        with suppress(OSError):
            shutil.copyfile(cached_file(source.name, name, revision=source.commit), folder / name)


def _best(folder: RunFolder, name: str, step: int) -> tuple[dict[str, torch.Tensor], int]:
    """The best adapter and its step, unless it is later than the checkpoint's `step`."""
    score = folder.best_score(name) or {}
    require(score, f"{folder.best / name} does not exist: no labeled validation ran.")
    require(
        score["step"] <= step,
        f"The best adapter is of step {score['step']}, and the checkpoint, of step {step}, is "
        "older. Export the run's folder, or drop --best.",
    )
    path = folder.best / name / "adapter_model.safetensors"
    try:
        return load_file(path), score["step"]
    except (OSError, SafetensorError):
        raise CohortError(f"{path} is damaged or missing. Restore it, or drop --best.") from None


def _config(
    name: str,
    record: Mapping[str, Any],
    lora: Mapping[str, Any],
    keys: Any,
    folder: RunFolder | None,
) -> Any:
    if "target_modules" in lora:  # A new adapter, which its settings describe in full
        layers = sorted(adapters.layers_of(keys))
        shape = {"r": lora["rank"], "lora_alpha": lora["alpha"], "target_modules": layers}
        return LoraConfig(task_type="CAUSAL_LM", **shape)
    if stored := record.get("start_configs", {}).get(name):
        return LoraConfig.from_peft_type(**json.loads(stored))
    saved = sorted(folder.root.glob(f"**/{name}/adapter_config.json")) if folder else []
    if not (folder and saved):
        raise CohortError(f"'{name}' began from an adapter. Export it from within its run folder.")
    require_no_link_out(saved[0], folder.root)
    return LoraConfig.from_pretrained(str(saved[0].parent))


def _merge(
    adapter: adapters.Adapter, source: ModelSource, asked: str | None, dtype: Any, folder: Path
) -> None:
    """A quantized base is rounded as it was in training, since the adapter was fitted to that."""
    quantized = quantization.effective(source.name, source.config, asked)
    base = load_model(source, torch.device("cpu"), torch.float32, quantized)
    base = quantization.to_full_precision(base, source.config, quantized)
    peft = get_peft_model(base, adapter.config)
    adapters.load_weights(peft, "default", adapter.weights, "in the checkpoint")
    try:
        merged = peft.merge_and_unload()
    except (RuntimeError, ValueError, TypeError) as error:
        if is_out_of_memory(error):
            raise
        raise CohortError(
            f"PEFT cannot merge this adapter into {source.name}: {first_line(error)} Export it "
            "without --merge, and load it with PEFT."
        ) from None
    merged.to(dtype).save_pretrained(folder)
