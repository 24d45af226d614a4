"""Say when sampling with the transformers engine would take days."""

from math import ceil

import torch

from lightning_cohort.core.console import format_duration, warn
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.answering import replies_per_problem
from lightning_cohort.planning.prepare import PreparedRun
from lightning_cohort.policies.policy import Policy
from lightning_cohort.rollout.limits import MAX_ROWS
from lightning_cohort.rollout.memory import SamplingMemory

# Estimates. A decode step has about 80 small kernels a layer, and reads the weights and the cache.
_SECONDS_PER_LAYER = {"gpu": 3e-4, "cpu": 1e-3}
_BYTES_PER_SECOND = {"gpu": 5e11, "cpu": 2e10}
_CPU_FLOPS_PER_THREAD = 4e10
_DAY = 24 * 3600


def val_replies(run: PreparedRun, with_votes: bool = True) -> list[int]:
    """About how many replies a problem of data.val gets, in each play of a validation."""
    held = HeldOutSet((), run.collector.task, 1, with_votes=with_votes)
    return replies_per_problem(run.collector, run.validation.applied_to(held))


def warn_if_it_takes_days(run: PreparedRun) -> None:
    collector, data, hardware, schedule = run.collector, run.data, run.hardware, run.schedule
    assert schedule is not None
    rollout, method = collector.sampler.settings, collector.method
    policies, on_gpu = collector.cohort.local_policies, hardware.on_gpu
    memory = SamplingMemory(rollout, collector.cohort.local_models, hardware)
    sizes = rollout.max_new_tokens, memory.cache_bytes(beside=memory.decoding_bytes()), hardware

    def seconds(replies: int) -> float:
        own = ceil(replies / (schedule.world_size if on_gpu else 1))
        return sum(_sampling_seconds(p, own, *sizes) for p in policies.values())

    step = seconds(data.batch_size * method.group_size) * (1 + method.requirements.ema)
    # Replies that quote each other are sampled one after another.
    step *= max(1, (1 + method.requirements.quoted_replies) / len(policies))
    validation, interim = (
        seconds(ceil(len(data.val_problems) * sum(val_replies(run, with_votes)) / len(policies)))
        for with_votes in (True, False)
    )
    interims = ceil(schedule.max_steps / schedule.val_check_interval) - 1
    total = schedule.max_steps * step + 2 * validation + interims * interim
    if total >= _DAY:
        remedy = "Install vLLM and set model.rollout.engine to vllm" if on_gpu else "Use a GPU"
        parts = f"{format_duration(step)} a step"
        if validation:
            parts += f" and {format_duration(validation)} a validation"
        warn(
            f"Sampling with transformers, this run may take about {format_duration(total)} on a "
            f"{'GPU' if on_gpu else 'CPU'}: {parts}, if replies run to {rollout.max_new_tokens} "
            f"tokens. {remedy}, or lower model.rollout.max_new_tokens or trainer.max_steps."
        )


def _sampling_seconds(
    policy: Policy, replies: int, tokens: int, cache_bytes: int, hardware: Hardware
) -> float:
    """The time for so many replies of so many tokens, in as many rows as the KV cache allows."""
    source, device = policy.source, "gpu" if hardware.on_gpu else "cpu"
    weights = source.architecture.model.get_decoder().num_parameters()
    reply_bytes = max(1, source.paged_cache_bytes(hardware.dtype, tokens, rows=1))
    steps = tokens * ceil(replies / min(MAX_ROWS, max(1, cache_bytes // reply_bytes)))
    read = steps * weights * hardware.dtype.itemsize + replies * tokens * reply_bytes / 2
    total = steps * source.text_config.num_hidden_layers * _SECONDS_PER_LAYER[device]
    total += read / _BYTES_PER_SECOND[device]
    if not hardware.on_gpu:
        total += 2 * weights * replies * tokens / _CPU_FLOPS_PER_THREAD / torch.get_num_threads()
    return total
