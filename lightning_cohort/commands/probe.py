"""probe: before training, would these models make a useful cohort?"""

import copy
import gc
import json
import random
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import torch

from lightning_cohort.commands.training import ONE_DEVICE, load
from lightning_cohort.console import say
from lightning_cohort.errors import CohortError, require
from lightning_cohort.evaluation.diversity import Answers, Diversity
from lightning_cohort.evaluation.held_out import HeldOutSet, ValidationSettings
from lightning_cohort.files import replacing
from lightning_cohort.hashing import run_seed
from lightning_cohort.methods import TTRL
from lightning_cohort.module import CohortModule
from lightning_cohort.preflight import check_questions
from lightning_cohort.records import Problem
from lightning_cohort.reporting import probe_summary
from lightning_cohort.run.folder import fresh_folder
from lightning_cohort.serving import serving

_AT_ONCE = 32


def run(
    overrides: list[str], models: list[str], problems: int, samples: int, output: str | None
) -> None:
    require(
        problems >= 2 and samples >= 1, "--problems must be 2 or more, and --samples 1 or more."
    )
    names = [re.sub(r"[^\w-]", "_", Path(model).name) for model in models]
    require(len(set(names)) == len(names), "Two of --models have one name. Name them in a recipe.")
    added = [f"--model.policies.{name}.model={m}" for name, m in zip(names, models, strict=True)]
    # The recipe's own method might refuse this many policies.
    method = "--config=" + json.dumps(
        {"model": {"method": {"class_path": "TTRL", "init_args": None}}}
    )
    trainer, module, data = load([*overrides, *added, method, *ONE_DEVICE])
    require(len(module.cohort.policies) >= 2, "probe needs two models or more. Add --models.")
    chosen = _chosen(module, data, problems)
    check_questions(module, chosen, trainer, "data")
    folder = Path(output).expanduser() if output else fresh_folder(Path("runs/probes"))
    with replacing(folder / ".writable") as draft:
        draft.touch()
    (folder / ".writable").unlink()

    draws = {}
    for name in module.cohort.policies:
        draws[name], read = _two_draws(trainer, module, name, chosen, samples)
        gc.collect()
        torch.cuda.empty_cache()
    measure = Diversity(module.task, read)
    pairs = [(a, b, draws[a][0], draws[b][0]) for a, b in combinations(draws, 2)]
    pairs += [(name, name, *both) for name, both in draws.items()]
    found: dict[str, Any] = {
        "problems": len(chosen),
        "samples": samples,
        "labeled": measure.is_labeled,
        "models": {name: measure.alone(both[0]) for name, both in draws.items()},
        "pairs": [{"models": [a, b]} | measure.together(x, y) for a, b, x, y in pairs],
    }
    found["recommendation"] = probe_summary.recommendation(found)
    found["answers"] = [
        {"id": p.id, "label": p.answer, "draws": {k: [d[n] for d in v] for k, v in draws.items()}}
        for n, p in enumerate(read)
    ]
    with replacing(folder / "probe.json") as draft:
        draft.write_text(json.dumps(found, indent=1) + "\n", encoding="utf-8")
    with replacing(folder / "probe.png") as draft:
        probe_summary.plot(found).savefig(draft, format="png", dpi=130)
    print(probe_summary.text(found))
    say(f"Figures and plot: {folder}")


def _chosen(module: CohortModule, data: Any, count: int) -> list[Problem]:
    """A sample of the labeled problems of data.train, or else of data.val; or of unlabeled ones."""
    unlabeled: list[Problem] = []
    for key in ("train", "val"):
        problems = getattr(data, f"{key}_problems")
        order = random.Random(run_seed()).sample(
            range(len(problems)), min(len(problems), 10 * count)
        )
        drawn = [problems[number] for number in order]
        labeled = [problem for problem in drawn if module.task.label(problem) is not None][:count]
        if len(labeled) >= max(2, min(count, len(problems)) // 4):
            say(f"Probing with {len(labeled)} labeled problems of data.{key}.")
            return labeled
        unlabeled = unlabeled or [p for p in drawn if module.task.label(p) is None][:count]
    require(len(unlabeled) >= 2, "probe needs problems. Name them with --data.train.")
    say(f"Probing with {len(unlabeled)} unlabeled problems.")
    return unlabeled


def _two_draws(
    trainer: Any, cohort: CohortModule, name: str, problems: Sequence[Problem], samples: int
) -> tuple[tuple[Answers, Answers], list[Problem]]:
    """One model's answers under two seeds, and the problems with their labels read."""
    policy = cohort.cohort.policies[name]
    module = CohortModule(
        {name: policy.settings},
        TTRL(),
        task=cohort.task,
        rollout=copy.copy(cohort.rollout),
        validation=ValidationSettings(),  # At the temperature of training
    )
    module.cohort.policies[name].is_shown_images = policy.is_shown_images
    with suppress(CohortError):  # data.val need not have the policy's question_column.
        problems = [policy.own_wording(problem) for problem in problems]
    held, episodes = HeldOutSet(problems, cohort.task, 2 * samples), []
    with serving(trainer, module):
        for first in range(0, len(problems), _AT_ONCE):
            part, label = problems[first : first + _AT_ONCE], f"{name}, from problem {first + 1}"
            episodes += module.rollout.answer(module, part, held, module.teams, label)
    trainer.strategy.connect(cohort)  # So that nothing holds this model when the next one loads
    answers = [[turn.answer for turn in episode.turns] for episode in episodes]
    halves = [group[:samples] for group in answers], [group[samples:] for group in answers]
    return halves, [episode.problem for episode in episodes]
