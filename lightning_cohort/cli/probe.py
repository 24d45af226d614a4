"""The `probe` command."""

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import require
from lightning_cohort.recipe.parsed import Recipe


def opening(recipe_name: str, problems: int, samples: int) -> str:
    require(problems >= 2, "--problems must be at least 2.")
    require(samples >= 1, "--samples must be at least 1.")
    return f"Preparing to probe models on up to {problems} problems of {recipe_name}"


def run(
    recipe: Recipe,
    *,
    models: list[str] | None = None,
    problems: int = 200,
    samples: int = 8,
    output: str | None = None,
) -> None:
    """Find out which models would make a useful pair.

    Args:
        models: Candidates, beside the recipe's policies.
        problems: How many to take from data.train.
        samples: Replies in a vote.
        output: The folder for probe.json, probe.png and replies.jsonl. Null makes one in
            runs/probes.
    """
    from lightning_cohort.evaluation import probe_summary
    from lightning_cohort.inference.probe import probe_recipe

    found, folder = probe_recipe(recipe, models or [], problems, samples, output)
    print(probe_summary.text(found))
    say(f"Figures, plot and replies: {folder}")
