"""The `compare` command."""

from pathlib import Path

from lightning_cohort.cli.starting import listed, require_paths
from lightning_cohort.core.console import say
from lightning_cohort.core.errors import require


def run(
    runs: list[str],
    *,
    output: str | None = None,
    baseline: str | None = None,
    metric: str | None = None,
    sets: list[str] | None = None,
    choose: str | None = None,
) -> None:
    """Compare runs over arms and seeds.

    Args:
        runs: Run folders, or the folders of sweeps.
        output: A .csv, .md, .tex or .txt file to write as well.
        baseline: The arm that the others are compared with. Null is the first.
        metric: A held-out score, such as f1. Null is accuracy, or else reward.
        sets: `val`, or names under data.benchmarks. Null is the benchmarks, or else `val`.
        choose: A recipe key, whose value is picked for each arm on data.val.
    """
    from lightning_cohort.analysis.comparison.formats import FORMATS
    from lightning_cohort.analysis.comparison.output import print_comparison

    require_paths(*runs)
    if output:
        is_known = Path(output).suffix in FORMATS
        require(is_known, f"--output is {output}. Its name must end in {', '.join(FORMATS)}.")
    say(f"Comparing the scores in {listed(runs)}.")
    print_comparison(runs, output, baseline, metric, sets or (), choose)
