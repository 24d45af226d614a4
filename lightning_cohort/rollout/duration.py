"""Say when sampling with the transformers engine would take days."""

from collections.abc import Mapping
from math import ceil
from typing import Any

import torch

from lightning_cohort.console import warn
from lightning_cohort.hardware import Hardware
from lightning_cohort.policies.policy import Policy
from lightning_cohort.rollout.transformers_engine import MAX_ROWS

# Estimates. A GPU's decoding step waits on about 90 kernel launches a layer, whatever its rows.
_SECONDS_A_LAYER = 1.5e-3
_CPU_FLOPS_A_THREAD = 4e10
_DAY = 24 * 3600


def warn_if_it_takes_days(module: Any, data: Any, trainer: Any, hardware: Hardware) -> None:
    rollout, policies, on_gpu = module.rollout, module.cohort.policies, hardware.on_gpu

    def seconds(replies: int) -> float:
        return _sampling_seconds(
            policies, replies, rollout.max_new_tokens, rollout.kv_cache_gb, hardware
        )

    devices = trainer.world_size if on_gpu else 1
    step = seconds(ceil(data.batch_size * module.method.group_size / devices))
    validation = seconds(ceil(len(data.val_problems) * module.validation.samples / devices))
    validation *= len(module.teams) / len(policies)
    step *= max(1, (1 + module.method._replies_in_a_prompt) / len(policies))  # Speaking in turn
    validations = 1 + ceil(trainer.max_steps / trainer.val_check_interval)
    total = trainer.max_steps * step + validations * validation
    if total >= _DAY:
        remedy = "Install vLLM and set model.rollout.engine to vllm" if on_gpu else "Use a GPU"
        warn(
            f"Sampling with transformers, this run may take about {_worded(total)} on a "
            f"{'GPU' if on_gpu else 'CPU'}: {_worded(step)} a step"
            + f" and {_worded(validation)} a validation"
            * bool(validation)
            + f", if replies run to {rollout.max_new_tokens} tokens. {remedy}, or lower "
            "model.rollout.max_new_tokens or trainer.max_steps."
        )


def _sampling_seconds(
    policies: Mapping[str, Policy],
    replies: int,
    tokens: int,
    kv_cache_gb: float,
    hardware: Hardware,
) -> float:
    """For each policy to sample so many replies, in batches that fit in the KV cache."""
    total = 0.0
    for policy in policies.values():
        source = policy.source
        reply_bytes = tokens * source.cache_bytes_per_token(hardware.dtype, wide_keys=True)
        rows = min(MAX_ROWS, max(1, int(kv_cache_gb * 2**30 / reply_bytes)))
        layers = source.text_config.num_hidden_layers
        total += ceil(replies / rows) * tokens * layers * _SECONDS_A_LAYER
        if not hardware.on_gpu:
            weights = source.architecture.model.get_decoder().num_parameters()
            total += 2 * weights * replies * tokens / _CPU_FLOPS_A_THREAD / torch.get_num_threads()
    return total


def _worded(seconds: float) -> str:
    units = ((_DAY, "days"), (3600, "hours"), (60, "minutes"))
    size, name = next((unit for unit in units if seconds >= 2 * unit[0]), (1, "seconds"))
    return f"{seconds / size:,.0f} {name}"
