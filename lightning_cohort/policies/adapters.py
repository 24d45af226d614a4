"""Adapters as plain PEFT folders."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, get_peft_model_state_dict, set_peft_model_state_dict
from peft.utils import load_peft_weights
from safetensors import SafetensorError
from safetensors.torch import save_file

from lightning_cohort.errors import CohortError, first_line, require
from lightning_cohort.policies.source import locate

# Each changes the shared base or the output layer, or depends on where a token stands in its row.
_REFUSED_OPTIONS = (
    "modules_to_save",
    "trainable_token_indices",
    "layer_replication",
    "alora_invocation_tokens",
)


def read_config(location: str) -> Any:
    try:
        config = PeftConfig.from_pretrained(locate(location))
    except (OSError, ValueError, TypeError):
        raise CohortError(
            f"cannot read the adapter '{location}'. It must be a folder or a hub id with an "
            "adapter_config.json."
        ) from None
    require(isinstance(config, LoraConfig), f"the adapter '{location}' is not a LoRA adapter.")
    refused = [name for name in _REFUSED_OPTIONS if getattr(config, name, None)]
    if config.bias != "none":
        refused.append("bias")
    if config.init_lora_weights not in (True, False, "gaussian", "eva", "orthogonal"):
        refused.append("init_lora_weights")
    if any(name in str(config.target_modules) for name in ("lm_head", "embed_", "wte")):
        refused.append("target_modules")
    require(
        not refused,
        f"the adapter '{location}' changes more than the model's inner linear layers, through "
        f"{', '.join(refused)}. Merge it into its base, and name the merged folder as `model`.",
    )
    config.inference_mode = False
    return config


def load_weights(peft: Any, adapter: str, location: str) -> None:
    """Load a folder's weights. PEFT alone would pass over any that do not fit."""
    try:
        weights = load_peft_weights(locate(location), device="cpu")
    except (OSError, ValueError, SafetensorError) as error:
        raise CohortError(f"cannot load the adapter '{location}': {first_line(error)}") from None
    expected = _weights(peft, adapter)
    for name in sorted(expected.keys() | weights.keys()):
        require(
            name in expected and name in weights and expected[name].shape == weights[name].shape,
            f"the adapter '{location}' does not fit this model, at {name}. Name the model that "
            "it was trained on.",
        )
    set_peft_model_state_dict(peft, weights, adapter_name=adapter)


def add_noise(parameters: Mapping[str, torch.Tensor], std: float, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in parameters.items():
        if "lora_B" in name:
            parameter.data.copy_(std * torch.randn(parameter.shape, generator=generator))


def save(peft: Any, adapter: str, folder: Path) -> None:
    config = copy.deepcopy(peft.peft_config[adapter])
    config.inference_mode = True
    config.save_pretrained(str(folder))
    weights = {name: w.contiguous().cpu() for name, w in _weights(peft, adapter).items()}
    save_file(weights, folder / "adapter_model.safetensors", metadata={"format": "pt"})


def _weights(peft: Any, adapter: str) -> dict[str, Any]:
    return get_peft_model_state_dict(peft, adapter_name=adapter, save_embedding_layers=False)
