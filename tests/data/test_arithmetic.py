from dataclasses import replace

import pytest

from lightning_cohort import CohortError
from lightning_cohort.data.generators.arithmetic import arithmetic


def operands(problems):
    return {frozenset(p.fields["expression"].split()[::2]) for p in problems}


def test_splits_share_no_operands_whatever_their_seeds():
    train = operands(arithmetic("train", 5000, seed=1))
    val, test = (operands(arithmetic(split, 800, seed=2)) for split in ("val", "test"))
    assert not (train & val or train & test or val & test)


def test_problems_are_seeded_distinct_and_right():
    found = arithmetic("train", 200, operators="+-*")
    assert found == arithmetic("train", 200, operators="+-*") != arithmetic("train", 200, seed=1)
    assert len({p.question for p in found}) == 200
    assert all(eval(p.fields["expression"]) == int(p.answer) for p in found)
    assert {p.answer for p in arithmetic("train", 5, labels=False)} == {None}


def test_the_wording_changes_only_the_question():
    [plain], [worded] = arithmetic("val", 1), arithmetic("val", 1, question="{x} {expression}")
    assert worded == replace(plain, question="{x} " + plain.fields["expression"])
    with pytest.raises(CohortError, match="must contain"):
        arithmetic("val", 1, question="Add them.")


def test_too_many_is_refused():
    with pytest.raises(CohortError, match="raise digits"):
        arithmetic("val", 100, digits=1)
