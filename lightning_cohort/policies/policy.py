"""A policy: a way of prompting, and an adapter on a base."""

import copy
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from lightning_cohort.core.errors import require
from lightning_cohort.core.hashing import derive_seed, fingerprint
from lightning_cohort.core.images import ImagePrompt, as_png
from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies import adapters, quantization
from lightning_cohort.policies.base_model import Base
from lightning_cohort.policies.chat import Chat
from lightning_cohort.policies.handle import ModelHandle
from lightning_cohort.policies.prompt_format import DIALOGUE
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.records import Problem


class Policy(ModelHandle):
    """A locally loaded model. It can render prompts at once, and has weights after `attach`."""

    base: Base
    adapter: str

    def __init__(
        self, name: str, settings: PolicySettings, source: ModelSource, section: str = "policies"
    ) -> None:
        super().__init__(name, settings, section)
        self.source = source
        self.chat = Chat(settings, source)
        self.quantization = quantization.effective(
            source.name, source.config, settings.quantization
        )
        architecture = source.architecture
        self.start = adapters.read(settings.adapter, architecture) if settings.adapter else None
        self._start_config = self.start and self.start.config
        self.lora_config = self._start_config or adapters.new_config(settings.lora, architecture)
        # The KL reference adapter. None is the base alone, which equals a new adapter.
        self.reference: str | None = None
        self.noise = 0.0
        self.is_stopped = False
        """True once rollback has frozen the policy. Its adapter stays in the optimizer."""
        self.only_scores = False
        """True of an assistant that is asked for log-probs alone, and so needs no engine."""

    @property
    def is_learning(self) -> bool:
        return not (self.settings.frozen or self.is_stopped)

    @property
    def base_key(self) -> tuple[ModelSource, str | None]:
        """Policies with equal keys share a base."""
        return self.source, self.quantization

    @property
    def rank(self) -> int:
        return self.lora_config.r

    @property
    def start_config_json(self) -> str | None:
        """The PEFT config of the adapter that the policy started from, which `export` needs."""
        return self._start_config and json.dumps(self._start_config.to_dict(), default=sorted)

    @property
    def is_plain_lora(self) -> bool:
        extras = ("use_dora", "lora_bias", "rank_pattern", "alpha_pattern", "target_parameters")
        return not any(getattr(self._start_config, name, None) for name in extras)

    @property
    def adapts_vision(self) -> bool:
        layers = adapters.layers_of(self.start.weights) if self.start else ()
        return not all(map(self.source.architecture.is_in_decoder, layers))

    def attach(self, base: Base, seed: int) -> None:
        self.base = base

        def add(trainable: bool) -> str:
            config = copy.deepcopy(self.lora_config)
            name = base.add_adapter(config, derive_seed(seed, self.name), trainable)
            if self.start:
                adapters.load_weights(
                    base.peft, name, self.start.weights, str(self.settings.adapter)
                )
            elif self.noise:
                adapters.add_noise(
                    base.adapter_parameters(name), self.noise, derive_seed(seed, self.name, "noise")
                )
            return name

        self.adapter = add(trainable=not self.settings.frozen)
        if (self.settings.adapter or self.noise) and not self.settings.frozen:
            self.reference = add(trainable=False)
        self.parameters = base.adapter_parameters(self.adapter)
        if self.is_shown_images:
            with base.using(self.adapter):
                self._try_an_image()

    def _try_an_image(self) -> None:
        problem = Problem("What is this?", images=[as_png(Image.radial_gradient("L"))])
        prompt = self.chat.encode_prompt(self.chat.render(problem.question, problem, ""))
        assert isinstance(prompt, ImagePrompt)
        require(
            self.base.scorer.shares_prompts and self.base.scorer.image_logprobs_agree(prompt),
            self.image_refusal,
        )

    @property
    def image_refusal(self) -> str:
        return (
            f"'{self.settings.model}' cannot be trained on images here. That needs "
            "model.share_prompts, and a model such as Qwen2.5-VL, Qwen3-VL, Gemma 3 or SmolVLM, "
            "whose layers all attend and whose images enter as embeddings."
        )

    def stored_tensors(self) -> dict[str, Tensor]:
        """What a checkpoint holds of this policy."""
        tensors = {f"{self.name}/adapter/{key}": p for key, p in self.parameters.items()}
        if self.reference and self.settings.adapter:  # A noisy start can be redrawn from the seed.
            reference = self.base.adapter_parameters(self.reference)
            tensors |= {f"{self.name}/reference/{key}": p for key, p in reference.items()}
        return {key: tensor.detach() for key, tensor in tensors.items()}

    @property
    def identity(self) -> dict[str, Any]:
        settings, start = self.settings, self._start_config
        lora = asdict(settings.lora) | {"alpha": settings.lora.effective_alpha}
        if start is not None:
            lora = {"rank": start.r, "alpha": start.lora_alpha, "rslora": start.use_rslora}
        prompt = (settings.system_prompt, settings.chat_template_kwargs, settings.answer_prefix)
        optional = (settings.question_column, settings.processor_kwargs)
        hashed: tuple[Any, ...] = prompt + optional if any(optional) else prompt
        if self.chat.template.format is DIALOGUE:
            hashed += ("dialogue",)
        return self.source.identity | {
            "quantization": settings.quantization,
            "lora": lora,
            "prompt": fingerprint(*hashed),
        }

    @contextmanager
    def scoring(self, reference: bool = False) -> Iterator[None]:
        adapter = self.reference if reference else self.adapter
        base = self.base
        is_compiled = base.trains_compiled and torch.is_grad_enabled()
        layers = base.compiled.running() if is_compiled else nullcontext()
        with base.using(adapter), base.scorer.scoring(), layers, base.lockstep():
            yield

    @torch.no_grad()
    def measure(
        self,
        samples: Iterable[Sample],
        temperature: float,
        budget: int,
        statistics: Sequence[str] = (),
        reference: bool = False,
        top_p: float = 1.0,
    ) -> dict[Sample, dict[str, Tensor]]:
        """Each sample's per-token "logprobs" and statistics, with no gradient."""
        found: dict[Sample, dict[str, Tensor]] = {}
        score = partial(self.base.scorer.score, statistics=statistics, top_p=top_p)
        with self.scoring(reference):
            for batch, cache in self.base.passes(samples, budget):
                logprobs, values = score(batch, temperature, cache=cache)
                for name, flat in {"logprobs": logprobs, **values}.items():
                    parts = flat.split([len(sample.reply) for sample in batch])
                    for sample, part in zip(batch, parts, strict=True):
                        found.setdefault(sample, {})[name] = part
        return found

    def zero_grad(self) -> None:
        for parameter in self.parameters.values():
            parameter.grad = None

    def save_adapter(self, folder: Path) -> None:
        adapters.of(self.base.peft, self.adapter).fitted_to(self.source.architecture).save(folder)


@contextmanager
def restoring_adapters(policies: Iterable[Policy]) -> Iterator[None]:
    """Undo any change that the block makes to the adapters' weights."""
    saved = [(p, p.detach().clone()) for policy in policies for p in policy.parameters.values()]
    try:
        yield
    finally:
        for parameter, value in saved:
            parameter.data.copy_(value)


def sampled_models(models: Mapping[str, Policy]) -> dict[str, Policy]:
    """The models that an engine must serve."""
    return {name: model for name, model in models.items() if not model.only_scores}


def by_base(policies: Mapping[str, Policy]) -> list[list[Policy]]:
    groups: dict[object, list[Policy]] = {}
    for policy in policies.values():
        groups.setdefault(policy.base_key, []).append(policy)
    return list(groups.values())
