from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_cohort.methods.cosir import posterior


def enumerated(table):
    wins = [0] * len(table)
    rows = [product(*([-1, 0, 1] if c is None else [c] for c in row)) for row in table]
    for filled in product(*rows):
        sums = [sum(row) for row in filled]
        if sums.count(max(sums)) == 1:
            wins[sums.index(max(sums))] += 1
    return [n / sum(wins) if any(wins) else 1 / len(wins) for n in wins]


@st.composite
def tables(draw):
    rows, columns = draw(st.sampled_from([(2, 1), (2, 4), (3, 2), (3, 3), (4, 2)]))
    cells = st.sampled_from([None, -1, 0, 1])
    return [[draw(cells) for _ in range(columns)] for _ in range(rows)]


@settings(deadline=None)
@given(tables())
def test_the_posterior_is_enumerations(table):
    assert posterior(table) == pytest.approx(enumerated(table), abs=1e-12)


def test_worked_values():
    _ = None
    assert posterior([[1, _], [_, _]]) == [17 / 21, 4 / 21]
    assert posterior([[1, _, _], [0, _, _], [_, _, -1]]) == [17 / 23, 5 / 23, 1 / 23]
    assert posterior([[1, 1, _], [0, _, _], [_, _, -1]]) == [67 / 70, 3 / 70, 0]
    assert posterior([[1], [1]]) == [0.5, 0.5]
