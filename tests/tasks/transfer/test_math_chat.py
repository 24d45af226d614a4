"""MathChat's scripted user, with the real sandbox."""

import pytest

from lightning_cohort import Problem
from lightning_cohort.data import read_problems
from lightning_cohort.tasks import MathChatTask
from tests.tasks.playing import episodes_of, play

pytestmark = pytest.mark.bubblewrap


def block(code):
    return f"```python\n{code}\n```"


def chat(*replies, **options):
    """What the user said to each reply, and the scores."""
    script = iter(replies)
    [episode], _ = episodes_of(
        MathChatTask(**options), [Problem("?", "1/2")], lambda _: next(script)
    )
    return [turn.notes.get("response") for turn in episode.turns], episode.scores


def test_a_player_that_reads_its_programs_output_is_right_on_real_problems(public_data):
    wanted = {"unique_id": {"not": {"contains": "/geometry/"}}}
    problems = read_problems({"path": str(public_data / "math500/level5.json"), "filter": wanted})
    assert len(problems) == 121

    def reply(request):
        if len(request.prompt) == 1:
            return block(f"print({request.problem.answer!r})")
        return f"\\boxed{{{request.prompt[-1]['content']}}}"

    scores, _ = play(MathChatTask(), problems[::8], reply)
    assert scores == {"accuracy": 1, "answered": 1, "wrote_code": 1, "corrections": 0, "replies": 2}


def test_code_is_kept_without_its_prints_and_a_failure_keeps_its_imports():
    said, scores = chat(
        block("x = 2\nprint('first')"),
        block("from fractions import Fraction\nx = 5\n1 / 0") + " So \\boxed{3}.",
        "My mistake. " + block("Fraction(1, x)") + block("print(x)"),
        "\\boxed{0.5}",
    )
    assert said == ["first", "ZeroDivisionError: division by zero", "Fraction(1, 2)\n2", None]
    assert (scores["accuracy"], scores["corrections"]) == (1, 0.25)


def test_what_the_user_says_to_each_kind_of_trouble():
    troubles = ["y = 1", "print('x' * 2001)", "while True: pass", "print(z)", "print(z)"]
    said, scores = chat("Hm. \\boxed{}", *map(block, troubles), "Hm.", rounds=6, time_limit=0.3)
    starts = [
        "Go on.",
        "The code gave no",
        "The output is too",
        "The program took",
        "Your code keeps",
    ]
    assert [text[: len(start)] for text, start in zip(said, starts, strict=False)] == starts
    assert said[5].startswith("NameError") and said[5].endswith("Try another way.")
    assert (said[6], scores["accuracy"], scores["answered"], scores["replies"]) == (None, 0, 0, 7)


def test_a_wrong_box_ends_the_chat_and_sympy_is_there():
    said, scores = chat(block("import sympy\nprint(sympy.sqrt(8))"), "\\boxed{2}")
    assert (said[0], scores["accuracy"], scores["answered"]) == ("2*sqrt(2)", 0, 1)


def test_output_that_is_quoted_in_a_fence_is_not_code():
    said, scores = chat("```\nprint(1 / 2)\n```", "It gave:\n```\n0.5\n```\nSo \\boxed{0.5}.")
    assert (said, scores["accuracy"]) == (["0.5", None], 1)
