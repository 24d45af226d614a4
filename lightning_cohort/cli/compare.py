"""The `compare` command."""

from pathlib import Path

from lightning_cohort.core.errors import require
from lightning_cohort.core.files import replacing, require_no_link_out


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
    from lightning_cohort.analysis.comparison.arms import group
    from lightning_cohort.analysis.comparison.formats import FORMATS, as_text
    from lightning_cohort.analysis.comparison.runs import Run, run_folders
    from lightning_cohort.analysis.comparison.table import compare

    path = Path(output or "unused.txt").expanduser()
    require(
        path.suffix in FORMATS, f"--output is {output}. Its name must end in {', '.join(FORMATS)}."
    )
    for given in runs:
        require_no_link_out(path.parent, Path(given).expanduser())
    arms = group([*map(Run, run_folders(runs))])
    result = compare(arms, metric=metric, baseline=baseline, sets=sets or (), chosen_key=choose)
    print(as_text(result), end="")
    if output:
        with replacing(path) as draft:
            draft.write_text(FORMATS[path.suffix](result), encoding="utf-8", newline="")
        print(f"Wrote {path}")
