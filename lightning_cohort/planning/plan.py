"""Print a prepared run's sizes, first prompts, and estimated memory and time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import psutil
import torch

from lightning_cohort.analysis.phrases import counted
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.quiet import quiet
from lightning_cohort.data.held_out import BATCH_SIZE
from lightning_cohort.evaluation.text_tables import aligned
from lightning_cohort.objective.logprobs import BYTES_PER_LOGIT, logits_per_chunk
from lightning_cohort.planning.duration import (
    chosen_paths,
    describe_duration,
    val_replies,
    warn_if_it_takes_days,
)
from lightning_cohort.planning.first_problem import describe_first_problem, opening_prompts
from lightning_cohort.planning.pass_size import pass_tokens
from lightning_cohort.planning.prepare import PreparedRun
from lightning_cohort.policies.fast.mixing import MERGED_BYTES
from lightning_cohort.policies.memory import base_size
from lightning_cohort.policies.policy import by_base
from lightning_cohort.records import Problem
from lightning_cohort.rollout.limits import MAX_ROWS
from lightning_cohort.rollout.memory import GB, LIBRARIES, USABLE, SamplingMemory

_MEASURED = 500  # Prompts that are tokenized
_CPU_OVERHEAD = 1.8  # Through fragmentation, glibc's heap holds this much per byte of activations.
_UNKNOWN_PROMPTS = (
    "The method's prompts are not known yet. The estimates count empty ones, and one group of "
    "replies from each policy for a problem, so they may be low."
)


def for_card(run: PreparedRun, memory_gb: float, keeps_dtype: bool) -> PreparedRun:
    """The run on a GPU of that size, which may be another machine's."""
    hardware = run.hardware._replace(planned_bytes=int(memory_gb * GB))
    if not hardware.on_gpu:
        dtype = hardware.dtype if keeps_dtype else torch.bfloat16
        hardware = hardware._replace(device=torch.device("cuda"), dtype=dtype)
    return replace(run, hardware=hardware)


@quiet()
def print_plan(run: PreparedRun) -> None:
    collector, data, hardware = run.collector, run.data, run.hardware
    assert run.schedule is not None
    steps, problems = run.schedule.max_steps, data.train_problems
    opening = (
        f"{type(collector.method).__name__} on {type(collector.task).__name__}: "
        f"{counted(steps, 'step')} of {counted(data.batch_size, 'problem')}"
    )
    if problems:
        print(f"{opening}, {steps * data.batch_size / len(problems):.2g} passes over data.train")
        print(f"  train: {_sized(problems)}")
    else:
        print(f"{opening}, which the method makes")
    for name, held in run.held_out.items():
        print(f"  {name or 'val'}: {_sized(held.problems)}")
    for note in collector.cohort.prompting_notes():
        print(note)
    lengths = {name: _prompts(run, name) for name in collector.cohort.local_policies}
    print(describe_first_problem(collector, data)[1] if problems else _UNKNOWN_PROMPTS)
    for use in collector.method.scoring_models():
        model, count = collector.cohort.local_models[use.name].settings.model, use.texts_per_reply
        print(f"\n{use.name} ({model}) scores about {count:.2g} text(s) for each sampled reply.")
    tokens = pass_tokens(run)
    origin = "as the recipe says" if run.micro_batch_tokens else "chosen for this device"
    print(f"\nTokens in a training pass (model.micro_batch_tokens): {tokens}, {origin}")
    parts = estimate(run, lengths, tokens)
    on_gpu, dtype = hardware.on_gpu, hardware.dtype
    *shared, sampling, training = parts.values()
    peak = sum(shared) + max(sampling, training)
    rows = [[f"  {name}", f"{size / GB:5.1f}"] for name, size in (*parts.items(), ("peak", peak))]
    print(f"\nEstimated memory in GB, on one {'GPU' if on_gpu else 'CPU'} in {str(dtype)[6:]}")
    print(aligned(rows))
    print(_verdict(peak, hardware, sampling > training, bool(run.micro_batch_tokens)), flush=True)
    paths = chosen_paths(run)
    print(f"\n{describe_duration(run, paths)}", flush=True)
    warn_if_it_takes_days(run, paths)


def _sized(problems: Sequence[Problem]) -> str:
    labeled = sum(problem.answer is not None for problem in problems)
    return counted(len(problems), "problem") + (f", {labeled} with an answer" if labeled else "")


def _prompts(run: PreparedRun, name: str) -> list[int]:
    """Show a policy's first prompt, and measure a spread of the others."""
    policy = run.collector.cohort.local_policies[name]
    prompts = opening_prompts(run.collector, run.data, policy, 8 if run.shown_images else _MEASURED)
    lengths = sorted(len(policy.chat.encode_prompt(prompt)) for prompt in prompts)
    if not run.data.train_problems:
        print(f"\n{name}: {policy.settings.model}.")
        return lengths
    print(
        f"\n{name}: {policy.settings.model}. {len(lengths)} opening prompts have {lengths[0]} to "
        f"{lengths[-1]} tokens (median {median(lengths):.0f}). The first:"
    )
    print("\n".join(f"  | {line}" for line in prompts[0].text.split("\n")))
    return lengths


def estimate(run: PreparedRun, lengths: dict[str, list[int]], micro_batch: int) -> dict[str, float]:
    """Bytes for each purpose. The last two are never needed at the same time."""
    cohort, method, sampler = run.collector.cohort, run.collector.method, run.collector.sampler
    data, hardware, rollout = run.data, run.hardware, sampler.settings
    reply, group = rollout.max_new_tokens, method.group_size
    on_gpu, dtype = hardware.on_gpu, hardware.dtype
    groups = by_base(cohort.local_models)
    sizes = [base_size(policies, dtype) for policies in groups]
    memory = SamplingMemory(rollout, cohort.local_models, hardware)
    budget = memory.cache_bytes(beside=memory.decoding_bytes())
    sampling = training = 0.0
    scorers = {use.name for use in method.scoring_models()}
    for policies, size in zip(groups, sizes, strict=True):
        prompt = max(lengths.get(policy.name, [0])[-1] for policy in policies)
        scores = any(policy.name in scorers for policy in policies)
        if scores:
            prompt = max(each[-1] for each in lengths.values())
        prompt += reply * method.requirements.quoted_replies
        step = data.batch_size * (prompt + group * reply)
        held_out = min(len(data.val_problems), BATCH_SIZE)
        replies = math.ceil(max(val_replies(run)) / len(cohort.policies))
        rows = min(MAX_ROWS, len(policies) * max(data.batch_size * group, held_out * replies))
        tokens = len(policies) * max(data.batch_size, held_out) * prompt + rows * reply
        cache: float = min(budget, policies[0].source.paged_cache_bytes(dtype, tokens, rows))
        if not on_gpu and size.weights <= MERGED_BYTES:
            cache += size.weights
        if not all(policy.only_scores for policy in policies):
            sampling = max(sampling, cache + memory.decoding_bytes(rows))
        is_assistant = all(policy.name in cohort.assistants for policy in policies)
        if is_assistant and not scores:
            continue
        most = max(micro_batch, prompt + micro_batch // 4)
        tokens = max(min(most, step), prompt + reply)
        activations = size.activations(tokens, cohort.options["gradient_checkpointing"])
        if is_assistant:  # Scoring has no backward pass, so it holds one layer's at a time.
            activations = tokens * size.layer
        logits = min(logits_per_chunk(hardware.card_bytes), tokens * size.vocabulary)
        activations = activations * (1 if on_gpu else _CPU_OVERHEAD) + BYTES_PER_LOGIT * logits
        training = max(training, activations)
    weights, trained = sum(s.weights for s in sizes), sum(s.trained for s in sizes)
    if not run.why_not_vllm and not rollout.vllm_settings.servers:
        engines = memory.vllm_bytes(memory.dequantizes)
        sampling = engines + memory.cache_bytes(beside=engines)
    return {
        "libraries": LIBRARIES,
        "bases": weights,
        "adapters": sum(size.adapters for size in sizes),
        "optimizer and gradients": trained * (3 if run.record["optimizer"] == "adamw" else 1.5),
        "either sampling: KV cache and logits": sampling,
        "or training: activations": training,
    }


def _verdict(peak: float, hardware: Hardware, by_sampling: bool, is_given: bool) -> str:
    whole = hardware.card_bytes or psutil.virtual_memory().total
    memory_gb = whole / GB
    if peak <= USABLE * whole:
        return f"It should fit in {memory_gb:.0f} GB."
    knob = "model.rollout.kv_cache_gb"
    can_shrink = is_given or not hardware.on_gpu
    if not by_sampling:  # A pass that was sized for a GPU is already as small as helps.
        size = "model.micro_batch_tokens" if can_shrink else "model.rollout.max_new_tokens"
        knob = f"{size}, set model.gradient_checkpointing"
    fit = "may not" if peak < whole else "will not"
    return f"It {fit} fit in {memory_gb:.0f} GB. Lower {knob}, or set `quantization: nf4`."
