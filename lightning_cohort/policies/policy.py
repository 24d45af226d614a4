"""A policy: a way of prompting, and an adapter on a base."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_cohort.hashing import derive_seed, fingerprint
from lightning_cohort.objective.packing import Sample, micro_batches
from lightning_cohort.policies import adapters
from lightning_cohort.policies.base import Base
from lightning_cohort.policies.chat import Chat
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.policies.source import ModelSource


class Policy:
    """It can write prompts as soon as it is made, and has weights once `attach` has run."""

    base: Base
    adapter: str

    def __init__(self, name: str, settings: PolicySettings, source: ModelSource) -> None:
        self.name = name
        self.settings = settings
        self.source = source
        self.chat = Chat(settings, source)
        self._start_config = adapters.read_config(settings.adapter) if settings.adapter else None
        # The policy as training began. None is the bare base, which a plain new adapter equals.
        self.reference: str | None = None
        self.noise = 0.0

    @property
    def base_key(self) -> tuple[ModelSource, str | None]:
        """Policies with equal keys share a base."""
        return self.source, self.settings.quantization

    @property
    def rank(self) -> int:
        return self._start_config.r if self._start_config else self.settings.lora.rank

    @property
    def is_plain_lora(self) -> bool:
        extras = ("use_dora", "lora_bias", "rank_pattern", "alpha_pattern")
        return not any(getattr(self._start_config, name, None) for name in extras)

    def attach(self, base: Base, seed: int) -> None:
        self.base = base
        config = self._start_config or base.lora_config(self.settings.lora)

        def add(trainable: bool) -> str:
            name = base.add_adapter(copy.deepcopy(config), derive_seed(seed, self.name), trainable)
            if self.settings.adapter:
                adapters.load_weights(base.peft, name, self.settings.adapter)
            elif self.noise:
                adapters.add_noise(
                    base.adapter_parameters(name), self.noise, derive_seed(seed, self.name, "noise")
                )
            return name

        self.adapter = add(trainable=not self.settings.frozen)
        if (self.settings.adapter or self.noise) and not self.settings.frozen:
            self.reference = add(trainable=False)
        self.parameters = base.adapter_parameters(self.adapter)

    def stored_tensors(self) -> dict[str, Tensor]:
        """What a checkpoint holds of this policy."""
        tensors = {f"{self.name}/adapter/{key}": p for key, p in self.parameters.items()}
        if self.reference and self.settings.adapter:  # A start from noise follows from the seed.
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
        return self.source.identity | {
            "quantization": settings.quantization,
            "lora": lora,
            "prompt": fingerprint(*prompt),
        }

    @contextmanager
    def scoring(self, reference: bool = False) -> Iterator[None]:
        adapter = self.reference if reference else self.adapter
        with self.base.using(adapter), self.base.scorer.scoring(), self.base.lockstep():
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
        with self.scoring(reference):
            for batch in micro_batches(samples, budget, self.base.scorer.shares_prompts):
                logprobs, values = self.base.scorer.score(batch, temperature, statistics, top_p)
                for name, flat in {"logprobs": logprobs, **values}.items():
                    parts = flat.split([len(sample.reply) for sample in batch])
                    for sample, part in zip(batch, parts, strict=True):
                        found.setdefault(sample, {})[name] = part
        return found

    def save_adapter(self, folder: Path) -> None:
        adapters.save(self.base.peft, self.adapter, folder)
