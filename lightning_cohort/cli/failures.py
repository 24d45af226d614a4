"""The `failures` command."""

from lightning_cohort.core.errors import require
from lightning_cohort.recipe.parsed import Recipe


def opening(recipe_name: str, judge: str, max_new_tokens: int) -> str:
    require(max_new_tokens >= 1, "--max_new_tokens must be at least 1.")
    return f"Preparing to label discussions with the assistant '{judge}' of {recipe_name}"


def run(
    recipe: Recipe,
    *,
    transcripts: list[str] | None = None,
    judge: str = "judge",
    output: str | None = None,
    max_new_tokens: int = 2048,
) -> None:
    """Have a model label discussions with failure modes.

    Args:
        transcripts: Files that `validate` wrote, or their folders.
        judge: A name under model.assistants.
        output: A new JSONL file, for each talk's labels and the judge's own words.
        max_new_tokens: The longest verdict.
    """
    from lightning_cohort.inference.failures import label_failures

    print(label_failures(recipe, transcripts or [], judge, output, max_new_tokens))
