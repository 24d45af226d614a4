"""Save an nf4 base's weights in 16 bits, so that vLLM can run the same model with no plugin."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from transformers.pytorch_utils import Conv1D

from lightning_cohort.core.errors import CohortError, first_line
from lightning_cohort.core.quiet import quiet
from lightning_cohort.policies.base_model import Base

_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model"]  # Configs, the tokenizer and processors


def save_dequantized(base: Base, dtype: torch.dtype, folder: Path) -> None:
    source = base.source
    try:
        with quiet():
            _on_the_cpu(base, dtype).save_pretrained(folder)
        origin = source.name
        if not source.is_local:
            origin = snapshot_download(origin, revision=source.commit, allow_patterns=_SMALL_FILES)
        for path in (path for pattern in _SMALL_FILES for path in Path(origin).glob(pattern)):
            if not path.name.endswith(".index.json"):
                shutil.copyfile(path, folder / path.name)
        config = json.loads((folder / "config.json").read_bytes())
        for holder in (config, *(value for value in config.values() if isinstance(value, dict))):
            holder.pop("quantization_config", None)
        (folder / "config.json").write_text(json.dumps(config))
    except (OSError, SafetensorError, RuntimeError, KeyError) as error:
        raise CohortError(
            f"Cannot write a 16-bit copy of '{source.name}' for vLLM: {first_line(error)}. If "
            "the disk is full, set TMPDIR to another. Otherwise set model.rollout.engine to "
            "transformers."
        ) from None


def _on_the_cpu(base: Base, dtype: torch.dtype) -> Any:
    """Dequantize one layer at a time, so that the GPU never holds the whole copy."""
    from bitsandbytes.functional import dequantize_4bit

    model = base.source.architecture.build()
    live = base.scorer.model.state_dict(keep_vars=True)
    live = {name.replace(".base_layer.", "."): tensor for name, tensor in live.items()}
    tensors = {name: live[name] for name in model.state_dict()}
    copies: dict[int, torch.Tensor] = {}  # By identity, so that tied weights stay tied
    for name, tensor in tensors.items():
        if id(tensor) not in copies:
            whole = tensor.data
            state = getattr(tensor, "quant_state", None)
            if state is not None:
                whole = dequantize_4bit(whole, state)
                if isinstance(model.get_submodule(name.rpartition(".")[0]), Conv1D):
                    whole = whole.T.contiguous()  # bitsandbytes holds GPT-2's layers as Linear.
            is_cast = state is not None or whole.dtype == base.dtype
            copies[id(tensor)] = whole.to("cpu", dtype if is_cast else whole.dtype)
    model.load_state_dict({name: copies[id(kept)] for name, kept in tensors.items()}, assign=True)
    return model
