"""Adapters as plain PEFT folders."""

import copy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft import LoraConfig, PeftConfig, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.tuners_utils import check_target_module_exists
from peft.utils import load_peft_weights
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from lightning_cohort.core.errors import CohortError, first_line, require, suggest
from lightning_cohort.policies.architecture import Architecture, is_plain_linear
from lightning_cohort.policies.settings import LoraSettings
from lightning_cohort.policies.source import locate

# Each option changes the shared base or the output layer, or depends on a token's position.
_REFUSED_OPTIONS = (
    "modules_to_save",
    "trainable_token_indices",
    "layer_replication",
    "alora_invocation_tokens",
)
_MERGE_IT = "Merge it into its base, and name the merged folder as `model`."


class Adapter(NamedTuple):
    """A LoRA config, and weights under the names of PEFT's files."""

    config: Any
    weights: dict[str, Tensor]

    def fitted_to(self, architecture: Architecture) -> "Adapter":
        """Rename the layers for the model class that we load, from whichever class they had.

        The config names each layer in full. Endings such as `down_proj` would also match a vision
        tower or fused experts, and on the wrong class PEFT would only warn, and load no weights.
        """
        own, config = architecture.local_name, copy.deepcopy(self.config)
        weights = {own(name): weight for name, weight in self.weights.items()}
        for option in ("rank_pattern", "alpha_pattern"):
            setattr(config, option, {own(k): v for k, v in (getattr(config, option) or {}).items()})
        parameters = config.target_parameters = sorted(map(own, config.target_parameters or ()))
        wrapped = tuple(f".{name.rpartition('.')[0]}" for name in parameters)
        layers = [
            name
            for name in layers_of(weights)
            if not (name.endswith((*wrapped, ".base_layer")) or f".{name}" in wrapped)
        ]
        # Layers that this class lacks are left to PEFT, or to the check that the weights fit.
        if all(isinstance(architecture.modules.get(n), torch.nn.Linear | Conv1D) for n in layers):
            config.target_modules = sorted(layers)
            config.exclude_modules = config.layers_to_transform = config.layers_pattern = None
        config.target_parameters = parameters or None
        return Adapter(config, weights)

    def save(self, folder: Path) -> None:
        config = copy.copy(self.config)
        config.inference_mode = True
        config.save_pretrained(str(folder))
        weights = {name: weight.contiguous().cpu() for name, weight in self.weights.items()}
        save_file(weights, folder / "adapter_model.safetensors", metadata={"format": "pt"})


def layers_of(weights: Iterable[str]) -> set[str]:
    return {name.partition(".lora_")[0].removeprefix("base_model.model.") for name in weights}


def new_config(lora: LoraSettings, architecture: Architecture) -> Any:
    names = list(architecture.linear_layers)
    require(names, "the model has no linear layer that LoRA can adapt. Choose another.")
    if lora.target_modules is not None:
        for target in lora.target_modules:
            require(
                any(f".{name}".endswith(f".{target}") for name in names),
                f"lora.target_modules names '{target}', which is no linear layer of the model. "
                + suggest(target, dict.fromkeys(name.rpartition(".")[2] for name in names)),
            )
        endings = tuple(f".{target}" for target in lora.target_modules)
        names = [name for name in names if f".{name}".endswith(endings)]
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=lora.effective_alpha,
        target_modules=names,
        fan_in_fan_out=isinstance(architecture.linear_layers[names[0]], Conv1D),
    )


def read(location: str, architecture: Architecture) -> Adapter:
    config = _read_config(location)
    try:
        weights = load_peft_weights(locate(location), device="cpu")
    except (OSError, ValueError, SafetensorError) as error:
        raise CohortError(f"cannot load the adapter '{location}': {first_line(error)}") from None
    adapter = Adapter(config, weights).fitted_to(architecture)
    layers = layers_of(adapter.weights)
    if lacking := _targeted(config, layers_of(weights), architecture) - layers:
        raise _shape_error(location, min(lacking))
    for name in sorted(layers):
        layer = architecture.modules.get(name)
        require(
            not isinstance(layer, torch.nn.Embedding)
            and layer is not architecture.model.get_output_embeddings(),
            f"the adapter '{location}' changes more than the model's inner linear layers, through "
            f"{name} in its target_modules. {_MERGE_IT}",
        )
        require(
            config.target_parameters
            or not isinstance(layer, torch.nn.Linear)
            or is_plain_linear(layer),
            f"the adapter '{location}' adapts the router {name}, which PEFT cannot run. "
            "Use an adapter that leaves the routers alone.",
        )
    return adapter


def require_fit(peft: Any, name: str, weights: Mapping[str, Tensor], location: str) -> None:
    """Refuse weights that do not fit the model, which PEFT would silently skip."""
    expected = of(peft, name).weights
    for key in sorted(expected.keys() | weights.keys()):
        if not (key in expected and key in weights and expected[key].shape == weights[key].shape):
            raise _shape_error(location, key)


def load_weights(peft: Any, name: str, weights: Mapping[str, Tensor], location: str) -> None:
    require_fit(peft, name, weights, location)
    set_peft_model_state_dict(peft, dict(weights), adapter_name=name)


def of(peft: Any, name: str) -> Adapter:
    weights = get_peft_model_state_dict(peft, adapter_name=name, save_embedding_layers=False)
    return Adapter(peft.peft_config[name], weights)


def add_noise(parameters: Mapping[str, Tensor], std: float, seed: int) -> None:
    """Overwrite every `lora_B` with Gaussian noise."""
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in parameters.items():
        if "lora_B" in name:
            parameter.data.copy_(std * torch.randn(parameter.shape, generator=generator))


def _shape_error(location: str, place: str) -> CohortError:
    return CohortError(
        f"the adapter '{location}' does not fit this model, at {place}. Name the model that it "
        "was trained on."
    )


def _targeted(config: Any, layers: set[str], architecture: Architecture) -> set[str]:
    """The model's layers that `config` targets. It names them as `layers` does, not as we do."""
    renamed = ((name, architecture.local_name(name)) for name in sorted(layers))
    theirs, ours = next((pair for pair in renamed if pair[0] != pair[1]), ("", ""))
    inner = ours.removeprefix(f"{architecture.decoder_path}.")
    old, new = theirs.removesuffix(inner), ours.removesuffix(inner)
    return {
        name
        for name in architecture.linear_layers
        if check_target_module_exists(config, old + name.removeprefix(new))
    }


def _read_config(location: str) -> Any:
    try:
        config = PeftConfig.from_pretrained(locate(location))
    except (OSError, ValueError, TypeError):
        raise CohortError(
            f"cannot read the adapter '{location}'. It must be a folder or a hub id with an "
            "adapter_config.json. If a warm start writes it, run that recipe first."
        ) from None
    require(isinstance(config, LoraConfig), f"the adapter '{location}' is not a LoRA adapter.")
    refused = [name for name in _REFUSED_OPTIONS if getattr(config, name, None)]
    if config.bias != "none":
        refused.append("bias")
    if config.init_lora_weights not in (True, False, "gaussian", "eva", "orthogonal"):
        refused.append("init_lora_weights")
    require(
        not refused,
        f"the adapter '{location}' changes more than the model's inner linear layers, through "
        f"{', '.join(refused)}. {_MERGE_IT}",
    )
    config.inference_mode = False
    return config
