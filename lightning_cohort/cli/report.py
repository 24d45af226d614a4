"""The `report` command."""


def run(runs: list[str], *, output: str | None = None) -> None:
    """Write one HTML page of curves and transcripts.

    Args:
        runs: Run folders.
        output: An .html file. Null is report.html in the first run folder.
    """
    from lightning_cohort.run.report.page import write_page

    write_page(runs, output)
