"""One frozen model, and the adapters that it carries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from peft import get_peft_model
from safetensors import SafetensorError
from torch.distributed.device_mesh import DeviceMesh
from torch.utils.checkpoint import checkpoint

from lightning_cohort.core import ranks
from lightning_cohort.core.errors import CohortError, first_line
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.objective.packing import (
    Sample,
    by_prompt,
    micro_batches,
    reply_batches,
    row_batches,
)
from lightning_cohort.policies.adapters import layers_of
from lightning_cohort.policies.architecture import decoder_layers
from lightning_cohort.policies.fast.compiling import CompiledLayers, compilable_parts
from lightning_cohort.policies.fast.lora import LoraGroup, lora_groups
from lightning_cohort.policies.fast.mixing import AdapterMix
from lightning_cohort.policies.fast.onednn import use_onednn
from lightning_cohort.policies.fast.prompt_cache import PromptCache
from lightning_cohort.policies.fast.scorer import Scorer
from lightning_cohort.policies.fast.shared_inputs import find_shared_inputs
from lightning_cohort.policies.quantization import loading_options, prepare_layers
from lightning_cohort.policies.source import ModelSource


class Base(torch.nn.Module):
    def __init__(
        self,
        source: ModelSource,
        hardware: Hardware,
        quantization: str | None,
        *,
        gradient_checkpointing: bool,
        share_prompts: bool,
    ) -> None:
        super().__init__()
        self.source = source
        self.dtype = dtype = hardware.dtype
        self.quantization = quantization
        self.sharded = False
        device = torch.device("cpu") if hardware.is_sharded else hardware.device
        model = load_model(source, device, dtype, quantization).requires_grad_(False).eval()
        if device.type == "cpu" and dtype == torch.float32 and not hardware.is_sharded:
            use_onednn(model)
        self.scorer = Scorer(model, dtype, share_prompts, source)
        self.share_prompts = share_prompts
        with self.scorer.autocast():
            self._shared_inputs = find_shared_inputs(model)
        self._groups: list[LoraGroup] = []
        self.peft: Any = None
        self._trainable: list[torch.nn.Parameter] = []
        self._adapting_vision: set[str] = set()
        self.mixable: set[str] = set()
        """The adapters that are plain LoRA on layers that every token of text passes through."""
        self._needs_peft = False  # True if an adapter has features that `FastLora` lacks.
        self._layers = decoder_layers(model)
        is_uniform = self.scorer.attention_only and not source.architecture.has_fused_experts
        self.compiled = CompiledLayers(compilable_parts(self._layers, whole=is_uniform))
        self.compiles = False
        """Whether to try `compiled`. Training uses it once `trains_compiled` is set."""
        self.trains_compiled = False
        if gradient_checkpointing:
            for layer in self._layers:
                layer.forward = partial(_checkpointed, layer.forward)

    @property
    def sampler_gap_limit(self) -> float:
        """The largest `sampler_gap` allowed: several times what benchmarks/sampler_gap.py finds."""
        if self.quantization == "int8":  # int8's rounding depends on the other tokens in the batch.
            return 0.5
        return 0.01 if self.scorer.is_exact else 0.25

    def shard(self, mesh: DeviceMesh) -> None:
        """Spread the layers' frozen weights over the ranks, once every adapter has been added.

        Adapters, embeddings and the output layer stay whole.
        """
        from torch.distributed.fsdp import fully_shard, share_comm_ctx

        for layer in self._layers:
            adapters = {p for name, p in layer.named_parameters() if "lora_" in name}
            fully_shard(layer, mesh=mesh, ignored_params=adapters, reshard_after_forward=True)
        share_comm_ctx(self._layers)  # Or each would have its own CUDA streams and cached buffers.
        self.sharded = True

    @contextmanager
    def lockstep(self) -> Iterator[None]:
        """Under FSDP, match other ranks' passes with dummy ones, since each gathers every layer.

        Every rank must enter this, whatever its own number of forward passes. Where gradients are
        on, each forward pass in the block must be followed by one backward pass.
        """
        if not self.sharded:
            yield
            return

        def announce(*_: Any) -> None:
            ranks.gather(True)

        with self.scorer.model.register_forward_pre_hook(announce):
            yield
        while any(ranks.gather(False)):
            logprobs, _ = self.scorer.score([Sample((1,), (1,))], 1.0)
            if logprobs.requires_grad:
                (0 * logprobs.sum()).backward()

    def passes(
        self, samples: Iterable[Sample], budget: int
    ) -> Iterator[tuple[list[Sample], PromptCache | None]]:
        """The arguments for each call of `scorer.score`, within `scorer.scoring()`.

        Run each pass's backward before taking the next pass. A cached prompt's own backward runs
        here, after those of its replies.
        """
        shared, others = self.scorer.shares_prompts, []
        split = row_batches if self.scorer.shares_states else reply_batches
        for group in by_prompt(samples):
            # FSDP needs all the ranks to alternate forward and backward passes.
            batches = split(group, budget) if shared and not self.sharded else None
            if batches is None:
                others += group
                continue
            cache = self.scorer.cache_prompt(group[0].prompt)
            yield from ((batch, cache) for batch in batches)
            cache.backward()
        is_packed = shared and not self.scorer.shares_states
        yield from ((batch, None) for batch in micro_batches(others, budget, is_packed))

    def train(self, mode: bool = True) -> "Base":
        """Stay in eval mode: with dropout, the trainer would not be the policy that sampled."""
        return super().train(False)

    def add_adapter(self, config: Any, seed: int, trainable: bool) -> str:
        """Add an adapter, and return its name. PEFT needs that to be a substring of no other."""
        name = f"cohort{len(self.peft.peft_config) if self.peft else 0}adapter"
        config.base_model_name_or_path = self.source.name
        config.revision = self.source.commit
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if self.peft is None:
                self.peft = get_peft_model(self.scorer.model, config, adapter_name=name)
            else:
                self.peft.add_adapter(name, config)
        parameters = self.adapter_parameters(name)
        for parameter in parameters.values():
            parameter.data = parameter.data.float()
        if trainable:
            self._trainable += parameters.values()
        layers = layers_of(parameters)
        if not all(map(self.source.architecture.is_in_decoder, layers)):
            self._adapting_vision.add(name)
        self._groups = lora_groups(self.peft, self._shared_inputs)
        fast_layers = [layer for group in self._groups for layer in group.layers]
        plain = sum(layer.factors(name) is not None for layer in fast_layers)
        if len(parameters) != 2 * plain:
            self._needs_peft = True
        elif name not in self._adapting_vision and not any(".experts." in n for n in layers):
            self.mixable.add(name)
        self.eval()
        self._restore_requires_grad()
        return name

    def adapter_parameters(self, adapter: str) -> dict[str, torch.nn.Parameter]:
        """The adapter's parameters, with the adapter's name removed from their keys."""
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
        with ExitStack() as undo:
            # Switching PEFT's adapter walks the whole model several times, so plain LoRA skips it.
            if self._needs_peft:
                undo.callback(self._restore_requires_grad)
                if adapter is None:
                    undo.enter_context(self.peft.disable_adapter())
                else:
                    self.peft.set_adapter(adapter)
            for group in self._groups:
                group.select(adapter)
                undo.callback(group.select, None)
            self.scorer.vision_adapter = adapter if adapter in self._adapting_vision else None
            yield

    @contextmanager
    def mixing(
        self, adapters: Sequence[str], mix: AdapterMix | None = None
    ) -> Iterator[AdapterMix]:
        """Run with an adapter for each row, and no gradient. Several must all be `mixable`.

        Pass the `mix` of an earlier block to use it again, if the adapters have not changed.
        """
        can_mix = len(adapters) > 1 or adapters[0] in self.mixable
        with self.using(None if can_mix else adapters[0]):
            groups, device = self._groups if can_mix else [], self.scorer.model.device
            mix = mix or AdapterMix(groups, adapters, self.dtype, device, self.sharded)
            mix.install()
            yield mix

    def _restore_requires_grad(self) -> None:
        """PEFT makes the active adapter trainable, and only that, whatever the recipe says."""
        self.requires_grad_(False)
        for parameter in self._trainable:
            parameter.requires_grad_(True)


def load_model(
    source: ModelSource, device: torch.device, dtype: torch.dtype, quantization: str | None
) -> Any:
    options = source.hub_options | loading_options(source.config, quantization, dtype)
    # The default attention kernel drops the cap on attention scores, or refuses it.
    capped = any(getattr(c, "attn_logit_softcapping", None) for c in source.layer_configs)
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
    prepare_layers(model, dtype)
    return model


def _checkpointed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """transformers' own checkpointing works only in training mode, which turns dropout on."""
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False)
