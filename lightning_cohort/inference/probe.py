"""Measure, before any training, whether some models would make a useful cohort."""

import gc
import json
import random
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any, TextIO

import torch

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.files import replacing
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.hashing import run_seed
from lightning_cohort.core.masking import masked_texts
from lightning_cohort.core.quiet import quiet
from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.diversity import Diversity
from lightning_cohort.evaluation.predictions import prediction_row, team_episodes
from lightning_cohort.evaluation.probe_summary import plot, recommendation
from lightning_cohort.methods import TTRL
from lightning_cohort.planning.prepare import prepare
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.records import Episode, Problem
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.rollout.sampler import Sampler
from lightning_cohort.run.folder import fresh_folder
from lightning_cohort.tasks import Task


def probe_recipe(
    recipe: Recipe, models: list[str], count: int, samples: int, output: str | None
) -> tuple[dict[str, Any], Path]:
    """Probe the recipe's policies and `models`. Return the findings, and the folder they are in."""
    added = {re.sub(r"[^\w-]", "_", Path(model).name): model for model in models}
    require(len(added) == len(models), "Two of --models have one name. Use a recipe.")
    policies = (recipe.model_arguments["policies"] or {}) | added
    require(len(policies) >= 2, "probe needs two models or more. Add --models.")
    # The probe measures each model's vote over its own replies, which is how TTRL answers.
    module = recipe.module(policies=policies, method=TTRL())
    collector, hardware = module.collector, recipe.hardware()
    problems = _choose_problems(collector.task, recipe.data, count)
    module.use(prepare(module, hardware, questions={"data": problems}))
    folder = Path(output).expanduser() if output else fresh_folder(Path("runs/probes"))
    with replacing(folder / "probe.json") as draft, draft.open("w", encoding="utf-8") as file:
        with (  # The files are opened first, to find out at once if they can be written.
            quiet(),
            replacing(folder / "replies.jsonl") as kept,
            kept.open("w", encoding="utf-8") as replies,
        ):
            found = _probe(collector, hardware, problems, samples, replies)
        print(json.dumps(found, indent=1), file=file)
    with replacing(folder / "probe.png") as draft:
        plot(found).savefig(draft, format="png", dpi=130)
    return found, folder


def _probe(
    collector: Collector,
    hardware: Hardware,
    problems: Sequence[Problem],
    samples: int,
    replies: TextIO,
) -> dict[str, Any]:
    """The contents of probe.json. Each model draws two groups, to be compared with itself too."""
    draws = {}
    for name in collector.cohort.policies:
        episodes = _sample_alone(collector, name, hardware, problems, 2 * samples)
        for row in _reply_rows(episodes, collector.task, samples):
            print(json.dumps(masked_texts(row), ensure_ascii=False, default=str), file=replies)
        answers = [[turn.answer for turn in episode.turns] for episode in episodes]
        draws[name] = [group[:samples] for group in answers], [group[samples:] for group in answers]
        gc.collect()  # One model is in memory at a time.
        torch.cuda.empty_cache()
    parsed = [episode.problem for episode in episodes]
    measure = Diversity(collector.task, parsed)
    pairs = [(a, b, draws[a][0], draws[b][0]) for a, b in combinations(draws, 2)]
    pairs += [(name, name, *both) for name, both in draws.items()]
    found: dict[str, Any] = {
        "problems": len(problems),
        "samples": samples,
        "temperature": collector.sampler.settings.temperature,
        "top_p": collector.sampler.settings.top_p,
        "labeled": measure.is_labeled,
        "models": {name: measure.alone(both[0]) for name, both in draws.items()},
        "pairs": [{"models": [a, b]} | measure.together(x, y) for a, b, x, y in pairs],
    }
    found["recommendation"] = recommendation(found)
    found["answers"] = [
        {"id": p.id, "label": p.answer, "draws": {k: [d[n] for d in v] for k, v in draws.items()}}
        for n, p in enumerate(parsed)
    ]
    return found


def _reply_rows(episodes: Sequence[Episode], task: Task, samples: int) -> Iterator[dict[str, Any]]:
    """The lines of replies.jsonl: what `predict` would write for each reply, and its draw."""
    for episode in episodes:
        for number, turn in enumerate(episode.turns):
            alone = Episode(episode.problem, [turn], finals={turn.policy: [turn]})
            yield prediction_row(alone, turn.policy, task) | {"draw": number // samples}


def _choose_problems(task: Task, data: CohortDataModule, count: int) -> list[Problem]:
    """Sample labeled problems from data.train, or else from data.val, or else unlabeled ones."""
    unlabeled: list[Problem] = []
    for key in ("train", "val"):
        problems = getattr(data, f"{key}_problems")
        order = random.Random(run_seed()).sample(
            range(len(problems)), min(len(problems), 10 * count)
        )
        drawn = [problems[number] for number in order]
        labeled = [problem for problem in drawn if task.label(problem) is not None][:count]
        if len(labeled) >= max(2, min(count, len(problems)) // 4):
            say(f"Probing with {len(labeled)} labeled problems of data.{key}.")
            return labeled
        unlabeled = unlabeled or [p for p in drawn if task.label(p) is None][:count]
    require(len(unlabeled) >= 2, "probe needs problems. Name them with --data.train.")
    say(f"Probing with {len(unlabeled)} unlabeled problems.")
    return unlabeled


def _sample_alone(
    whole: Collector, name: str, hardware: Hardware, problems: Sequence[Problem], samples: int
) -> list[Episode]:
    policy, method = whole.cohort.policies[name], TTRL()
    sampler = Sampler(Cohort({name: policy.settings}), whole.sampler.settings)
    sampler.policy(name).is_shown_images = policy.is_shown_images
    sampler.tasks = [whole.task]
    method.bind([name], whole.task)
    with suppress(CohortError):  # data.val need not have the policy's question_column.
        problems = [policy.apply_question_column(problem) for problem in problems]
    with sampler.running(hardware):
        held = HeldOutSet(problems, whole.task, samples)
        return list(team_episodes(Collector(sampler, method, whole.task), held, name))
