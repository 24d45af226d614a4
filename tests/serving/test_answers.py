import pytest

from lightning_cohort import Problem, predict
from lightning_cohort.methods import TTRL
from lightning_cohort.serving.loading import loaded
from lightning_cohort.serving.protocol import ChatRequest, Reply, completion
from tests import tiny


def request(model, question="Q", **options):
    return ChatRequest(model=model, messages=[{"role": "user", "content": question}], **options)


def test_a_cascade_answers_as_in_predict_and_counts_its_draft(pair, tmp_path):
    tiny.fit(tmp_path, pair, method=tiny.short_agon(), task=tiny.FirstByte())
    questions = [f"Why {n}?" for n in range(4)]
    rows = predict(tmp_path, questions, team="a+b", overrides={"model.validation.temperature": 0})
    with loaded(str(tmp_path), {"model.validation.temperature": "0"}) as answerer:
        *replies, alone = answerer.answer(
            [request(team, q) for team, q in zip(["a+b"] * 4 + ["a"], questions * 2, strict=False)]
        )
    assert [(x.text, x.details["draft"]) for x in replies] == [
        (x["reply"], x["draft"]) for x in rows
    ]
    assert replies[0].completion_tokens > alone.completion_tokens
    assert replies[0].prompt_tokens > 2 * alone.prompt_tokens


class Silent(tiny.FirstByte):
    def read(self, turn, problem):
        pass


def test_columns_come_from_the_request_and_no_answer_is_said(llama, tmp_path, monkeypatch):
    policies = {name: {"model": llama, "answer_prefix": "{sum} ="} for name in "ab"}
    data = {"train": [Problem("Q", fields={"sum": "1"})] * 2}
    tiny.fit(tmp_path, policies, method=TTRL(2), task=tiny.FirstByte(), data=data, steps=1)
    monkeypatch.setattr(tiny.FirstByte, "read", Silent.read)
    with loaded(str(tmp_path), {}) as answerer:
        given = request("ensemble", fields={"sum": "2 + 2"}, seed=3)
        lacking, first, second = answerer.answer([request("a"), given, given])
    assert (lacking.status, '"fields": {"sum": ...}' in lacking.message) == (400, True)
    assert first.text.startswith("2 + 2 =") and first == second
    assert first.details == {"answered": False, "answer": None, "votes": {}}


@pytest.mark.parametrize(
    ("stop", "text", "reason"),
    [(None, "a.b;c", "length"), ([";", "."], "a", "stop"), ("", "a.b;c", "length")],
)
def test_stop_cuts_the_text(stop, text, reason):
    [choice] = completion(request("a", stop=stop), Reply("a.b;c", True, 1, 1, {}))["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, reason)
