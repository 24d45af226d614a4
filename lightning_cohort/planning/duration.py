"""Estimate a run's hours, and warn of one that would take days."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from statistics import fmean
from typing import NamedTuple

import torch

from lightning_cohort.core.console import format_duration, say, warn
from lightning_cohort.data.held_out import BATCH_SIZE, HeldOutSet
from lightning_cohort.evaluation.answering import replies_per_problem
from lightning_cohort.planning.cards import H100, Card, cards_for
from lightning_cohort.planning.costs import BaseCost, Paths
from lightning_cohort.planning.first_problem import opening_prompts
from lightning_cohort.planning.prepare import PreparedRun
from lightning_cohort.policies.fast.compiling import allows_static_step
from lightning_cohort.policies.policy import Policy, by_base

_DAY = 24 * 3600
_REPAYS_COMPILING = 3600  # Seconds. Saving a tenth of these repays a few minutes of compiling.
_MEASURED = 4  # Prompts that are tokenized
_FEW_ROWS = 64  # With fewer replies at once, much of the time goes to reading the weights.
_HELPS = 0.75  # A remedy is named if it leaves at most this share of the time.

_Seconds = Callable[[int, int, int, int], float]  # One of BaseCost's methods


class Duration(NamedTuple):
    """A run's seconds. `rows` is how many replies the KV cache holds, if that is too few."""

    sampling: float
    scoring: float
    training: float
    validation: float
    rows: int | None

    @property
    def total(self) -> float:
        return self.sampling + self.scoring + self.training + self.validation


def val_replies(run: PreparedRun, with_votes: bool = True) -> list[int]:
    """About how many replies a problem of data.val gets, in each play of a validation."""
    held = HeldOutSet((), run.collector.task, 1, with_votes=with_votes)
    return replies_per_problem(run.collector, run.validation.applied_to(held))


def estimate_duration(run: PreparedRun, card: Card, paths: Paths, reply: int) -> Duration:
    """The time of the steps that are left, if every reply has `reply` tokens and is trained on."""
    assert run.schedule is not None
    method, policies = run.collector.method, run.collector.cohort.local_policies
    steps, held_out = run.schedule.max_steps - run.step, len(run.data.val_problems)
    devices = run.schedule.world_size if run.hardware.on_gpu else 1
    interims = max(0, ceil(steps / run.schedule.val_check_interval) - 1)
    plays = 2 * val_replies(run) + interims * val_replies(run, with_votes=False)
    # Replies that quote each other are sampled one after another.
    rounds = 1 + method.requirements.quoted_replies
    turns = rounds if run.collector.task.is_multi_agent else 1  # Of a held-out problem
    groups = run.data.batch_size * max(1, rounds / len(policies)) / devices  # Of each policy
    sampling = training = validation = 0.0
    scorers = [use.name for use in method.scoring_models() if use.frozen]
    players = max(1, len(policies.keys() - scorers))
    crowded = []
    for own in by_base(policies):
        cost, share = BaseCost(own, run, card, paths), len(own) / len(policies)
        prompt = _prompt_tokens(run, own[0])
        mean = _mean_over_rounds(run, own[0], prompt, reply)
        calls, replies = ceil(rounds * share), ceil(groups * method.group_size)
        playing = 0 if method.requirements.supervised else sum(p.name not in scorers for p in own)
        at_once = ceil(replies * playing * (1 + method.requirements.ema) / calls)
        if at_once:
            prompts = ceil(at_once / method.group_size)
            sampling += calls * mean(cost.sampling_seconds, prompts, at_once)
        passes = run.updates_per_step * sum(not policy.settings.frozen for policy in own)
        training += passes * mean(cost.training_seconds, ceil(groups), replies)
        for play in plays if held_out else ():
            asked = min(held_out, BATCH_SIZE) / devices
            seconds = mean(cost.sampling_seconds, ceil(asked), ceil(asked * play))
            validation += share * turns * max(1, held_out / BATCH_SIZE) * seconds
        if cost.rows(prompt + reply) < min(at_once, _FEW_ROWS):
            crowded.append(cost.rows(prompt + reply))
    scoring = _scoring_seconds(run, card, paths, ceil(groups * players), reply)
    rows = min(crowded, default=None)
    return Duration(steps * sampling, steps * scoring, steps * training, validation, rows)


def _scoring_seconds(run: PreparedRun, card: Card, paths: Paths, groups: int, reply: int) -> float:
    """A step's forward passes for the log-probs that the method asks for."""
    method, cohort, seconds = run.collector.method, run.collector.cohort, 0.0
    for use in method.scoring_models():
        policy = cohort.trainable[0]  # A scorer reads the policies' prompts.
        mean = _mean_over_rounds(run, policy, _prompt_tokens(run, policy), reply)
        texts = ceil(groups * method.group_size * use.texts_per_reply)
        cost = BaseCost([cohort.local_models[use.name]], run, card, paths)
        seconds += mean(cost.scoring_seconds, min(groups, texts), texts)
    return seconds


def _mean_over_rounds(
    run: PreparedRun, model: Policy, prompt: int, reply: int
) -> Callable[[_Seconds, int, int], float]:
    """Averages a cost over the rounds, each of which quotes one more whole reply than the last."""
    needs, wording = run.collector.method.requirements, _followup_tokens(run, model)

    def mean(seconds: _Seconds, groups: int, replies: int) -> float:
        # A group shares a game's messages. Outside a game, each reply reads quotes of its own.
        prompts = groups if needs.multi_agent else replies
        later = [prompt + wording + n * reply for n in range(1, needs.quoted_replies + 1)]
        first = seconds(groups, replies, prompt, reply)
        return fmean([first, *(seconds(prompts, replies, tokens, reply) for tokens in later)])

    return mean


def _followup_tokens(run: PreparedRun, model: Policy) -> int:
    """The method's own words around a quote."""
    words = run.collector.method.build_followup_prompt("", "")
    return len(model.chat.encode_text(words)) if words else 0


def _prompt_tokens(run: PreparedRun, model: Policy) -> int:
    prompts = opening_prompts(run.collector, run.data, model, _MEASURED)
    return round(fmean(len(model.chat.encode_prompt(each)) for each in prompts))


def chosen_paths(run: PreparedRun) -> Paths:
    """The engine that is tried first, and whether the layers are compiled."""
    eager, hardware = Paths(vllm=not run.why_not_vllm, is_compiled=False), run.hardware
    if run.torch_compile is not None:
        return eager._replace(is_compiled=run.torch_compile)
    # A CPU gains nothing from compiling. Inductor's choice of kernels may differ between runs.
    could_gain = run.schedule and hardware.on_gpu and not hardware.is_sharded
    if not could_gain or torch.are_deterministic_algorithms_enabled():
        return eager
    reply = run.collector.sampler.settings.max_new_tokens
    seconds = estimate_duration(run, cards_for(hardware)[0], eager, reply).total
    return eager._replace(is_compiled=seconds >= _REPAYS_COMPILING)


def describe_duration(run: PreparedRun, paths: Paths) -> str:
    reply = run.collector.sampler.settings.max_new_tokens
    source = "counted, and checked on no GPU"
    if not run.hardware.on_gpu:
        source = "for a slow CPU; a recent one can be five times as fast"
    lines = [
        f"Estimated time with {'vLLM' if paths.vllm else 'transformers'}, if every reply runs to "
        f"{reply} tokens ({source})"
    ]
    for card in cards_for(run.hardware):
        whole, half = (estimate_duration(run, card, paths, n) for n in (reply, ceil(reply / 2)))
        parts = ", ".join(
            f"{name} {format_duration(getattr(whole, name))}"
            for name in ("sampling", "scoring", "training", "validation")
            if whole.scoring or name != "scoring"
        )
        lines.append(
            f"  {card.name}: {format_duration(whole.total)} ({parts}), or "
            f"{format_duration(half.total)} at half that length"
        )
    if run.hardware.on_gpu:
        models, is_sharded = run.collector.cohort.local_models.values(), run.hardware.is_sharded
        can_compile = any(allows_static_step(is_sharded, model.quantization) for model in models)
        verb = "are" if paths.is_compiled and can_compile else "are not"
        lines.append(f"  The layers {verb} compiled (model.torch_compile).")
    return "\n".join(lines)


def announce_duration(run: PreparedRun, paths: Paths) -> None:
    """What `fit` says as it starts."""
    if run.hardware.on_gpu:
        say(describe_duration(run, paths))
    warn_if_it_takes_days(run, paths)


def warn_if_it_takes_days(run: PreparedRun, paths: Paths) -> None:
    rollout, card = run.collector.sampler.settings, cards_for(run.hardware)[0]
    found = estimate_duration(run, card, paths, rollout.max_new_tokens)
    if found.total < _DAY:
        return
    half = ceil(rollout.max_new_tokens / 2)
    others = {f"model.rollout.max_new_tokens at {half}": estimate_duration(run, card, paths, half)}
    if run.hardware.on_gpu:
        large = replace(run, hardware=run.hardware._replace(planned_bytes=80 * 2**30))
        others["an 80 GB H100"] = estimate_duration(large, H100, paths, rollout.max_new_tokens)
    sentences = [
        f"This run may take about {format_duration(found.total)} on "
        f"{f'the {card.name}' if run.hardware.on_gpu else 'a CPU'}, if replies run to "
        f"{rollout.max_new_tokens} tokens."
    ]
    if found.rows:
        limit = "model.rollout.kv_cache_gb" if rollout.kv_cache_gb else "the KV cache"
        sentences.append(f"Only {found.rows} such replies fit in {limit} at once.")
    for remedy, other in others.items():
        if other.total <= _HELPS * found.total:
            sentences.append(f"With {remedy} it would take {format_duration(other.total)}.")
    more = "more GPUs" if run.hardware.on_gpu else "a GPU"
    warn(f"{' '.join(sentences)} You can also lower trainer.max_steps, or use {more}.")
