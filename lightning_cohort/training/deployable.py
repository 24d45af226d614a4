"""What `export`, `predict` and `serve` do about a policy that training made worse."""

from collections.abc import Collection
from typing import Any

from lightning_cohort.analysis.harm import shown_harm
from lightning_cohort.core.console import warn
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.training.rollback import replace_harmed


def make_deployable(
    checkpoint: dict[str, Any], folder: RunFolder, policies: Collection[str]
) -> dict[str, int]:
    """`replace_harmed`, and a warning for harm that rollback was off for, or could not see."""
    replaced = replace_harmed(checkpoint, policies)
    for sentence in shown_harm(folder, checkpoint["global_step"], {*policies} - {*replaced}):
        warn(sentence)
    return replaced
