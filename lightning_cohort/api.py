"""Answer questions from a run folder, in one call."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_cohort.inference.predict import predict_from_recipe
from lightning_cohort.recipe.parsed import Recipe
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
        team: A policy, or a team that `validate` lists. None is the best on data.val.
        samples: Replies to vote over.
        overrides: Recipe keys to change, such as {"model.validation.temperature": 0.7}.
    """
    own = {
        "trainer.default_root_dir": run,
        # On more than one device, Lightning would start the calling script again.
        "trainer.strategy": "auto",
        "trainer.devices": 1,
        "trainer.num_nodes": 1,
    }
    recipe = Recipe.of_run(run, own | dict(overrides or {}))
    if not isinstance(questions, str | os.PathLike):
        questions = [Problem(item) if isinstance(item, str) else item for item in questions]
    return predict_from_recipe(recipe, questions, "last", None, team, samples)
