"""Choose `micro_batch_tokens` for a recipe that leaves it null."""

from lightning_cohort.objective.logprobs import BYTES_PER_LOGIT, logits_per_chunk
from lightning_cohort.planning.prepare import PreparedRun
from lightning_cohort.policies.memory import base_size
from lightning_cohort.policies.policy import by_base, sampled_models
from lightning_cohort.rollout.memory import VLLM_OVERHEAD, SamplingMemory

_CPU_TOKENS = 512  # A CPU's matrix products gain almost nothing from more rows.
_CPU_HYBRID_TOKENS = 256  # In plain torch, a recurrent layer saves far more for each token.
_GPU_TOKENS = (256, 512, 1024, 2048, 4096, 8192, 16384)  # The largest keeps any card busy.


def pass_tokens(run: PreparedRun) -> int:
    """The recipe's size, or one for this rank's device. Call this before an engine starts.

    The sizes are far apart, so that a small change in a GPU's free memory seldom changes the
    choice, and with it the run's rounding.
    """
    if run.micro_batch_tokens:
        return run.micro_batch_tokens
    cohort, hardware = run.collector.cohort, run.hardware
    trained = [policy.source.architecture for policy in cohort.local_policies.values()]
    if not hardware.on_gpu:
        return _CPU_HYBRID_TOKENS if any(each.is_hybrid for each in trained) else _CPU_TOKENS
    room = _room_for_activations(run)
    if hardware.is_sharded:  # FSDP cannot try a pass again if the estimate was too low.
        room /= 2
    sizes = [base_size(group, hardware.dtype) for group in by_base(cohort.local_policies)]
    checkpointing = cohort.options["gradient_checkpointing"]
    per_token = max(size.activations(1, checkpointing) for size in sizes)
    fitting = [tokens for tokens in _GPU_TOKENS if tokens * per_token <= room]
    return max(fitting, default=_GPU_TOKENS[0])


def _room_for_activations(run: PreparedRun) -> float:
    """The KV cache is freed before training, but a sleeping vLLM keeps its context and graphs."""
    rollout, models = run.collector.sampler.settings, run.collector.cohort.local_models
    room = SamplingMemory(rollout, models, run.hardware).room()
    assert room is not None
    if not run.why_not_vllm and not rollout.vllm_settings.servers:
        room -= VLLM_OVERHEAD * len(by_base(sampled_models(models)))
    return room - BYTES_PER_LOGIT * logits_per_chunk(run.hardware.card_bytes)
