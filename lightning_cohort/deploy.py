"""Answer questions from a run folder, in one call."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_cohort.cli import load_run
from lightning_cohort.records import Problem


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
        team: A policy, or a team that `validate` lists. None is the method's best on data.val.
        samples: Replies to vote over.
        overrides: Recipe keys to change, such as {"model.validation.temperature": 0}.
    """
    flags = [
        f"--{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in (overrides or {}).items()
    ]
    trainer, module = load_run(run, flags)
    if not isinstance(questions, str | os.PathLike):
        questions = [Problem(item) if isinstance(item, str) else item for item in questions]
    return trainer.predict(module, questions, ckpt_path="last", team=team, samples=samples)
