"""All the policies of a run, and the bases that they share."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from lightning_cohort.console import say
from lightning_cohort.errors import CohortError, on_out_of_memory, require
from lightning_cohort.policies.base import Base
from lightning_cohort.policies.policy import Policy
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.policies.source import ModelSource, locate


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Say which policy an error is about."""
    try:
        yield
    except CohortError as error:
        raise CohortError(f"model.policies.{name}: {error}") from None


class Cohort(torch.nn.Module):
    """Making one reads configs and tokenizers. Only `load` touches weights."""

    def __init__(
        self, settings: Mapping[str, PolicySettings], noise: Callable[[str], float] = lambda _: 0
    ) -> None:
        """`noise` is for the new adapter of a policy that would be an earlier one's twin."""
        super().__init__()
        require(settings, "model.policies is empty. Add one, such as `qwen: {model: Qwen/...}`.")
        require(
            len({str(name).lower() for name in settings}) == len(settings),
            "Policy names become folder names, so they must differ by more than letter case.",
        )
        self.policies: dict[str, Policy] = {}
        self.bases: Any = torch.nn.ModuleList()
        sources: dict[tuple[str, str | None], ModelSource] = {}
        for name, policy in settings.items():
            with blaming(name):
                require(
                    isinstance(name, str) and re.fullmatch(r"\w[\w-]*", name),
                    "a policy's name may hold only letters, digits, _ and -.",
                )
                key = (locate(policy.model), policy.revision)
                if key not in sources:
                    sources[key] = ModelSource(policy.model, policy.revision)
                made = Policy(name, policy, sources[key])
                if not policy.adapter and made.base_key in [
                    p.base_key for p in self.policies.values()
                ]:
                    made.noise = noise(name)
                self.policies[name] = made

    @property
    def trainable(self) -> list[Policy]:
        """By name, so that the optimizer's state does not depend on the recipe's order."""
        return [p for _, p in sorted(self.policies.items()) if not p.settings.frozen]

    def load(
        self, device: torch.device, dtype: torch.dtype, seed: int, mesh: Any = None, **options: bool
    ) -> None:
        """With a `mesh`, the bases are sharded before they reach the device."""
        if self.bases:
            return
        home = device if mesh is None else torch.device("cpu")
        options["to_be_sharded"] = mesh is not None
        bases: dict[object, Base] = {}
        advice = "Set `quantization: nf4` on the policies, or choose smaller models."
        for name, policy in self.policies.items():
            with blaming(name), on_out_of_memory(f"loading {policy.settings.model}", advice):
                if policy.base_key not in bases:
                    say(f"Loading {policy.settings.model}")
                    base = Base(policy.source, home, dtype, policy.quantization, **options)
                    bases[policy.base_key] = base
                    if options.get("share_prompts", True) and not base.shares_cache:
                        say("  Its layers cannot share a group's prompt, so its steps are slower.")
                    if policy.quantization and policy.source.architecture.has_fused_experts:
                        say(f"  {policy.quantization} leaves its experts unquantized.")
                    if not base.scorer.chunks_logits:
                        say("  Its logits cannot be computed in chunks, so it needs more memory.")
                policy.attach(bases[policy.base_key], seed)
        self.bases.extend(bases.values())
        if mesh is not None:
            for base in bases.values():
                base.shard(mesh)
                base.to(device)

    def stored_tensors(self) -> dict[str, Tensor]:
        return {k: v for p in self.policies.values() for k, v in p.stored_tensors().items()}

    def restore(self, stored: Mapping[str, Any]) -> None:
        tensors = self.stored_tensors()
        stored = {self._current_key(key): tensor for key, tensor in stored.items()}
        for key in sorted(tensors.keys() | stored.keys()):
            require(
                key in tensors and key in stored and tensors[key].shape == stored[key].shape,
                f"The checkpoint and the recipe differ at the tensor {key}. Use the policies, "
                "`lora` and `adapter` settings that the checkpoint was made with.",
            )
        for key, tensor in tensors.items():
            tensor.copy_(stored[key])

    def _current_key(self, key: str) -> str:
        """Format 1 has the names of a multimodal model's text-only class, where it has one."""
        owner, slash, name = key.rpartition("/")
        policy = self.policies.get(owner.partition("/")[0])
        return owner + slash + policy.source.architecture.own_name(name) if policy else key
