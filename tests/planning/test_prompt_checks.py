"""A prompt that would stop a run halfway is refused before it starts."""

import pytest

from lightning_cohort import CohortError, Problem
from lightning_cohort.methods import Agon
from lightning_cohort.planning import prompt_checks
from tests import tiny

TASK = tiny.FirstByte()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Each byte is one of its tokens."""
    return tiny.save_model(tmp_path_factory.mktemp("model"), max_position_embeddings=600)


@pytest.mark.parametrize("key", ["train", "val"])
def test_a_question_must_fit_in_agons_challenge(model, tmp_path, key):
    data = {key: [*tiny.problems(), Problem("x" * 500, "1")]}
    with pytest.raises(CohortError, match=rf"Agon's template: the prompt for data.{key}, row 7"):
        tiny.fit(tmp_path, {"a": model, "b": model}, method=Agon(2), task=TASK, data=data)
    assert not list(tmp_path.iterdir())


def test_a_challenge_with_no_room_for_a_draft_is_warned_of(model, tmp_path, capsys):
    options = {"method": Agon(2), "task": TASK, "rollout": {"max_new_tokens": 100}, "steps": 1}
    data = {"train": [Problem("x", "1"), Problem("x" * 300, "1")]}
    tiny.fit(tmp_path, {"a": model, "b": model}, data=data, **options)
    assert "1 problems of data.train, the first at data.train, row 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    "late",
    [
        Problem("\N{OWL}" * 150, fields={"hint": ""}),
        Problem("x", system="x" * 600, fields={"hint": ""}),
        Problem("x", fields={"hint": "x" * 600}),
        Problem("x"),
    ],
)
def test_a_short_question_late_in_the_data_is_checked(model, tmp_path, monkeypatch, late):
    monkeypatch.setattr(prompt_checks, "_RENDERED", 1)
    data = {"train": [Problem("x" * 200, fields={"hint": ""}), late]}
    with pytest.raises(CohortError, match=r"data\.train, row 2"):
        tiny.fit(tmp_path, {"a": {"model": model, "answer_prefix": "{hint}"}}, task=TASK, data=data)
    assert not list(tmp_path.iterdir())


def test_the_first_prompt_shown_is_the_policys_own(model, tmp_path, capsys):
    data = {"train": [Problem("Original", fields={"again": "Rephrased"})]}
    tiny.fit(tmp_path, {"a": {"model": model, "question_column": "again"}}, task=TASK, data=data)
    printed = capsys.readouterr().err
    assert "| Rephrased" in printed and "leave out" not in printed
