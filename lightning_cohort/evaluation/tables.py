"""The tables of held-out scores."""

from collections.abc import Mapping, Sequence

from lightning_cohort.data.held_out import HeldOutSet

_SCORES = ("accuracy", "pass_at_k", "maj_at_k_ties_split", "answered")

Validations = Mapping[str, Mapping[str, float]]
"""The metrics of each validation to be shown, under its heading."""


def score_table(held: HeldOutSet, validations: Validations, teams: Sequence[str]) -> str:
    """A row for each team and validation. A team game has many scores, and a row for each."""
    title = f"{held.name or 'Held-out scores'}, with 95% intervals"
    if held.task.is_multi_agent or not held.task._reads_labels:
        return by_score(title, held.prefix, validations, teams)
    if held.protocol:
        scored = {key.rpartition("/")[0] for metrics in validations.values() for key in metrics}
        teams = [team for team in teams if f"{held.prefix}/{team}" in scored]
    k = held.samples
    rows = [["policy", "", "pass@1", f"pass@{k}", f"maj@{k}, ties split", "answered"]]
    for team in teams:
        for label, metrics in validations.items():
            rows.append(
                [team, label, *(cell(metrics, f"{held.prefix}/{team}/{x}") for x in _SCORES)]
            )
    if k == 1:  # An ensemble's members still vote, with a reply each.
        kept = [0, 1, 2, 4, 5] if "ensemble" in teams else [0, 1, 2, 5]
        rows = [[row[column] for column in kept] for row in rows]
    others = by_score("", held.prefix, validations, teams, skipped=(*_SCORES, "maj_at_k"))
    return f"{title}\n{aligned(rows)}" + f"\n{others}" * (others.count("\n") > 1)


def transfer_table(
    sets: Sequence[HeldOutSet], validations: Validations, teams: Sequence[str]
) -> str:
    kinds = {type(s.task) for s in sets if s.task.is_transfer}
    title = f"Accuracies in percent, summed over {len(kinds)} of the 7 transfer tasks"
    note = "The prompts and some problems are ours, so this is not the CoSIR paper's SUM."
    table = by_score(title, "transfer", validations, teams)
    return f"{table}\n{note} docs/transfer.md lists the differences." if kinds else ""


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def cell(metrics: Mapping[str, float], key: str) -> str:
    if key not in metrics:
        return "unknown"
    return f"{metrics[key]:.3f} [{metrics[key + '_low']:.2f}, {metrics[key + '_high']:.2f}]"


def by_score(
    title: str,
    prefix: str,
    validations: Validations,
    teams: Sequence[str],
    skipped: Sequence[str] = (),
) -> str:
    rows = [["policy", "score", *validations]]
    for team in teams:
        start = f"{prefix}/{team}/"
        keys = {
            k for m in validations.values() for k in m if k.startswith(start) and f"{k}_low" in m
        }
        for key in sorted(keys - {start + name for name in skipped}):
            rows.append([team, key[len(start) :], *(cell(m, key) for m in validations.values())])
    return f"{title}\n{aligned(rows)}"
