import pytest

from lightning_cohort.data import read_problems


@pytest.mark.parametrize(
    ("text", "is_warned"),
    [("question,answer,note\nq,12,100\n", True), (",question,answer\n100,q,12\n", False)],
)
def test_only_the_next_column_can_hold_a_labels_thousands(tmp_path, capsys, text, is_warned):
    (tmp_path / "a.csv").write_text(text)
    assert [problem.answer for problem in read_problems(tmp_path / "a.csv")] == ["12"]
    assert ("look like one number" in capsys.readouterr().err) == is_warned
