"""The debate and the proposer with its solver: their rewards, their answers and their recipes."""

from pathlib import Path

import pytest

import lightning_cohort
from examples.debate import Debate
from examples.proposer_solver import ProposerSolver
from lightning_cohort import Problem
from lightning_cohort.cli import main
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.run.transcripts import read_turns
from lightning_cohort.tasks import Task
from tests import tiny

EXAMPLES = Path(__file__).parents[1] / "examples"


class LastCharacter(Task):
    def extract(self, text, problem):
        return None if text[-1] == "-" else text[-1]


class AnyQuestion(ProposerSolver):
    """Random weights write no tags."""

    pattern = r"(?s).+"


def bound(method, policies, reply):
    method.bind(policies, LastCharacter())
    return method, tiny.scripted_generate(method.task, reply)


@pytest.mark.parametrize("name", ["debate", "proposer_solver"])
def test_it_is_under_60_lines(name):
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 60


def debaters(request, index):
    """In debate 0, only a opens with 1, and both close with it. In debate 1, only b closes so."""
    if request.role != "closing":
        return f"debate {index} says {'1' if (request.policy, index) == ('a', 0) else '2'}"
    return "1" if "debate 0" in request.prompt or request.policy == "b" else "2"


def test_an_opening_earns_for_itself_and_for_the_closings_of_its_own_debate():
    method, generate = bound(Debate(2), ["a", "b"], debaters)
    episodes = method.rollout([Problem("Which?", "1"), Problem("Which else?", "2")], generate)
    method.score(episodes)
    first, second = (
        {(group[0].policy, group[0].role): [t.reward for t in group] for group in e.groups()}
        for e in episodes
    )
    assert first["a", "opening"] == [2, 0.5] and first["b", "opening"] == [1, 0.5]
    assert first["a", "closing"] == [1, 0] and first["b", "closing"] == [1, 1]
    assert second["a", "opening"] == [0, 1.5] and second["b", "opening"] == [1, 1.5]
    last = generate.requests[-1]
    assert last.quote == "a: debate 1 says 2\n\nb: debate 1 says 2" and last.quote in last.prompt
    assert last.prompt.endswith("Which else?")


def test_a_debates_closings_are_its_answer_and_a_policy_alone_replies_once():
    method, generate = bound(Debate(), ["a", "b"], debaters)
    [alone] = method.answer([Problem("Which?")], generate, {"b": ["b"]}, 1)
    assert len(generate.requests) == 1 and alone.finals == {"b": alone.turns}
    [episode] = method.answer([Problem("Which?")], generate, method.teams(), 1)
    finals = [(turn.policy, turn.role, turn.answer) for turn in episode.finals["debate"]]
    assert finals == [("a", "closing", "1"), ("b", "closing", "1")]


def test_a_question_earns_for_splitting_the_solver_who_learns_only_from_a_fair_majority():
    # For each question: the solver's answers, the proposer's reward, and the solver's rewards
    expected = {
        "What is the sum of 2 and 3?": ("11123", 0.4 - 2 / 7, [1, 1, 1, 0, 0]),
        "What is the sum of 2 and 4?": ("1111-", 0.2 - 2 / 7, [1, 1, 1, 1, 0]),
        "Too easy": ("11111", 0 - 1 / 7, [None] * 5),
        "Far too hard, this": ("1----", 0.2 - 1 / 7, [None] * 5),
        "A tie": ("11223", 0.4 - 1 / 7, [None] * 5),
        "Unanswered": ("-----", 0 - 1 / 7, [None] * 5),
        "Narrowly won": ("11234", 0.4 - 1 / 7, [1, 1, 0, 0, 0]),
    }
    written = [f"Here: <question> {question}</question>" for question in expected]
    proposals = iter([*written, "No tags", "<question> </question>", "<question>Cut off"])

    def reply(request, index):
        is_proposer = request.policy == "p"
        return next(proposals) if is_proposer else expected[request.problem.question][0][index]

    method, generate = bound(ProposerSolver(5), ["p", "s"], reply)
    episodes = method.rollout([Problem("", id="made-1"), Problem("", id="made-2")], generate)
    method.score(episodes)
    earned = [turn.reward for episode in episodes[:2] for turn in episode.turns]
    assert earned == pytest.approx([reward for _, reward, _ in expected.values()] + [-1] * 3)
    solved = {e.problem.question: [turn.reward for turn in e.turns] for e in episodes[2:]}
    assert solved == {question: rewards for question, (*_, rewards) in expected.items()}
    assert all(episode.problem.answer is None for episode in episodes)  # A vote is no label.


def fit(name, policies, model, *flags):
    """Train by an example's own recipe, and return the metrics of its one step."""
    Path("rows.csv").write_text("question,answer\nWhy?,1\nHow?,0\n")
    small = [f"--model.policies.{policy}.model={model}" for policy in policies]
    small += ["--model.task=tests.tiny.FirstByte", "--model.rollout.max_new_tokens=4"]
    small += ["--trainer.max_steps=1", "--trainer.accelerator=cpu", "--data.batch_size=2"]
    small += ["--trainer.default_root_dir=run", "--data.val=rows.csv"]
    main(["fit", f"--config={EXAMPLES / name}.yaml", *small, *flags])
    metrics = read_metrics(Path("run/metrics.csv"))[1]
    assert min(metrics[f"train/{policy}/grad_norm"] for policy in policies) > 0
    return metrics


def final_turns(team):
    turns = read_turns(Path("run/transcripts/val-000001.jsonl"))
    return [turn for turn in turns if team in turn["teams"] and turn["episode"] == 0]


@pytest.mark.slow
def test_debaters_train_and_predict_as_they_were_validated(roomy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    metrics = fit("debate", ["ann", "bob", "cy"], roomy, "--data.train=rows.csv")
    finals = final_turns("debate")
    assert [turn["role"] for turn in finals] == ["closing"] * 3
    rows = lightning_cohort.predict("run", "rows.csv", team="debate")
    assert sum(rows[0]["votes"].values()) == 3 and rows[0]["reply"] in [t["text"] for t in finals]
    assert sum(row["correct"] for row in rows) / 2 == metrics["val/debate/accuracy"]


@pytest.mark.slow
def test_a_proposer_and_a_solver_train_with_no_data_and_the_solver_votes(
    llama, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    lenient = "--model.method=tests.test_examples.AnyQuestion"
    metrics = fit("proposer_solver", ["proposer", "solver"], llama, lenient)
    assert metrics["train/labeled"] == 0
    assert not {"train/solver/accuracy", "train/proposer/answered"} & metrics.keys()
    turns = list(read_turns(Path("run/transcripts/train-000001.jsonl")))
    written = {turn["text"].strip() for turn in turns if turn["policy"] == "proposer"} - {""}
    assert {turn["question"] for turn in turns if turn["policy"] == "solver"} == written
    assert [turn["policy"] for turn in final_turns("vote")] == ["solver"] * 8
    rows = lightning_cohort.predict("run", "rows.csv", team="vote")
    assert sum(row["correct"] for row in rows) / 2 == metrics["val/vote/accuracy"]
