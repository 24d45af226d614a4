"""The `report` command."""


def run(runs: list[str], *, output: str | None = None) -> None:
    """Write a page of results, curves and transcripts.

    Args:
        runs: Run folders, or the folders of sweeps.
        output: An .html file. Null is report.html in the first folder.
    """
    from lightning_cohort.analysis.report.page import write_page

    write_page(runs, output)
