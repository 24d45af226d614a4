"""The trainer's forward pass: the log-probs of given replies.

There are two shortcuts, computing each prompt once and computing logits in chunks. Each is tried
against the model's ordinary forward pass at start-up, and is used only if the two agree. A hybrid's
recurrent layers cannot read a packed row, so there each reply has a row of its own.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache

from lightning_cohort.core.errors import require
from lightning_cohort.core.hardware import card_bytes
from lightning_cohort.core.images import ImagePrompt
from lightning_cohort.objective.logprobs import logits_per_chunk, token_logprobs
from lightning_cohort.objective.packing import Packed, Sample, pack, pack_rows
from lightning_cohort.policies import hybrid_kernels
from lightning_cohort.policies.architecture import cache_argument
from lightning_cohort.policies.fast.gradient_trial import trial_fault, trial_samples
from lightning_cohort.policies.fast.image_features import (
    ImageFeatures,
    encode_images,
    last_visible,
    with_image_features,
)
from lightning_cohort.policies.fast.packed_attention import PackedAttention, attend_in_rows
from lightning_cohort.policies.fast.prompt_cache import PromptCache
from lightning_cohort.policies.fast.prompt_states import StateReader, StateRecorder
from lightning_cohort.policies.fast.shared_attention import IMPLEMENTATION, Attention, sdpa_backends
from lightning_cohort.policies.source import ModelSource

# What a model's forward pass may raise when a shortcut does not suit it
MODEL_ERRORS = (TypeError, ValueError, AttributeError, LookupError, RuntimeError)


class Scorer:
    """Call `score`, and its backward pass, inside `scoring()` to compute each prompt once."""

    def __init__(
        self, model: Any, dtype: torch.dtype, share_prompts: bool, source: ModelSource
    ) -> None:
        self.image_features: dict[tuple[str | None, ImagePrompt], ImageFeatures] = {}
        # The active adapter, if it adapts the vision tower. All others share their image features.
        self.vision_adapter: str | None = None
        self._source = source
        self.model = model
        self._dtype = dtype
        self._config = model.config.get_text_config(decoder=True)
        self._output_layer = model.get_output_embeddings()
        self.is_exact = dtype == torch.float32 and not getattr(model, "is_quantized", False)
        self.tolerance = 1e-3 if self.is_exact else 0.25
        self._packing = self.chunks_logits = self.shares_states = False
        self.kernel_fault = self._try_kernels()
        """Why a hybrid's installed kernels were turned off, if they were."""
        with torch.no_grad():
            self.chunks_logits = self._head_agrees()
            self.attention_only = source.architecture.is_attention_only and self._sharing_agrees()
        self.shares_states = share_prompts and source.architecture.is_hybrid
        """Whether a hybrid's replies continue from the states of a cached prompt."""
        self.state_fault = self._try_states() if self.shares_states else None
        if self.state_fault:
            self.shares_states = False
        self.shares_prompts = self.shares_states or (share_prompts and self.attention_only)

    def autocast(self) -> AbstractContextManager[Any]:
        # Cached casts would outlive a no-grad pass or an update, and hide the live weights.
        half = self._dtype != torch.float32
        return torch.autocast(
            self.model.device.type, self._dtype if half else None, half, cache_enabled=False
        )

    def scoring(self) -> AbstractContextManager[None]:
        return self.packing() if self.shares_prompts else sdpa_backends()

    @contextmanager
    def packing(self) -> Iterator[None]:
        """Hand attention to `cohort_attention`. With recurrent layers, pack only one sample."""
        decoder = self.model.get_decoder()
        own = decoder.config._attn_implementation
        decoder.set_attn_implementation(IMPLEMENTATION)
        self._packing = True
        try:
            with sdpa_backends():
                yield
        finally:
            self._packing = False
            decoder.set_attn_implementation(own)

    def score(
        self,
        samples: Sequence[Sample],
        temperature: float,
        statistics: Sequence[str] = (),
        top_p: float = 1.0,
        cache: PromptCache | None = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The log-prob and statistics of each reply token, with the samples end to end."""
        packed, predictors = Packed(), None
        if not self._packing:
            inputs, predictors = self._padded(samples)
        elif self.shares_states:
            inputs, predictors = self._rows(samples, cache)
        else:
            inputs, packed = self.packed(samples, cache)
        with self.autocast(), self.with_images(packed):
            if self.chunks_logits:
                states, _ = self._forward_around_head(inputs)
            else:
                states = self.model(**inputs, use_cache=False).logits
            states = states.flatten(0, 1)
            return token_logprobs(
                states if predictors is None else states.index_select(0, self.tensor(predictors)),
                self._head if self.chunks_logits else torch.nn.Identity(),
                self.tensor([token for sample in samples for token in sample.reply]),
                rows=max(1, logits_per_chunk(card_bytes(states.device)) // self._config.vocab_size),
                temperature=temperature,
                statistics=statistics,
                top_p=top_p,
            )

    def cache_prompt(self, prompt: tuple[int, ...]) -> PromptCache:
        """Compute a prompt once, for several calls of `score` on its replies."""
        cache = PromptCache(prompt)
        # Keys can be cut to the cache's length afterwards, but a state cannot.
        fed = prompt[: cache.length] if self.shares_states else prompt
        inputs, packed = self.packed([Sample(fed, (0,))])
        inputs["cohort_attention"] = cache.recording(inputs["cohort_attention"])
        if self.shares_states:
            inputs[cache_argument(self.model)] = StateRecorder(self.model.config, cache)
        with self.autocast(), self.with_images(packed):
            self.model(**inputs, use_cache=False)
        return cache

    def packed(
        self, samples: Sequence[Sample], cache: PromptCache | None = None
    ) -> tuple[dict[str, Any], Packed]:
        """The model's inputs within `packing()`. Only logits that predict a reply are kept."""
        packed = pack(samples, cache.length if cache else 0)
        ids = self.tensor([packed.ids[packed.cached :]])
        visible = last_visible(packed, self._image_features_in(packed))
        attention = PackedAttention(packed, visible, ids.device)
        inputs = {
            "input_ids": ids,
            "attention_mask": torch.ones_like(ids),
            "position_ids": self.tensor([packed.positions[packed.cached :]]),
            "logits_to_keep": self.tensor(packed.predictors) - packed.cached,
            "cohort_attention": partial(cache.read, attention) if cache else attention,
        }
        return inputs, packed

    def with_images(self, packed: Packed) -> AbstractContextManager[Any]:
        features = self._image_features_in(packed)
        return with_image_features(self.model, packed, features) if features else nullcontext()

    def next_position(self, prompt: tuple[int, ...]) -> int:
        if isinstance(prompt, ImagePrompt):
            return self._features_of(prompt).next_position
        return len(prompt)

    @torch.no_grad()
    def image_logprobs_agree(self, prompt: ImagePrompt) -> bool:
        """Whether cached image features give the log-probs of the model's own forward pass."""
        if not self.attention_only:
            return False
        reply = (5, 6, 7, 8, 9, 8, 7)
        inputs = self._pixels(prompt)
        for name in inputs.keys() & {"attention_mask", "token_type_ids", "mm_token_type_ids"}:
            inputs[name] = pad(inputs[name], (0, len(reply)), value=int(name == "attention_mask"))
        inputs["input_ids"] = self.tensor([prompt + reply])
        try:
            with self.autocast():
                logits = self.model(**inputs, use_cache=False).logits[0, len(prompt) - 1 : -1]
            with self.scoring():
                ours, _ = self.score([Sample(prompt, reply)], 1.0)
        except MODEL_ERRORS:
            return False
        plain = logits.float().log_softmax(-1)[range(len(reply)), list(reply)]
        return bool((ours - plain).abs().mean() < self.tolerance)

    def _image_features_in(self, packed: Packed) -> dict[range, ImageFeatures]:
        prompts = packed.prompts.items()
        return {span: self._features_of(p) for p, span in prompts if isinstance(p, ImagePrompt)}

    def _features_of(self, prompt: ImagePrompt) -> ImageFeatures:
        key = self.vision_adapter, prompt
        if key not in self.image_features:
            with self.autocast():
                self.image_features[key] = encode_images(self.model, self._pixels(prompt))
        return self.image_features[key]

    def _pixels(self, prompt: ImagePrompt) -> dict[str, Any]:
        inputs = self._source.process(prompt.text, prompt.images, prompt.options)
        return dict(inputs.to(self.model.device, self._dtype))

    def _rows(
        self, samples: Sequence[Sample], cache: PromptCache | None
    ) -> tuple[dict[str, Any], list[int]]:
        """A hybrid's inputs within `packing()`: a row for each sample, less any cached prompt."""
        cached = cache.length if cache else 0
        inputs, predictors = self._padded(samples, cached)
        ids = inputs["input_ids"]
        rows, width = ids.shape
        packed = pack_rows(rows, width, cached)
        attend: Attention = PackedAttention(packed, packed.positions, ids.device)
        if cache:
            attend = partial(cache.read, attend)
            inputs[cache_argument(self.model)] = StateReader(self.model.config, cache, rows)
        inputs["position_ids"] = self.tensor(packed.positions[cached:]).view_as(ids)
        inputs["cohort_attention"] = partial(attend_in_rows, attend)
        return inputs, predictors

    def _padded(
        self, samples: Sequence[Sample], cached: int = 0
    ) -> tuple[dict[str, Any], list[int]]:
        """Padding goes on the right, where no causal layer, recurrent ones included, sees it."""
        rows = [sample.prompt[cached:] + sample.reply[:-1] for sample in samples]
        width = max(map(len, rows))
        if cached:  # A single token after a state would take kernels that have no backward pass.
            width = max(width, 2)
        ids = self.tensor([row + row[-1:] * (width - len(row)) for row in rows])
        predictors = [
            row * width + len(sample.prompt) - cached - 1 + index
            for row, sample in enumerate(samples)
            for index in range(len(sample.reply))
        ]
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, predictors

    def _forward_around_head(
        self, inputs: dict[str, Any], substitute: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The output layer's input. The layer itself gets `substitute`, or only one token."""
        seen = []

        def intercept(_: torch.nn.Module, args: tuple[Tensor]) -> Tensor:
            seen.append(args[0])
            return args[0][:1, :1].detach() if substitute is None else substitute

        with self._output_layer.register_forward_pre_hook(intercept):
            logits = self.model(**inputs, use_cache=False).logits
        return seen[0], logits

    def _head(self, hidden: Tensor) -> Tensor:
        logits = self._output_layer(hidden)
        if (factor := getattr(self._config, "logit_scale", None)) is not None:
            logits = logits * factor
        if (divisor := getattr(self._config, "logits_scaling", None)) is not None:
            logits = logits / divisor
        if (cap := getattr(self._config, "final_logit_softcapping", None)) is not None:
            logits = (logits / cap).tanh() * cap
        return logits

    def _head_agrees(self) -> bool:
        weight = self._output_layer.weight
        # Rows of the output layer, scaled to give logits of 1 to 100, show any cap or scale.
        rows = weight[-3:].float()
        sizes = torch.tensor([[1.0], [10.0], [100.0]], device=weight.device)
        norms = rows.square().sum(-1, keepdim=True).clamp(min=1e-4)
        probe = (rows * sizes / norms).to(weight)[None]
        with self.autocast():
            try:
                _, logits = self._forward_around_head(self._padded([Sample((1,), (1,))])[0], probe)
            except IndexError:  # The model uses the layer's weight without calling the layer.
                return False
            ours = self._head(probe).float()
        return ours.shape == logits.shape and torch.allclose(ours, logits.float(), 1e-2, 1e-4)

    def _sharing_agrees(self) -> bool:
        first, second = tuple(range(10, 19)), tuple(range(20, 25))
        samples = [Sample(p, r) for p in (first, second) for r in ((5, 6, 7, 8), (9, 8, 7))]
        plain, _ = self.score(samples, 1.0)
        try:
            with self.packing():
                shared, _ = self.score(samples, 1.0)
                cached, _ = self.score(samples[:2], 1.0, cache=self.cache_prompt(first))
        except MODEL_ERRORS:
            return False  # The model does more with its mask than hand it to attention.
        gaps = shared - plain, cached - plain[: len(cached)]
        return all(gap.abs().mean() < self.tolerance for gap in gaps)

    def _try_states(self) -> str | None:
        """Why a hybrid's replies cannot continue from a cached prompt, or None if they can."""
        samples = trial_samples(prompt_tokens=9)

        def from_states(offsets: Tensor) -> Tensor:
            with self.packing():
                cache = self.cache_prompt(samples[0].prompt)
                logprobs = self._backpropagated(samples, cache)
                require(cache.states_pass_gradients(offsets), "no gradient passes through a state.")
                cache.backward()
            return logprobs

        return trial_fault(self, lambda _: self._backpropagated(samples), from_states)

    def _try_kernels(self) -> str | None:
        """Leave a hybrid's kernels on if they agree with PyTorch, and otherwise return why not."""
        switches = hybrid_kernels.add_switches(self.model)
        if not switches or self.model.device.type != hybrid_kernels.KERNEL_DEVICE:
            return None
        samples = trial_samples(prompt_tokens=70)  # More than one of the kernels' chunks

        def with_kernels(is_on: bool, _: Tensor) -> Tensor:
            for switch in switches:
                switch.is_on = is_on
            return torch.cat([self._backpropagated(samples), self._after_one_step(samples[0])])

        plain, fast = partial(with_kernels, False), partial(with_kernels, True)
        fault = trial_fault(self, plain, fast)
        for switch in switches:
            switch.is_on, switch.has_failed = fault is None, fault is not None
        return fault

    @torch.no_grad()
    def _after_one_step(self, sample: Sample) -> Tensor:
        """Some log-probs after one token is decoded from a cache, which takes another kernel."""
        cache = {cache_argument(self.model): DynamicCache(config=self.model.config)}
        with self.autocast():
            for ids in (sample.prompt, sample.reply[:1]):
                logits = self.model(input_ids=self.tensor([ids]), use_cache=True, **cache).logits
        return logits[0, -1].float().log_softmax(-1)[5:25]

    def _backpropagated(
        self, samples: Sequence[Sample], cache: PromptCache | None = None
    ) -> Tensor:
        logprobs, _ = self.score(samples, 1.0, cache=cache)
        logprobs.sum().backward()
        return logprobs

    def tensor(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.model.device)
