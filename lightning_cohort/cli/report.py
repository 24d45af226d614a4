"""The `report` command."""

from pathlib import Path

from lightning_cohort.cli.starting import listed, require_paths
from lightning_cohort.core.console import say
from lightning_cohort.core.errors import require


def run(runs: list[str], *, output: str | None = None) -> None:
    """Write a page of results, curves and transcripts.

    Args:
        runs: Run folders, or the folders of sweeps.
        output: An .html file. Null is report.html in the first folder.
    """
    from lightning_cohort.analysis.report.page import write_page

    require_paths(*runs)
    if output:
        is_page = Path(output).suffix in (".html", ".htm")
        require(is_page, f"--output is {output}. Name an .html file.")
    say(f"Writing a report of {listed(runs)}.")
    write_page(runs, output)
