"""Which arm leads, in words. Each sentence restates verdicts, and claims nothing beyond them."""

from collections import defaultdict
from collections.abc import Sequence

from lightning_cohort.analysis.comparison.rows import Row
from lightning_cohort.evaluation.decoding import VOTE
from lightning_cohort.evaluation.differences import NO_VERDICT, UNCLEAR

_FINDINGS = {
    "better": "{arm} leads {baseline}{scope}.",
    "worse": "{baseline} leads {arm}{scope}.",
    "higher": "{arm} is higher than {baseline}{scope}.",
    "lower": "{arm} is lower than {baseline}{scope}.",
    UNCLEAR: "Between {arm} and {baseline}{scope}, there is no clear leader.",
    NO_VERDICT: "Between {arm} and {baseline}{scope}, one seed is too few to name a leader.",
}
Pairs = list[tuple[Row, Row]]
"""Rows of one arm, each with the baseline's row that it was compared with."""


def who_leads(rows: Sequence[Row]) -> str:
    """The differences from the baseline among one set's judged rows, or "" if there are none."""
    found: dict[tuple[str, str, str], Pairs] = defaultdict(list)
    for verdict in _FINDINGS:
        for row in rows:
            if row.versus and row.difference_verdict == verdict:
                metric = "" if row.metric in ("accuracy", VOTE) else f" in {row.metric}"
                found[verdict, row.arm.name, metric].append((row, row.versus))
    sentences = [
        _FINDINGS[verdict].format(
            arm=arm, baseline=pairs[0][1].arm.name, scope=metric + _teams(pairs, rows)
        )
        for (verdict, arm, metric), pairs in found.items()
    ]
    if len({arm for verdict, arm, _ in found if verdict == "better"}) > 1:
        sentences.append("The arms that lead the baseline were not compared with each other.")
    clear = [pair for key, own in found.items() for pair in own if key[0] in ("better", "worse")]
    if any(row.caveats or row.arm.unfinished for pair in clear for row in pair):
        sentences.append("Read the notes on these scores before you rely on a lead.")
    return " ".join(sentences)


def _teams(pairs: Pairs, rows: Sequence[Row]) -> str:
    """The policies and teams that a finding holds for, unless each arm has only the one."""
    if sum(row.arm in (pairs[0][0].arm, pairs[0][1].arm) for row in rows) == 2:
        return ""
    names = [a.team if a.team == b.team else f"{a.team} against {b.team}" for a, b in pairs]
    return f" for {' and '.join(filter(None, [', '.join(names[:-1]), names[-1]]))}"
