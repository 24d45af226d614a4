"""One frozen model, and the adapters that it carries."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors import SafetensorError
from torch.utils.checkpoint import checkpoint
from transformers import BitsAndBytesConfig
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from lightning_cohort.errors import CohortError, first_line, require, suggest
from lightning_cohort.policies import sharding
from lightning_cohort.policies.layers import LeanLora, use_onednn
from lightning_cohort.policies.scorer import Scorer
from lightning_cohort.policies.settings import LoraSettings
from lightning_cohort.policies.shared_cache import SharedRows
from lightning_cohort.policies.source import ModelSource

# Their fused kernels read out_proj's weight directly, so PEFT refuses to adapt it.
_MAMBA_TYPES = {"falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h"}
# On import it may warn of a missing kernel, for the inference path that `load_model` turns off.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


class Base(torch.nn.Module):
    def __init__(
        self,
        source: ModelSource,
        device: torch.device,
        dtype: torch.dtype,
        quantization: str | None = None,
        *,
        gradient_checkpointing: bool = False,
        share_prompts: bool = True,
        to_be_sharded: bool = False,
    ) -> None:
        super().__init__()
        self.source = source
        self.dtype = dtype
        self.quantization = quantization
        self.sharded = False
        model = load_model(source, device, dtype, quantization).requires_grad_(False).eval()
        if device.type == "cpu" and dtype == torch.float32 and not to_be_sharded:
            use_onednn(model)
        self.scorer = Scorer(model, dtype, share_prompts, source)
        self.shares_cache = self.scorer.shares_prompts and SharedRows.agree_with(self.scorer)
        self._lean: list[LeanLora] = []
        self.peft: Any = None
        self._trainable: list[torch.nn.Parameter] = []
        decoder = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
        self._linear_layers = {
            name: module
            for name, module in model.named_modules()
            if module in decoder and isinstance(module, torch.nn.Linear | Conv1D)
        }
        if source.config.model_type in _MAMBA_TYPES:
            self._linear_layers = {
                name: m for name, m in self._linear_layers.items() if not name.endswith("out_proj")
            }
        self._layers = [
            m for m in model.get_decoder().modules() if isinstance(m, GradientCheckpointingLayer)
        ]
        if gradient_checkpointing:
            require(
                self._layers, f"'{source.name}' cannot use gradient_checkpointing. Set it to false."
            )
            for layer in self._layers:
                layer.forward = partial(_checkpointed, layer.forward)

    def shard(self, mesh: Any) -> None:
        """Spread the layers over the ranks, once every adapter has been added."""
        require(self._layers, f"'{self.source.name}' cannot be sharded. Use trainer.strategy ddp.")
        sharding.shard(self._layers, mesh)
        self.sharded = True

    def lockstep(self) -> AbstractContextManager[None]:
        """Every rank must enter this, around any number of passes of its own."""
        return sharding.lockstep(self.scorer) if self.sharded else nullcontext()

    def train(self, mode: bool = True) -> "Base":
        """Stay in eval mode: with dropout, the trainer would not be the policy that sampled."""
        return super().train(False)

    def lora_config(self, lora: LoraSettings) -> Any:
        names = list(self._linear_layers)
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
            fan_in_fan_out=isinstance(self._linear_layers[names[0]], Conv1D),
        )

    def add_adapter(self, config: Any, seed: int, trainable: bool) -> str:
        """Add an adapter and return its name, which can be no part of a layer's or another's."""
        name = f"cohort{len(self.peft.peft_config) if self.peft else 0}adapter"
        config.base_model_name_or_path = self.source.name
        config.revision = self.source.commit
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if self.peft is None:
                self.peft = get_peft_model(self.scorer.model, config, adapter_name=name)
            else:
                self.peft.add_adapter(name, config)
        for parameter in self.adapter_parameters(name).values():
            parameter.data = parameter.data.float()
        if trainable:
            self._trainable += self.adapter_parameters(name).values()
        self._lean = LeanLora.of(self.peft)
        self.eval()
        self._restore_requires_grad()
        return name

    def adapter_parameters(self, adapter: str) -> dict[str, torch.nn.Parameter]:
        """The adapter's parameters, under names that do not hold its own."""
        return {
            name.replace(f".{adapter}.", "."): parameter
            for name, parameter in self.peft.named_parameters()
            if f".{adapter}." in name
        }

    @contextmanager
    def using(self, adapter: str | None) -> Iterator[None]:
        """Run with one adapter, or none.

        Backward passes belong inside too: checkpointing replays with the adapter then active.
        """
        try:
            with self.peft.disable_adapter() if adapter is None else nullcontext():
                if adapter is not None:
                    self.peft.set_adapter(adapter)
                for layer in self._lean:
                    layer.select(adapter)
                yield
        finally:
            for layer in self._lean:
                layer.select(None)
            self._restore_requires_grad()

    def _restore_requires_grad(self) -> None:
        """PEFT freezes every adapter but the active one, and thaws that even if it is frozen."""
        self.requires_grad_(False)
        for parameter in self._trainable:
            parameter.requires_grad_(True)


def load_model(
    source: ModelSource, device: torch.device, dtype: torch.dtype, quantization: str | None
) -> Any:
    options = dict(source.hub_options)
    if quantization == "nf4":  # As vLLM quantizes, so that the two are one policy.
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    elif quantization == "int8":
        options["quantization_config"] = BitsAndBytesConfig(load_in_8bit=True)
        # It would say at every layer of every pass that it computes in fp16.
        warnings.filterwarnings("ignore", message="MatMul8bitLt: inputs will be cast")
        logging.getLogger("bitsandbytes.autograd._functions").setLevel(logging.ERROR)
    # The default attention kernel drops the cap on attention scores, or refuses it.
    capped = getattr(source.text_config, "attn_logit_softcapping", None) is not None
    try:
        model, report = source.loader.from_pretrained(
            source.name,
            dtype=dtype,
            device_map={"": device},
            attn_implementation="eager" if capped else None,
            output_loading_info=True,
            **options,
        )
    except (OSError, SafetensorError) as error:
        raise CohortError(f"cannot load '{source.name}': {first_line(error)}") from None
    if missing := sorted(report["missing_keys"]):
        raise CohortError(
            f"'{source.name}' lacks {len(missing)} weights, such as {missing[0]}, which would "
            "be left random. Use a complete language model."
        )
    for module in model.modules():
        # On such CPUs bitsandbytes repacks an eval-mode layer for inference, with no backward.
        if getattr(module, "support_avx512bf16_for_cpu", False):
            module.support_avx512bf16_for_cpu = False
    return model


def _checkpointed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """transformers' own checkpointing works only in training mode, which turns dropout on."""
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False)
