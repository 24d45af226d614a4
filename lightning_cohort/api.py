"""Answer questions from a run folder, in one call."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning_cohort.cli import predict as command
from lightning_cohort.core.errors import require
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.records import Problem
from lightning_cohort.run.folder import RunFolder


def predict(
    run: str | os.PathLike[str],
    questions: Sequence[str | Problem] | str | os.PathLike[str],
    *,
    team: str | None = None,
    samples: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """The rows of the `predict` command, from the run's last checkpoint.

    Args:
        run: A run folder. Its models are loaded for each call.
        questions: A list of questions, or a file of them.
        team: A policy, or a team that `validate` lists. None is the best on data.val.
        samples: Replies to vote over.
        overrides: Recipe keys to change, such as {"model.validation.temperature": 0.7}.
    """
    flags = [
        f"--{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in (overrides or {}).items()
    ]
    folder = RunFolder(Path(run).expanduser())
    require(
        folder.config.is_file(),
        f"{run} has no config.yaml. Name a run folder. If an earlier release made it from Python, "
        "call `predict` on a CohortTrainer with that default_root_dir.",
    )
    # On more than one device, Lightning would start the calling script again.
    own = {"default_root_dir": folder.root, "strategy": "auto", "devices": 1, "num_nodes": 1}
    flags = [*(f"--trainer.{key}={value}" for key, value in own.items()), *flags]
    if not isinstance(questions, str | os.PathLike):
        questions = [Problem(item) if isinstance(item, str) else item for item in questions]
    recipe = Recipe([f"--config={folder.config}", *flags])
    return command.run(
        recipe, questions=questions, ckpt_path="last", output="", team=team, samples=samples
    )
