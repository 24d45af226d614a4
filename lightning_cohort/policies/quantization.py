"""How a base's weights are quantized as they load, or were when they were published."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from transformers import BitsAndBytesConfig, FineGrainedFP8Config, Mxfp4Config

from lightning_cohort.core.errors import require

# bitsandbytes warns on import of a missing kernel, for a path that `prepare_layers` turns off.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


def effective(name: str, config: Any, asked: str | None) -> str | None:
    """`nf4`, `int8` or None: how the base is held in training. Refuses what cannot be trained."""
    stored = _stored(config)
    if not stored:
        return asked
    own = _bitsandbytes_kind(stored)
    method = own or stored.get("quant_method")
    require(
        own or _dequantizer(stored),
        f"'{name}' is quantized with {method}, which cannot be trained here. Name the model that "
        "it was made from, and set `quantization: nf4` if memory is short.",
    )
    require(
        asked in (None, own),
        f"'{name}' is already quantized with {method}, so it cannot be loaded in {asked}. Remove "
        "`quantization`, or name the model that it was made from.",
    )
    return own


def is_prequantized(config: Any) -> bool:
    """Whether the checkpoint was saved by bitsandbytes."""
    return _bitsandbytes_kind(_stored(config)) is not None


def loading_options(config: Any, quantization: str | None, dtype: torch.dtype) -> dict[str, Any]:
    """The arguments of `from_pretrained` for the `effective` quantization."""
    if quantization == "int8":
        # bitsandbytes would say at every layer of every pass that it computes in fp16.
        warnings.filterwarnings("ignore", message="MatMul8bitLt: inputs will be cast")
        logging.getLogger("bitsandbytes.autograd._functions").setLevel(logging.ERROR)
    if is_prequantized(config):
        return {}
    if stored := _stored(config):  # Such as MXFP4 and FP8, whose kernels have no backward pass
        warnings.filterwarnings("ignore", message="You passed `quantization_config`")
        return {"quantization_config": _dequantizer(stored)}
    if quantization == "nf4":  # As vLLM quantizes, so that the two are one policy.
        options = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
        four_bit = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=dtype, **options)
        return {"quantization_config": four_bit}
    return {"quantization_config": BitsAndBytesConfig(load_in_8bit=True)} if quantization else {}


def prepare_layers(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """Make every layer compute in `dtype`. A quantized checkpoint loads in its saved dtype."""
    layer: Any
    for layer in model.modules():
        if type(layer).__name__ == "Linear4bit":
            layer.compute_dtype = dtype
            # On such CPUs bitsandbytes repacks an eval-mode layer for inference, with no backward.
            layer.support_avx512bf16_for_cpu = False
    for parameter in model.parameters():
        is_half = parameter.dtype in (torch.float16, torch.bfloat16)
        if is_half and type(parameter) is torch.nn.Parameter:
            parameter.data = parameter.data.to(dtype)


def to_full_precision(model: Any, config: Any, quantization: str | None) -> Any:
    """An ordinary fp32 model with the same weights, which can be merged into and saved."""
    if _stored(config):  # Some versions of transformers would save it in the stored layout again.
        model._weight_conversions = None
    return model.dequantize(torch.float32) if quantization else model


def _stored(config: Any) -> Mapping[str, Any]:
    holders = (config, config.get_text_config(decoder=True))
    return next(filter(None, (getattr(h, "quantization_config", None) for h in holders)), {})


def _bitsandbytes_kind(stored: Mapping[str, Any]) -> str | None:
    """`nf4`, `int8` or None. fp4 counts as nf4, since we treat the two alike."""
    return "nf4" if stored.get("load_in_4bit") else "int8" if stored.get("load_in_8bit") else None


def _dequantizer(stored: Mapping[str, Any]) -> Any:
    """The config with which transformers loads such weights in full precision, if it can."""
    kinds = {"mxfp4": Mxfp4Config, "fp8": FineGrainedFP8Config}
    kind = kinds.get(stored.get("quant_method", ""))
    return kind and kind(dequantize=True)
