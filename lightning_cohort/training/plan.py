"""Check a recipe and its data, and estimate its memory, with no weights loaded."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.quiet import quiet
from lightning_cohort.data.datamodule import CohortDataModule, with_benchmarks
from lightning_cohort.data.held_out import BATCH_SIZE
from lightning_cohort.evaluation.text_tables import aligned
from lightning_cohort.objective.logprobs import BYTES_PER_LOGIT, logits_per_chunk
from lightning_cohort.planning.checks import (
    check_policy_names,
    check_team_protocols,
    describe_first_problem,
)
from lightning_cohort.planning.duration import warn_if_it_takes_days
from lightning_cohort.policies.fast.layers import MERGED_BYTES
from lightning_cohort.policies.memory import base_size
from lightning_cohort.policies.policy import by_base
from lightning_cohort.records import Problem
from lightning_cohort.rollout.engine_choice import why_not_vllm
from lightning_cohort.rollout.limits import MAX_ROWS
from lightning_cohort.rollout.memory import GB, LIBRARIES, USABLE, SamplingMemory
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.training.module import CohortModule

_MEASURED = 500  # Prompts that are tokenized
_CPU_OVERHEAD = 1.8  # Through fragmentation, glibc's heap holds this much per byte of activations.


def print_plan(
    trainer: Any,
    module: CohortModule,
    data: CohortDataModule,
    hardware: Hardware,
) -> None:
    """`hardware` is the trainer's own, or that of another machine."""
    with quiet(), with_benchmarks(data):
        module.check(trainer, data, training=True)
        if not RunFolder(Path(trainer.default_root_dir)).checkpoint.exists():
            check_policy_names(module.collector)
            check_team_protocols(module.collector, module.validation)
        problems = data.train_problems
        passes = trainer.max_steps * data.batch_size / len(problems)
        print(
            f"{type(module.method).__name__} on {type(module.task).__name__}: {trainer.max_steps} "
            f"steps of {data.batch_size} problems, {passes:.2g} passes over data.train"
        )
        for key, held in {"train": problems, **data.held_out}.items():
            print(f"  {key or 'val'}: {len(held)} problems")
        lengths = {name: _prompts(module, name, problems) for name in module.cohort.local_policies}
        print(describe_first_problem(module.collector, data)[1])
        parts = estimate(module, data, lengths, hardware)
    on_gpu, dtype = hardware.on_gpu, hardware.dtype
    *shared, sampling, training = parts.values()
    peak = sum(shared) + max(sampling, training)
    rows = [[f"  {name}", f"{size / GB:5.1f}"] for name, size in (*parts.items(), ("peak", peak))]
    print(f"\nEstimated memory in GB, on one {'GPU' if on_gpu else 'CPU'} in {str(dtype)[6:]}")
    print(aligned(rows))
    print(_verdict(peak, hardware, sampling > training), flush=True)
    if why_not_vllm(module.rollout, module.cohort.local_models, hardware):
        warn_if_it_takes_days(module.collector, data, trainer, hardware, module.val_replies)


def _prompts(module: CohortModule, name: str, problems: Sequence[Problem]) -> list[int]:
    """Show a policy's first prompt, and measure a spread of the others."""
    policy, task = module.cohort.local_policies[name], module.task
    stride = -(-len(problems) // (8 if policy.is_shown_images else _MEASURED))
    asked = [task.first_request(name, policy.apply_question_column(p)) for p in problems[::stride]]
    tools = toolbox.schemas if (toolbox := module.sampler.toolbox(task)) else ()
    prompts = [
        policy.chat.render(r.prompt or "", r.problem, r.answer_prefix, tools=tools) for r in asked
    ]
    lengths = sorted(len(policy.chat.encode_prompt(prompt)) for prompt in prompts)
    print(
        f"\n{name}: {policy.settings.model}. {len(lengths)} opening prompts have {lengths[0]} to "
        f"{lengths[-1]} tokens (median {median(lengths):.0f}). The first:"
    )
    print("\n".join(f"  | {line}" for line in prompts[0].text.split("\n")))
    return lengths


def estimate(
    module: CohortModule, data: Any, lengths: dict[str, list[int]], hardware: Hardware
) -> dict[str, float]:
    """Bytes for each purpose. The last two are never needed at the same time."""
    rollout, reply, group = module.rollout, module.rollout.max_new_tokens, module.method.group_size
    on_gpu, dtype = hardware.on_gpu, hardware.dtype
    groups = by_base(module.cohort.local_models)
    sizes = [base_size(policies, dtype) for policies in groups]
    memory = SamplingMemory(rollout, module.cohort.local_models, hardware)
    budget = memory.cache_bytes(beside=memory.decoding_bytes())
    sampling = training = 0.0
    for policies, size in zip(groups, sizes, strict=True):
        prompt = max(lengths.get(policy.name, [0])[-1] for policy in policies)
        prompt += reply * module.method.requirements.quoted_replies
        step = data.batch_size * (prompt + group * reply)
        held_out = min(len(data.val_problems), BATCH_SIZE)
        val_replies = -(-max(module.val_replies()) // len(module.cohort.policies))
        rows = min(MAX_ROWS, len(policies) * max(data.batch_size * group, held_out * val_replies))
        tokens = len(policies) * max(data.batch_size, held_out) * prompt + rows * reply
        cache: float = min(budget, policies[0].source.paged_cache_bytes(dtype, tokens, rows))
        if not on_gpu and size.weights <= MERGED_BYTES:
            cache += size.weights
        sampling = max(sampling, cache + memory.decoding_bytes(rows))
        if all(policy.name in module.cohort.assistants for policy in policies):
            continue
        most = max(module.micro_batch_tokens, prompt + module.micro_batch_tokens // 4)
        tokens = max(min(most, step), prompt + reply)
        activations = size.activations(tokens, module.cohort.options["gradient_checkpointing"])
        logits = min(logits_per_chunk(hardware.card_bytes), tokens * size.vocabulary)
        activations = activations * (1 if on_gpu else _CPU_OVERHEAD) + BYTES_PER_LOGIT * logits
        training = max(training, activations)
    weights, trained = sum(s.weights for s in sizes), sum(s.trained for s in sizes)
    uses_vllm = not why_not_vllm(rollout, module.cohort.local_models, hardware)
    if uses_vllm and not rollout.vllm_settings.servers:
        engines = memory.vllm_bytes(memory.dequantizes)
        sampling = engines + memory.cache_bytes(beside=engines)
    return {
        "libraries": LIBRARIES,
        "bases": weights,
        "adapters": sum(size.adapters for size in sizes),
        "optimizer and gradients": trained
        * (3 if module.optimizer_settings.name == "adamw" else 1.5),
        "either sampling: KV cache and logits": sampling,
        "or training: activations": training,
    }


def _verdict(peak: float, hardware: Hardware, by_sampling: bool) -> str:
    whole = hardware.card_bytes or psutil.virtual_memory().total
    memory_gb = whole / GB
    if peak <= USABLE * whole:
        return f"It should fit in {memory_gb:.0f} GB."
    knob = (
        "model.rollout.kv_cache_gb"
        if by_sampling
        else "model.micro_batch_tokens, set model.gradient_checkpointing"
    )
    fit = "may not" if peak < whole else "will not"
    return f"It {fit} fit in {memory_gb:.0f} GB. Lower {knob}, or set `quantization: nf4`."
