"""The warnings that are printed beside a score that is likely to be too good."""

from lightning_cohort.records import Metrics


def unproven_caveat(rows: Metrics) -> str:
    """Follows the statement that accuracy is unknown, and names what the run did measure."""
    has_rewards = any(key.endswith("/reward") for row in rows.values() for key in row)
    return f"A {'rising reward' if has_rewards else 'falling loss'} is no proof of it."


def picked_caveat(subject: str) -> str:
    return f"{subject} was picked on these same problems, so its score is likely to be optimistic."


def overlap_caveats(key: str, size: int, in_train: int, in_val: int) -> list[str]:
    """Warnings for the held-out set `key`, given how many of its problems are in other sets."""
    caveats = []
    if in_train:
        caveats.append(
            f"{in_train} of the {size} questions of {key} are in data.train too, which inflates "
            "their scores."
        )
    if in_val:
        caveats.append(
            f"{in_val} of the {size} questions of {key} are in data.val too, so whatever was "
            "picked on data.val scores too high on them."
        )
    return caveats
