"""export: one policy of a checkpoint, as a PEFT adapter or a merged model."""

import json
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel
from safetensors.torch import save_file
from transformers.utils import cached_file

from lightning_cohort import identity
from lightning_cohort.console import say
from lightning_cohort.errors import require, suggest
from lightning_cohort.files import remove, replacing
from lightning_cohort.policies.base import load_model
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.quiet import quiet
from lightning_cohort.reporting.model_card import model_card
from lightning_cohort.run.checkpoints import read_checkpoint
from lightning_cohort.run.folder import RunFolder


def run(
    run: str, output: str, policy: str | None, merge: bool, dtype: str, model: str | None
) -> None:
    path, target = Path(run).expanduser(), Path(output).expanduser().resolve()
    path = RunFolder(path).checkpoint if path.is_dir() else path
    require(
        not target.exists() or (target.is_dir() and not any(target.iterdir())),
        f"{output} exists. Name a new folder with --output.",
    )
    checkpoint, folder = read_checkpoint(path), RunFolder(path.parent.parent)
    record = identity.stored_record(checkpoint)
    names = list(record["models"])
    require(policy or len(names) == 1, f"Name one of {', '.join(names)} with --policy.")
    name = policy or names[0]
    require(name in names, f"--policy is '{name}'. {suggest(name, names)}")
    facts = {
        k.partition(".")[2]: v for k, v in record["identity"].items() if k.startswith(f"{name}.")
    }
    revision = facts["revision"] if len(facts["revision"]) == 40 else None  # Else a folder's digest
    source = ModelSource(model or record["models"][name], revision)
    require(
        source.identity["revision"] == facts["revision"] or model,
        f"{source.name} has changed since the run. To use it all the same, name it with --model.",
    )
    weights = {
        re.sub(r"(?<=magnitude_vector)\.weight", "", key.split("/", 2)[2]): tensor.contiguous()
        for key, tensor in checkpoint["state_dict"].items()
        if key.startswith(f"{name}/adapter/")
    }
    config = _config(name, record, facts["lora"], weights, folder)
    config.base_model_name_or_path, config.revision = source.name, source.commit
    config.inference_mode = True
    with quiet(), replacing(target) as draft:
        config.save_pretrained(str(draft))
        save_file(weights, draft / "adapter_model.safetensors", metadata={"format": "pt"})
        if merge:
            _merge(draft, source, facts["quantization"], getattr(torch, dtype))
        source.tokenizer.save_pretrained(draft)
        card = model_card(name, source.name, checkpoint, folder, merged=merge)
        (draft / "README.md").write_text(card, encoding="utf-8")
    say(f"Wrote '{name}' at step {checkpoint['global_step']} to {output}")


def _config(
    name: str, record: Mapping[str, Any], lora: Mapping[str, Any], keys: Any, folder: RunFolder
) -> Any:
    if "target_modules" in lora:  # A new adapter, which its settings describe in full
        layers = {key.partition(".lora_")[0].removeprefix("base_model.model.") for key in keys}
        shape = {"r": lora["rank"], "lora_alpha": lora["alpha"], "target_modules": sorted(layers)}
        return LoraConfig(task_type="CAUSAL_LM", **shape)
    if stored := record.get("start_configs", {}).get(name):
        return LoraConfig.from_peft_type(**json.loads(stored))
    saved = sorted(folder.root.glob(f"**/{name}/adapter_config.json"))
    require(saved, f"'{name}' began from an adapter. Export it from within its run folder.")
    return LoraConfig.from_pretrained(str(saved[0].parent))


def _merge(folder: Path, source: ModelSource, quantization: str | None, dtype: torch.dtype) -> None:
    """A quantized base is rounded as it was in training, since the adapter was fitted to that."""
    base = load_model(source, torch.device("cpu"), torch.float32, quantization)
    base = base.dequantize(torch.float32) if quantization else base
    merged = PeftModel.from_pretrained(base, folder, torch_device="cpu").merge_and_unload()
    for file in folder.glob("adapter_*"):
        remove(file)
    merged.to(dtype).save_pretrained(folder)
    for name in (
        "preprocessor_config.json",
        "video_preprocessor_config.json",
        "processor_config.json",
        "chat_template.json",
    ):
        with suppress(OSError):  # A vision model's processor, with the video part that we leave out
            shutil.copyfile(cached_file(source.name, name, revision=source.commit), folder / name)
