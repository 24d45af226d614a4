"""One frozen model, and the adapters that it carries."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors import SafetensorError
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from lightning_cohort.errors import CohortError, first_line, require, suggest
from lightning_cohort.policies.scorer import Scorer
from lightning_cohort.policies.settings import LoraSettings
from lightning_cohort.policies.source import ModelSource

# Their fused kernels read out_proj's weight directly, so PEFT refuses to adapt it.
_MAMBA_TYPES = {"falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h"}


class Base(torch.nn.Module):
    def __init__(
        self,
        source: ModelSource,
        device: torch.device,
        dtype: torch.dtype,
        *,
        gradient_checkpointing: bool = False,
        share_prompts: bool = True,
    ) -> None:
        super().__init__()
        self.source = source
        self.dtype = dtype
        model = _load(source, device, dtype).requires_grad_(False).eval()
        self.scorer = Scorer(model, dtype, share_prompts)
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
        if gradient_checkpointing:
            layers = [m for m in decoder if isinstance(m, GradientCheckpointingLayer)]
            require(layers, f"'{source.name}' cannot use gradient_checkpointing. Set it to false.")
            for layer in layers:
                layer.forward = partial(_checkpointed, layer.forward)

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
            lora_alpha=lora.alpha or 2 * lora.rank,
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
        if trainable:
            self._trainable += self.adapter_parameters(name).values()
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
                yield
        finally:
            self._restore_requires_grad()

    def _restore_requires_grad(self) -> None:
        """PEFT freezes every adapter but the active one, and thaws that even if it is frozen."""
        self.requires_grad_(False)
        for parameter in self._trainable:
            parameter.requires_grad_(True)


def _load(source: ModelSource, device: torch.device, dtype: torch.dtype) -> Any:
    # The default attention kernel drops the cap on attention scores, or refuses it.
    capped = getattr(source.text_config, "attn_logit_softcapping", None) is not None
    try:
        model, report = source.loader.from_pretrained(
            source.name,
            dtype=dtype,
            device_map={"": device},
            attn_implementation="eager" if capped else None,
            output_loading_info=True,
            **source.hub_options,
        )
    except (OSError, SafetensorError) as error:
        raise CohortError(f"cannot load '{source.name}': {first_line(error)}") from None
    if missing := sorted(report["missing_keys"]):
        raise CohortError(
            f"'{source.name}' lacks {len(missing)} weights, such as {missing[0]}, which would "
            "be left random. Use a complete language model."
        )
    return model


def _checkpointed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """transformers' own checkpointing works only in training mode, which turns dropout on."""
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False)
