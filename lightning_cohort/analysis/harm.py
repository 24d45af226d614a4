"""The harm that any validation of a run has shown, in `fit` or in a later `validate`."""

from collections.abc import Collection
from contextlib import suppress

from lightning_cohort.analysis.comparison.runs import Run
from lightning_cohort.analysis.summary import summarize
from lightning_cohort.core.errors import CohortError
from lightning_cohort.evaluation.text_tables import format_gain
from lightning_cohort.run.folder import RunFolder


def shown_harm(folder: RunFolder, step: int, policies: Collection[str]) -> list[str]:
    """A sentence for each set on which one of these policies is clearly worse than at its start."""
    pairs = {}
    with suppress(CohortError):  # A checkpoint can be used without its run's other files.
        run = Run(folder.root)
        for final in reversed(run.final_scores if run.step <= step else []):
            if start := run.start_of(final):
                pairs[final.set] = start, final
    return [
        f"Policy '{line.team}' was clearly worse at step {line.after.step} than before training: "
        f"its {line.metric} on {line.after.set.removeprefix('bench/')} changed by "
        f"{format_gain(line.gain)}."
        for line in summarize(list(pairs.values())).lines
        if line.team in policies and line.is_main and line.verdict.startswith("worse")
    ]
