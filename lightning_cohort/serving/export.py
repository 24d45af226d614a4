"""Write one policy of a checkpoint, as a PEFT adapter or a merged model."""

import json
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import yaml
from peft import LoraConfig, get_peft_model
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import GenerationConfig
from transformers.utils import cached_file

from lightning_cohort.analysis.model_card import model_card
from lightning_cohort.core.console import say, warn
from lightning_cohort.core.errors import CohortError, first_line, is_out_of_memory, require, suggest
from lightning_cohort.core.files import creating, require_no_link_out
from lightning_cohort.core.quiet import quiet
from lightning_cohort.core.secrets import FROM_ENVIRONMENT
from lightning_cohort.policies import adapters, quantization
from lightning_cohort.policies.base_model import load_model
from lightning_cohort.policies.chat import Chat
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.run import identity
from lightning_cohort.run.checkpoints import read_checkpoint
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.training.deployable import make_deployable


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
    facts = {
        k.partition(".")[2]: v for k, v in record["identity"].items() if k.startswith(f"{name}.")
    }
    # A hub commit has 40 characters. A local model has a shorter digest in its place.
    revision = facts["revision"] if len(facts["revision"]) == 40 else None
    base = Path(model or record["models"][name]).expanduser()
    if not model and base.resolve().is_relative_to(folder.root.resolve()):
        require_no_link_out(base, folder.root, recursive=True)
    source = ModelSource(model or record["models"][name], revision)
    if source.identity["revision"] != facts["revision"]:
        require(
            model and source.is_local == bool(revision),
            f"{source.name} is not the base that '{name}' was trained on. Name that with --model.",
        )
        warn(f"Nothing shows that {source.name} is a copy of {record['models'][name]}.")
    replaced = {} if best else make_deployable(checkpoint, folder, [name])
    step = replaced.get(name, checkpoint["global_step"])
    weights = {
        re.sub(r"(?<=magnitude_vector)\.weight", "", key.split("/", 2)[2]): tensor.contiguous()
        for key, tensor in checkpoint["state_dict"].items()
        if key.startswith(f"{name}/adapter/")
    }
    if best:
        score = folder.best_score(name) or {}
        require(score, f"{folder.best / name} does not exist: no labeled validation ran.")
        weights, step = _read_best(folder.best / name / "adapter_model.safetensors"), score["step"]
    config = _config(name, record, facts["lora"], weights, folder)
    config.base_model_name_or_path, config.revision = source.name, source.commit
    config.megatron_config = None  # With one, PEFT would import a module that the config names.
    template = _own_template(folder, name)
    settings = PolicySettings(model=source.name, chat_template_kwargs=template)
    end_ids = sorted(Chat(settings, source).end_ids)
    with quiet(), creating(target) as draft:
        adapter = adapters.Adapter(config, weights).fitted_to(source.architecture)
        if merge:
            _merge(adapter, source, facts["quantization"], getattr(torch, dtype), draft)
            _set_decoding(draft, record["validation"], end_ids)
        else:
            adapter.save(draft)
        source.tokenizer.chat_template = template.get(
            "chat_template", source.tokenizer.chat_template
        )
        source.tokenizer.save_pretrained(draft)
        is_best = best or name in replaced
        card = model_card(name, source, record, step, folder, end_ids, merge, is_best)
        (draft / "README.md").write_text(card, encoding="utf-8")
    say(f"Wrote '{name}' at step {step} to {output}")


def _set_decoding(folder: Path, answering: Mapping[str, Any], end_ids: list[int]) -> None:
    """Make `generate` answer and stop as `predict` does, whatever the base's publisher advises."""
    config = GenerationConfig.from_pretrained(folder)
    if (temperature := answering.get("temperature")) is not None:
        tokens = {k: v for k, v in config.to_diff_dict().items() if k.endswith("_token_id")}
        sampling = {"temperature": temperature, "top_p": answering["top_p"], "top_k": 0}
        config = GenerationConfig(
            do_sample=bool(temperature), **tokens, **(sampling if temperature else {})
        )
    config.update(eos_token_id=end_ids, _from_model_config=False)
    config.save_pretrained(folder)


def _read_best(path: Path) -> dict[str, torch.Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError):
        raise CohortError(f"{path} is damaged or missing. Restore it, or drop --best.") from None


def _own_template(folder: RunFolder, name: str) -> dict[str, str]:
    """The `chat_template` among a policy's `chat_template_kwargs`, if it has one."""
    with suppress(OSError, KeyError, TypeError, yaml.YAMLError):
        policies = yaml.safe_load(folder.config.read_bytes())["model"]["policies"]
        template = policies[name]["chat_template_kwargs"]["chat_template"]
        require(
            FROM_ENVIRONMENT not in template,
            f"The chat_template of '{name}' came from the environment, which `export` does not "
            f"read. Write the template itself in {folder.config}.",
        )
        return {"chat_template": template}
    return {}


def _config(
    name: str, record: Mapping[str, Any], lora: Mapping[str, Any], keys: Any, folder: RunFolder
) -> Any:
    if "target_modules" in lora:  # A new adapter, which its settings describe in full
        layers = sorted(adapters.layers_of(keys))
        shape = {"r": lora["rank"], "lora_alpha": lora["alpha"], "target_modules": layers}
        return LoraConfig(task_type="CAUSAL_LM", **shape)
    if stored := record.get("start_configs", {}).get(name):
        return LoraConfig.from_peft_type(**json.loads(stored))
    saved = sorted(folder.root.glob(f"**/{name}/adapter_config.json"))
    require(saved, f"'{name}' began from an adapter. Export it from within its run folder.")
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
    for name in (
        "preprocessor_config.json",
        "video_preprocessor_config.json",
        "processor_config.json",
        "chat_template.json",
    ):
        with suppress(OSError):  # Only a vision model has these files.
            shutil.copyfile(cached_file(source.name, name, revision=source.commit), folder / name)
