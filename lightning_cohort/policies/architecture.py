"""A model's layers and their names, read from a copy on the meta device, which has no weights."""

import copy
import inspect
import re
from typing import Any

import torch
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

# These models' fused kernels read out_proj's weight directly, so PEFT refuses to adapt it.
_MAMBA_TYPES = {"falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h"}
_ATTENTION_LAYERS = {"full_attention", "sliding_attention"}
_RECURRENT_LAYERS = {"linear_attention", "conv", "hybrid", "hybrid_sliding"}
_STATELESS_LAYERS = {"moe", "mlp", "dummy"}
# The modules that a model's classes, text-only or multimodal, put around the same decoder
_WRAPPERS = re.compile(r"^(base_model\.model\.)?(?:(?:model|language_model|text_model)\.)+")


class Architecture:
    def __init__(self, loader: Any, config: Any) -> None:
        self._loader, self._config = loader, config
        self.model = model = self.build()
        decoder = model.get_decoder()
        self.decoder_path = next(name for name, m in model.named_modules() if m is decoder)
        self._decoder_children = dict(decoder.named_children()).keys()
        self.modules = dict(model.named_modules())
        self._text_config = config.get_text_config(decoder=True)
        self._layer_types = set(getattr(self._text_config, "layer_types", None) or ())
        inner = set(decoder.modules()) - {model.get_output_embeddings()}
        self.linear_layers = {
            name: module
            for name, module in self.modules.items()
            if module in inner
            and is_plain_linear(module)
            and not (config.model_type in _MAMBA_TYPES and name.endswith("out_proj"))
        }
        """The language model's layers that a new adapter can adapt."""

    def build(self) -> Any:
        with torch.device("meta"):
            return self._loader.from_config(copy.deepcopy(self._config))

    @property
    def is_attention_only(self) -> bool:
        """Whether no layer is recurrent, convolutional or chunked."""
        return (
            self._layer_types <= _ATTENTION_LAYERS
            and not getattr(self.model, "_is_stateful", False)
            and self.model.get_decoder().is_backend_compatible()
        )

    @property
    def is_hybrid(self) -> bool:
        """Whether some layers keep a state of a fixed size, and the others attend as usual."""
        others = self._layer_types - _ATTENTION_LAYERS - _STATELESS_LAYERS
        return bool(others) and others <= _RECURRENT_LAYERS

    @property
    def takes_image_features(self) -> bool:
        """Whether an image can enter as embeddings alone. Gemma 4's small models need more."""
        return self.is_attention_only and not getattr(self._text_config, "num_kv_shared_layers", 0)

    @property
    def has_fused_experts(self) -> bool:
        """Whether a layer's experts are one tensor, which is no linear layer to bitsandbytes."""
        return any("expert" in name and p.ndim == 3 for name, p in self.model.named_parameters())

    def local_name(self, name: str) -> str:
        """A decoder layer's or weight's name in this class, from its name in any other class.

        Qwen3.5's `model.layers.0` in its text-only class is `model.language_model.layers.0` here.
        """
        wrappers = _WRAPPERS.match(name)
        if not wrappers or name[wrappers.end() :].partition(".")[0] not in self._decoder_children:
            return name
        return f"{wrappers[1] or ''}{self.decoder_path}.{name[wrappers.end() :]}"

    def is_in_decoder(self, layer: str) -> bool:
        return not self.decoder_path or layer.startswith(f"{self.decoder_path}.")


def decoder_layers(model: Any) -> list[Any]:
    return [m for m in model.get_decoder().modules() if isinstance(m, GradientCheckpointingLayer)]


def cache_argument(model: Any) -> str:
    """The name under which the model's forward pass takes its cache."""
    accepted = inspect.signature(model.forward).parameters
    return next((n for n in ("cache", "cache_params") if n in accepted), "past_key_values")


def is_plain_linear(module: Any) -> bool:
    """False for the MoE routers that subclass Linear but return their choice of experts."""
    if type(module) in (torch.nn.Linear, Conv1D):
        return True
    if not isinstance(module, torch.nn.Linear):
        return False
    try:
        output = module(module.weight.new_empty(1, module.in_features))
    except (TypeError, ValueError, RuntimeError):
        return False
    return isinstance(output, torch.Tensor) and output.shape == (1, module.out_features)
