"""All the policies of a run, and the bases that they share."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from lightning_cohort.core.console import say, warn
from lightning_cohort.core.errors import error_context, on_out_of_memory, require
from lightning_cohort.core.hardware import Hardware, keep_freed_memory
from lightning_cohort.core.validation import build
from lightning_cohort.policies import hybrid_kernels
from lightning_cohort.policies.average import AveragePolicy
from lightning_cohort.policies.base_model import Base
from lightning_cohort.policies.fast.compiling import allows_static_step
from lightning_cohort.policies.handle import ModelHandle, ServedPolicy
from lightning_cohort.policies.policy import Policy
from lightning_cohort.policies.prompt_format import prompting_note
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.policies.source import ModelSource, locate


class Cohort(torch.nn.Module):
    """The constructor reads configs and tokenizers. Only `load` reads weights."""

    hardware: Hardware
    mesh: DeviceMesh
    """The ranks over which FSDP shards the bases. Lightning's strategy provides it."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        noise: Callable[[str], float] = lambda _: 0,
        *,
        gradient_checkpointing: bool = False,
        share_prompts: bool = True,
        assistants: Mapping[str, Any] | None = None,
        with_averages: bool = False,
    ) -> None:
        """
        Args:
            settings: Each policy's model, or its settings as a mapping or a `PolicySettings`.
            noise: From a policy's name to the standard deviation of its new `lora_B`. It applies
                only if an earlier policy has the same base, to make the two differ.
            assistants: Frozen models that a method or task may call. They share the bases.
            with_averages: Keep a moving average of each loaded policy.
        """
        super().__init__()
        require(settings, "model.policies is empty. Add one, such as `qwen: {model: Qwen/...}`.")
        require(
            len({str(name).lower() for name in settings}) == len(settings),
            "Policy names become folder names, so they must differ by more than letter case.",
        )
        self.options = {
            "gradient_checkpointing": gradient_checkpointing,
            "share_prompts": share_prompts,
        }
        self.compiles = False
        """Set this before `load` to use compiled layers, wherever they pass their trials."""
        self.version = 0
        """Increment after changing adapter weights; the Sampler then reloads them."""
        self.policies: dict[str, ModelHandle] = {}
        """Every policy, served ones included. `local_policies` has those that are loaded."""
        self.local_policies: dict[str, Policy] = {}
        self.assistants: dict[str, ModelHandle] = {}
        self.bases: Any = torch.nn.ModuleList()
        sources: dict[tuple[str, str | None], ModelSource] = {}
        named = [("policies", *item) for item in settings.items()]
        named += [("assistants", *item) for item in (assistants or {}).items()]
        for section, name, given in named:
            given = {"model": given} if isinstance(given, str) else given
            policy = build(PolicySettings, given, f"model.{section}.{name}")
            with error_context(f"model.{section}.{name}"):
                require(name not in self.policies, "a policy has that name. Choose another.")
                require(
                    isinstance(name, str) and re.fullmatch(r"\w[\w-]*", name),
                    "a policy's name may hold only letters, digits, _ and -.",
                )
                if policy.api:
                    served = ServedPolicy(name, replace(policy, frozen=True), section)
                    (self.policies if section == "policies" else self.assistants)[name] = served
                    continue
                key = (locate(policy.model), policy.revision)
                if key not in sources:
                    sources[key] = ModelSource(policy.model, policy.revision)
                if section == "assistants":
                    require(policy.lr is None, "an assistant is never trained. Remove `lr`.")
                    frozen = replace(policy, frozen=True)
                    self.assistants[name] = Policy(name, frozen, sources[key], section)
                    continue
                made = Policy(name, policy, sources[key])
                earlier = [p.base_key for p in self.local_policies.values()]
                if not policy.adapter and made.base_key in earlier:
                    made.noise = noise(name)
                self.local_policies[name] = self.policies[name] = made
        self.averages: dict[str, AveragePolicy] = {}
        if with_averages:
            self.averages = {x.name: x for x in map(AveragePolicy, self.local_policies.values())}

    @property
    def handles(self) -> dict[str, ModelHandle]:
        """Every model that the Sampler can sample from: policies, assistants and averages."""
        return self.policies | self.assistants | self.averages

    @property
    def local_models(self) -> dict[str, Policy]:
        """The `handles` that are loaded in this process, and not behind an API."""
        return {name: each for name, each in self.handles.items() if isinstance(each, Policy)}

    @property
    def trainable(self) -> list[Policy]:
        """Sorted by name, so that the optimizer's state does not depend on the recipe's order."""
        return [p for _, p in sorted(self.local_policies.items()) if not p.settings.frozen]

    def prompting_notes(self) -> list[str]:
        """A line for each policy or assistant that has no chat template."""
        return [
            prompting_note(name, model.recipe_key, model.chat.template.format)
            for name, model in self.local_models.items()
            if model.chat.template.format and name not in self.averages
        ]

    def load(self, hardware: Hardware, seed: int = 0) -> None:
        """Load the weights, or move them back to the device: Lightning leaves them on the CPU."""
        if not self.bases:
            self._load_bases(hardware, seed)
        if hardware.device.type == "cpu":
            keep_freed_memory()
        self.hardware = hardware
        self.to(hardware.device)
        for base in self.bases:
            self._choose_compiling(base)

    def _load_bases(self, hardware: Hardware, seed: int) -> None:
        bases: dict[object, Base] = {}
        advice = "Set `quantization: nf4` on the policies, or choose smaller models."
        for policy in self.local_models.values():
            loading = on_out_of_memory(f"loading {policy.settings.model}", advice)
            with error_context(policy.recipe_key), loading:
                if policy.base_key not in bases:
                    say(f"Loading {policy.settings.model}")
                    base = Base(policy.source, hardware, policy.quantization, **self.options)
                    bases[policy.base_key] = base
                    if fault := base.scorer.kernel_fault:
                        say(f"  It runs more slowly, without the kernels of fla-core: {fault}")
                    if base.share_prompts and not base.scorer.shares_prompts:
                        end = f": {base.scorer.state_fault}" if base.scorer.state_fault else "."
                        say(f"  Its layers cannot share a group's prompt in training{end}")
                    if policy.quantization and policy.source.architecture.has_fused_experts:
                        say(f"  {policy.quantization} leaves its experts unquantized.")
                    if not base.scorer.chunks_logits:
                        say("  Its logits cannot be computed in chunks, so it needs more memory.")
                policy.attach(bases[policy.base_key], seed)
        self.bases.extend(bases.values())
        lacking = any(hybrid_kernels.lacks_kernels(base.scorer.model) for base in bases.values())
        if lacking and hardware.device.type == hybrid_kernels.KERNEL_DEVICE:
            warn(
                "linear attention is slow without the kernels of the `hybrid` extra. Run: "
                f"{hybrid_kernels.INSTALL_COMMAND}"
            )
        if hardware.is_sharded:
            for base in bases.values():
                if hybrid_kernels.add_switches(base.scorer.model):  # It was loaded on the CPU.
                    say("Under fsdp, the kernels of fla-core cannot be tried, and are not used.")
                base.shard(self.mesh)

    def _choose_compiling(self, base: Base) -> None:
        is_supported = allows_static_step(base.sharded, base.quantization)
        if self.compiles and not is_supported:
            say(f"{base.source.name} is not compiled, since that supports neither fsdp nor int8.")
        elif self.compiles and not base.compiles:
            say(f"Compiling the layers of {base.source.name}. The first time takes a few minutes.")
        base.compiles = self.compiles and is_supported
        base.trains_compiled &= base.compiles

    def stored_tensors(self) -> dict[str, Tensor]:
        kept = (*self.local_policies.values(), *self.averages.values())
        return {key: tensor for policy in kept for key, tensor in policy.stored_tensors().items()}

    def restore(self, stored: Mapping[str, Any]) -> None:
        """Load a checkpoint's tensors. A missing average starts as a copy of its policy."""
        tensors = self.stored_tensors()
        starts = {k.replace("/adapter/", "/average/", 1): tensor for k, tensor in stored.items()}
        stored = {
            k: v for k, v in {**starts, **stored}.items() if k in tensors or "/average/" not in k
        }
        for key in sorted(tensors.keys() | stored.keys()):
            require(
                key in tensors and key in stored and tensors[key].shape == stored[key].shape,
                f"The checkpoint and the recipe differ at the tensor {key}. Use the policies, "
                "`lora` and `adapter` settings that the checkpoint was made with.",
            )
        self.overwrite(stored)

    def overwrite(self, stored: Mapping[str, Tensor]) -> None:
        """Set those of the `stored_tensors` that are given."""
        for key, tensor in self.stored_tensors().items():
            if key in stored:
                tensor.copy_(stored[key])
        self.version += 1
