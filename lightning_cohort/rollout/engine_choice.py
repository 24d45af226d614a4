"""Choose the engine, start it, and say which it is."""

from collections.abc import Collection, Mapping
from importlib.util import find_spec

import torch

from lightning_cohort.core import ranks
from lightning_cohort.core.console import say
from lightning_cohort.core.errors import CohortError, on_out_of_memory, require, suggest
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.policies.policy import Policy, by_base, sampled_models
from lightning_cohort.rollout.engines.base import Engine
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from lightning_cohort.rollout.engines.trial import try_engine
from lightning_cohort.rollout.engines.vllm.engine import VllmEngine
from lightning_cohort.rollout.engines.vllm.process import is_served_quantized, serving_dtype
from lightning_cohort.rollout.limits import MemoryLimits
from lightning_cohort.rollout.memory import SamplingMemory
from lightning_cohort.rollout.settings import RolloutSettings

Policies = Mapping[str, Policy]


def check_engine(
    rollout: RolloutSettings,
    policies: Policies,
    hardware: Hardware,
    shown_images: Collection[str] = (),
) -> None:
    """Refuse, with no weights loaded, an engine that was asked for and cannot work."""
    choice, settings, key = rollout.engine, rollout.vllm_settings, "model.rollout.vllm.servers"
    for name in settings.servers:
        require(name in policies, f"{key} names '{name}', no policy. {suggest(name, policies)}")
    if settings.servers:
        require(choice != "transformers", f"{key} is set, but the engine is transformers.")
        urls: list[str] = []
        for group in by_base(sampled_models(policies)):
            named = {settings.servers[p.name] for p in group if p.name in settings.servers}
            names = ", ".join(policy.name for policy in group)
            require(len(named) == 1, f"{key} needs exactly one URL for the base of {names}.")
            urls += named
        require(len(set(urls)) == len(urls), f"{key} gives different bases the same server.")
    if (choice == "vllm" or settings.servers) and (
        obstacle := _vllm_obstacle(rollout, policies, hardware, shown_images)
    ):
        raise CohortError(f"model.rollout.engine cannot be vllm: {obstacle}.")


def why_not_vllm(
    rollout: RolloutSettings,
    policies: Policies,
    hardware: Hardware,
    shown_images: Collection[str] = (),
) -> str | None:
    """Why transformers will sample, as far as that is known before vLLM has tried to start."""
    choice, settings = rollout.engine, rollout.vllm_settings
    if choice != "auto" or settings.servers:
        return None if choice in ("auto", "vllm") else "the recipe says so"
    if not hardware.on_gpu:
        return "there is no CUDA GPU for vLLM"
    if hardware.is_sharded:
        return "vLLM would keep a whole base on each GPU, which fsdp is meant to avoid"
    return _vllm_obstacle(rollout, policies, hardware, shown_images)


def start_engine(
    rollout: RolloutSettings, policies: Policies, hardware: Hardware, limits: MemoryLimits
) -> Engine:
    memory, sampled = SamplingMemory(rollout, policies, hardware), sampled_models(policies)
    shown_images = [name for name, policy in policies.items() if policy.is_shown_images]
    # The ranks' cards may have different room, and all must take the same engine.
    reasons = ranks.gather(why_not_vllm(rollout, policies, hardware, shown_images))
    reason, settings = next(filter(None, reasons), None), rollout.vllm_settings
    optional = rollout.engine == "auto" and not settings.servers
    if reason is None:
        where = "on the recipe's servers" if settings.servers else "on the training device"
        say(f"Sampling with vLLM, {where}" + (": it is installed." if optional else "."))
        engine = VllmEngine(sampled, settings)
        dequantize = all(ranks.gather(memory.dequantizes))
        cache_bytes = memory.cache_bytes(beside=memory.vllm_bytes(dequantize))
        try:
            ranks.on_each(lambda: engine.start(hardware.device, cache_bytes, dequantize))
            try_engine(
                engine,
                sampled,
                "Check that it runs the same model and quantization, or set model.rollout.engine "
                "to transformers.",
            )
        except BaseException as error:
            engine.close()
            if not (optional and isinstance(error, CohortError)):
                raise
            reason = f"vLLM cannot run here. {error}"
        else:
            return engine
    say(f"Sampling with transformers: {reason.removesuffix('.')}.")
    with on_out_of_memory(
        "starting to sample", "Set `quantization: nf4`, or choose smaller models."
    ):
        ours = TransformersEngine(sampled, limits, rollout.fused_attention)
    if not limits.cache_bytes:  # After the engine's trials, which join and so move some weights
        limits.cache_bytes = min(ranks.gather(memory.cache_bytes(beside=memory.decoding_bytes())))
    return ours


def _vllm_obstacle(
    rollout: RolloutSettings, policies: Policies, hardware: Hardware, shown_images: Collection[str]
) -> str | None:
    sampled = sampled_models(policies).values()
    if not rollout.vllm_settings.servers:
        install = (
            "The `vllm` extra replaces torch with the version that vLLM needs. To add it, run: "
            "pip install 'vllm>=0.32' vllm-bnb-plugin"
        )
        if not find_spec("vllm"):
            return f"vLLM is not installed. {install}"
        dequantize = SamplingMemory(rollout, policies, hardware).dequantizes
        is_quantized = any(is_served_quantized(p, dequantize) for p in sampled)
        if is_quantized and not find_spec("vllm_bnb_plugin"):
            return f"a quantized base that does not fit in 16 bits needs vllm-bnb-plugin. {install}"
        dtypes = {serving_dtype(policy, hardware.dtype) for policy in sampled}
        if hardware.on_gpu and torch.float32 in dtypes:
            return (
                "on a GPU, vLLM's LoRA kernels need 16 bits, and trainer.precision is 32-true. "
                "Only bf16-mixed and 16-mixed can use them"
            )
    for policy in sampled:
        if not policy.is_plain_lora:
            return (
                f"the adapter of '{policy.name}' has DoRA, biases, fused experts or several ranks "
                "or alphas"
            )
        if policy.name in shown_images and policy.adapts_vision:
            return f"vLLM would ignore what the adapter of '{policy.name}' does to the vision tower"
    return None
