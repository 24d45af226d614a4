"""The trainer's real `Base`, with adapters, around a model that has shapes and no weights."""

import re
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from unittest.mock import Mock, patch

import torch
import transformers
from peft import LoraConfig
from tokenizers import Tokenizer, models

from benchmarks.decode_cost.fake_cuda import DEVICE, fake_cuda, move
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.policies import base_model
from lightning_cohort.policies.fast.scorer import Scorer
from lightning_cohort.policies.source import ModelSource

_OPTIONS = {"gradient_checkpointing": True, "share_prompts": True}


@contextmanager
def fake_base(config, setup):
    """Yields the base on a fake card, and the names of its adapters."""
    source = _source(config)
    with torch.device("meta"):
        model = source.loader.from_config(source.config, dtype=setup.dtype)
    with fake_cuda(setup.card), _passing_trials():
        base = _base(source, move(model), Hardware(DEVICE, setup.dtype))
    move(base, "meta")  # PEFT moves each new adapter with `to`, which a fake weight refuses.
    with torch.device("meta"):
        adapters = _add_adapters(base, setup.adapters)
    with fake_cuda(setup.card):
        move(base)
        for layer in base.modules():
            if setup.is_nf4 and hasattr(layer, "base_layer"):
                _quantize(layer.base_layer)
        yield base, adapters


def real_base(config, dtype):
    """A base with random weights on the CPU, and the name of its one adapter."""
    source = _source(config)
    model = source.loader.from_config(source.config, dtype=dtype)
    base = _base(source, model, Hardware(torch.device("cpu"), dtype))
    return base, _add_adapters(base, 1)


def _source(config):
    tokenizer = Tokenizer(models.WordLevel({"a": 0}, "a"))
    with TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
        return ModelSource(folder)


def _base(source, model, hardware):
    with patch.object(base_model, "load_model", return_value=model):
        return base_model.Base(source, hardware, None, **_OPTIONS)


def _add_adapters(base, count):
    layers = list(base.source.architecture.linear_layers)
    configs = [LoraConfig(r=16, target_modules=layers) for _ in range(count)]
    return [base.add_adapter(config, seed=0, trainable=True) for config in configs]


@contextmanager
def _passing_trials():
    """The scorer's trials compare values, which fake tensors do not have."""
    with ExitStack() as stack:
        for name in vars(Scorer):
            if re.fullmatch(r"_\w+_agrees|_try_\w+", name):
                verdict = True if name.endswith("agrees") else None
                stack.enter_context(patch.object(Scorer, name, Mock(return_value=verdict)))
        yield


def _quantize(layer):
    """Make it the layer that bitsandbytes loads for nf4, with nested scales."""
    from bitsandbytes.functional import QuantState
    from bitsandbytes.nn import Linear4bit

    def empty(size, dtype=torch.float32):
        return torch.empty(size, dtype=dtype, device=DEVICE)

    shape, dtype, size = layer.weight.shape, layer.weight.dtype, layer.weight.numel()
    scales = QuantState(empty(-(-size // 2**14)), None, empty(256), 256, dtype=torch.float32)
    state = QuantState(
        empty(size // 64, torch.uint8), shape, empty(16), 64, "nf4", dtype, empty(()), scales
    )
    layer.__class__ = Linear4bit
    layer.weight = torch.nn.Parameter(empty((size // 2, 1), torch.uint8), requires_grad=False)
    layer.weight.quant_state = state
    layer.compute_dtype, layer.compute_type_is_set = dtype, True
