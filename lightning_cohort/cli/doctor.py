"""The `doctor` command."""


def run(*, speed: bool = False) -> None:
    """Check this machine's installation and device, offline.

    Args:
        speed: Also measure tokens per second and peak memory.
    """
    from lightning_cohort.doctor.report import run_checks

    run_checks(speed)
