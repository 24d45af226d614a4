"""The benchmark of features does the work that its rows name."""

import pytest

from benchmarks.features import cases
from benchmarks.features.__main__ import table_rows


def test_a_row_has_both_inputs():
    timings = [("vote", "Python", "8", 0.1, 0.2), ("vote", "Python", "64", 1.0, 3.0)]
    assert [*table_rows(timings)] == ["| vote | Python | 8 | 0.10 | 64 | 1.00 | 3.00 |"]


@pytest.mark.slow
def test_answers_have_a_draft_a_vote_or_a_tool_call(tmp_path):
    small = [x for x in cases.predict(tmp_path) if (x.interface, x.size) == ("Python", "1 asked")]
    [cascade], [vote], [called] = (case.work() for case in small)
    assert "draft" in cascade and "votes" in vote
    assert called["tool_messages"][1]["content"] == "42"
