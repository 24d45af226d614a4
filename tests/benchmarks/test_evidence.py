"""benchmarks/methods: its runner, its stored scores and the page that is built from them."""

from dataclasses import replace

import pytest

from benchmarks.methods import page
from benchmarks.methods.design import GREEDY, Claim, Condition, Measure, gain
from benchmarks.methods.experiments import EXPERIMENTS
from benchmarks.methods.score_table import Row, ScoreTable


def table_of(tmp_path, scores, **design):
    """`scores` has each "arm/team"'s runs, as texts with a value for each problem."""
    table = ScoreTable(replace(EXPERIMENTS["co-rl"], **design), tmp_path)
    count = len(next(iter(scores.values()))[0].split())
    table.rows = [Row("", "", "", "cluster", "", "test", "", " ".join(map(str, range(count))))]
    for name, runs in scores.items():
        arm, team = name.split("/")
        table.rows += [Row(arm, str(n), team, *GREEDY, "0", text) for n, text in enumerate(runs)]
    return table


def test_a_side_of_a_measure_is_its_teams_mean_on_the_problems_that_all_scored(tmp_path):
    scores = {"x/a": ["1 1 - 0"], "x/b": ["1 0 1 0"], "y/a": ["0 0 0 1"]}
    found = table_of(tmp_path, scores).estimate(Measure(("x/a", "x/b"), ("y/a",)))
    assert found.mean == pytest.approx((1 + 0.5 - 1) / 3)


@pytest.mark.parametrize(
    ("after", "sign", "bar", "expected"),
    [
        ("1 ", 1, 0.5, "| held | +1.000 [+0.949, +1.051] | **supported** |"),
        ("1 ", -1, 1.5, "| **failed** | +1.000 [+0.949, +1.051] | **contradicted** |"),
        ("0 ", -1, 0.5, "| **failed** | +0.000 [-0.051, +0.051] | unclear |"),
    ],
)
def test_a_claim_is_judged_by_its_interval_and_only_on_all_its_seeds(
    tmp_path, after, sign, bar, expected
):
    design = {
        "arms": {"x": {}},
        "claims": (Claim("It helps", gain("x/a"), sign),),
        "conditions": (Condition("It moves", gain("x/a"), lambda found: found.mean > bar),),
    }
    scores = {"untrained/a": ["0 " * 40], "x/a": [after * 40] * 3}
    assert f"| It helps {expected}" in page.rebuilt(
        "", [table_of(tmp_path, scores, seeds=3, **design)]
    )
    assert "It helps" not in page.rebuilt("", [table_of(tmp_path, scores, seeds=4, **design)])
