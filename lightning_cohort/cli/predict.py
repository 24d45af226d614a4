"""The `predict` command."""

from typing import Any

from lightning_cohort.recipe.parsed import Recipe


def opening(recipe_name: str) -> str:
    return f"Preparing to answer the questions with {recipe_name}"


def run(
    recipe: Recipe,
    *,
    questions: Any,
    ckpt_path: str | None = None,
    output: str | None = None,
    team: str | None = None,
    samples: int | None = None,
) -> None:
    """Answer new questions, by a cascade or a vote.

    Args:
        questions: A file, or any other source that data.val takes.
        ckpt_path: A checkpoint. Null is the run folder's, if it has one.
        output: A new JSONL file. Null is stdout.
        team: A policy or a team. Null is the best on data.val, or with no scores the method's
            first team.
        samples: Replies to vote over, which an ensemble divides among its members. Null is 1, or
            the method's group_size from each member of an ensemble.
    """
    from lightning_cohort.inference.predict import predict_from_recipe

    output = "-" if output is None else output
    predict_from_recipe(recipe, questions, ckpt_path, output, team, samples)
