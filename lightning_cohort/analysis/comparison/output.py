"""Print the comparison of some run folders, and write it to a file."""

from collections.abc import Sequence
from pathlib import Path

from lightning_cohort.analysis.comparison.arms import group
from lightning_cohort.analysis.comparison.formats import FORMATS, as_text
from lightning_cohort.analysis.comparison.runs import Run, run_folders
from lightning_cohort.analysis.comparison.table import compare
from lightning_cohort.core.files import replacing, require_no_link_out


def print_comparison(
    runs: Sequence[str],
    output: str | None,
    baseline: str | None = None,
    metric: str | None = None,
    sets: Sequence[str] = (),
    chosen_key: str | None = None,
) -> None:
    path = Path(output or "unused.txt").expanduser()
    for given in runs:
        require_no_link_out(path.parent, Path(given).expanduser())
    arms = group([*map(Run, run_folders(runs))])
    result = compare(arms, metric=metric, baseline=baseline, sets=sets, chosen_key=chosen_key)
    print(as_text(result), end="")
    if output:
        with replacing(path) as draft:
            draft.write_text(FORMATS[path.suffix](result), encoding="utf-8", newline="")
        print(f"Wrote {path}")
