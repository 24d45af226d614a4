"""Which arm leads, in words. Each sentence restates verdicts, and claims nothing beyond them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lightning_cohort.analysis.comparison.rows import Row
from lightning_cohort.analysis.phrases import in_a_row
from lightning_cohort.evaluation.decoding import VOTE
from lightning_cohort.evaluation.differences import NO_VERDICT, UNCLEAR

_LEADS = ("better", "worse")
_FINDINGS = {
    **dict.fromkeys(_LEADS, "{} leads {}{}."),
    "higher": "{} is higher than {}{}.",
    "lower": "{} is lower than {}{}.",
    UNCLEAR: "Between {} and {}{}, there is no clear leader.",
    NO_VERDICT: "Between {} and {}{}, one seed is too few to name a leader.",
}


def who_leads(rows: Sequence[Row]) -> str:
    """The differences from the baseline among one set's judged rows, or "" if there are none."""
    pairs = [(row, row.versus) for row in rows if row.versus]
    found: dict[tuple[str, ...], list[str]] = defaultdict(list)  # The teams of each finding
    for verdict in _FINDINGS:
        for row, baseline in (pair for pair in pairs if pair[0].difference_verdict == verdict):
            both = (baseline, row) if verdict == "worse" else (row, baseline)
            is_plain = sum(each.arm in (row.arm, baseline.arm) for each in rows) == 2
            by_name = not is_plain and row.team != baseline.team
            names = [f"{x.team} of {x.arm.name}" if by_name else x.arm.name for x in both]
            metric = "" if row.metric in ("accuracy", VOTE) else f" in {row.metric}"
            teams = found[verdict, *names, metric, _qualified(verdict, *both)]
            teams += [] if is_plain or by_name else [row.team]
    sentences = [
        _FINDINGS[verdict].format(one, other, metric + f" for {in_a_row(own)}" * bool(own) + doubts)
        for (verdict, one, other, metric, doubts), own in found.items()
    ]
    if len({row.arm for row, _ in pairs if row.difference_verdict == "better"}) > 1:
        sentences.append("The arms that lead the baseline were not compared with each other.")
    clear = [row for pair in pairs if pair[0].difference_verdict in _LEADS for row in pair]
    if any(row.caveats or row.arm.unfinished for row in clear):
        sentences.append("Read the notes on these scores before you rely on a lead.")
    return " ".join(sentences)


def _qualified(verdict: str, first: Row, second: Row) -> str:
    """The end of a sentence on a clear difference, if training may not be its cause."""
    if verdict in (UNCLEAR, NO_VERDICT):
        return ""
    doubts = [*_unlike_starts(first, second)]
    if verdict in _LEADS and first.gain and not first.gain_verdict.startswith("better"):
        is_worse = first.gain_verdict.startswith("worse")
        how = "is worse than at" if is_worse else "has no clear gain over"
        doubts.append(f"{first.arm.name} {how} its own start ({first.gain.mean:+z.3f})")
    return f", but {in_a_row(doubts)}" if doubts else ""


def _unlike_starts(first: Row, second: Row) -> Iterator[str]:
    models = [row.arm.settings.get(f"model.policies.{row.team}.model") for row in (first, second)]
    if all(models) and models[0] != models[1]:
        yield "their base models differ"
    if not (first.start and second.start):
        yield "it is unknown whether they were level before training"
    elif (one := f"{first.start.mean:z.3f}") != (other := f"{second.start.mean:z.3f}"):
        yield f"they were not level before training ({one} against {other})"
