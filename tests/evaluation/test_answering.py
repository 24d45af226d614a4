"""Validation scores the answers that `predict` and `serve` give."""

import json
from collections import Counter
from statistics import fmean

import pytest
from lightning.pytorch.callbacks import EarlyStopping
from transformers import AutoModelForCausalLM, AutoTokenizer

from lightning_cohort import CohortError, Episode, Problem, Request, RunReport, predict
from lightning_cohort.analysis.recommendation import recommend
from lightning_cohort.cli import main
from lightning_cohort.core.event_loop import resolve
from lightning_cohort.methods import CoRL
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.serving.loading import loaded
from lightning_cohort.serving.protocol import ChatRequest
from tests import tiny

pytestmark = pytest.mark.slow

# One question is there three times, as it is where questions differ only in their pictures.
VAL = [Problem(f"{min(n, 21) * 37}?", str(n % 2), id=str(n)) for n in range(24)]


class NoAnswer(tiny.HighFirst):
    def rollout(self, problems, generate):
        return super().rollout(problems, generate)

    def teams(self):
        return {"debate": self.policies}


class Debate(NoAnswer):
    """It leaves single policies to the default."""

    def answer(self, problems, generate, teams, samples):
        episodes = [Episode(problem) for problem in problems]
        for team, members in teams.items():
            if len(members) == 1:
                continue
            for episode in episodes:
                said = ""
                for name in (*members, members[0]):
                    prompt = episode.problem.question + said
                    [turns] = generate([Request(name, episode.problem, prompt=prompt, n=samples)])
                    episode.turns += turns
                    said = turns[0].text
                episode.finals[team] = turns
        return episodes


METHODS = {"ensemble": lambda: CoRL(3), "b+a": tiny.short_agon, "debate": Debate}


def fit(folder, pair, method, **validation):
    options = {"task": tiny.FirstByte(), "data": {"val": VAL}, "rollout": {"max_new_tokens": 2}}
    options["optimizer"] = {"lr": 0.05}
    tiny.fit(folder, pair, steps=1, method=method, validation=validation, **options)
    return read_metrics(folder / "metrics.csv")[1]


def transcript(folder):
    lines = (folder / "transcripts/val-000001.jsonl").read_bytes().splitlines()
    return [*map(json.loads, lines)]


@pytest.mark.parametrize("validation", [{}, {"temperature": 0.8, "samples": 3}], ids=str)
@pytest.mark.parametrize("team", METHODS)
def test_the_logged_accuracy_is_that_of_predicts_rows(pair, tmp_path, team, validation):
    logged = fit(tmp_path, pair, METHODS[team](), **validation)
    turns = transcript(tmp_path)
    for name in ("b", team):
        rows = predict(tmp_path, VAL, team=name)
        assert fmean(row["correct"] for row in rows) == pytest.approx(
            logged[f"val/{name}/accuracy"]
        )
        for number, row in enumerate(rows):
            finals = [t for t in turns if t["episode"] == number and name in t["teams"]]
            assert row["reply"] in [turn["text"] for turn in finals]
            votes = Counter(turn["answer"] for turn in finals if turn["answer"] is not None)
            assert row.get("votes", votes) == votes
            assert len(finals) == (6 if name == "ensemble" else 1)
            default = 1.0 if name == "ensemble" else 0.0
            assert {t["temperature"] for t in finals} == {validation.get("temperature", default)}
    assert (f"val/{team}/pass_at_k" in logged) == bool(validation)


def test_samples_add_the_sampled_scores_and_leave_accuracy_greedy(pair, tmp_path):
    plain, both = (fit(tmp_path / str(k), pair, CoRL(3), samples=k) for k in (None, 4))
    means = fit(tmp_path / "means", pair, CoRL(3), samples=4, average_samples=True)
    assert {
        k: both[k] for k in plain if not k.startswith(("time", "memory"))
    }.items() <= plain.items()
    for key in ("a/accuracy", "b/answered", "ensemble/accuracy"):
        assert both["val/" + key.replace("/", "/sampled_")] == means[f"val/{key}"]
    assert both["val/ensemble/maj_at_k"] == means["val/ensemble/maj_at_k"]
    summary = " ".join(RunReport(tmp_path / "4").summary().split())
    for text in (
        "Scores on data.val, 24 problems",
        "a accuracy greedy",
        "ensemble accuracy vote of 6 at temperature 1",
        "a sampled_accuracy mean of 4 at temperature 1",
        "a pass_at_k any of 4 at temperature 1",
    ):
        assert text in summary
    best = json.loads((tmp_path / "4/best/a/score.json").read_text())
    rows = read_metrics(tmp_path / "4/metrics.csv").values()
    assert best["accuracy"] == pytest.approx(max(row["val/a/accuracy"] for row in rows))
    assert (best["decoding"], best["problems"]) == ("greedy", 24)


def test_a_cascade_reads_the_draft_that_its_drafter_was_scored_on(pair, tmp_path, monkeypatch):
    fit(tmp_path, pair, tiny.short_agon())
    jobs, sample = [], TransformersEngine.sample
    monkeypatch.setattr(
        TransformersEngine, "sample", lambda self, *a: jobs.extend(a[0]) or sample(self, *a)
    )
    main(["validate", f"-c={tmp_path}/config.yaml"])
    assert len(jobs) == 4 * len(VAL)


@pytest.mark.parametrize("is_monitored", [False, True])
def test_a_vote_is_scored_first_and_last_unless_a_callback_monitors(pair, tmp_path, is_monitored):
    callbacks = [EarlyStopping("val/ensemble/accuracy", mode="max")] if is_monitored else []
    options = {"method": CoRL(2), "task": tiny.FirstByte(), "validation": {"samples": 2}}
    trainer = {"val_check_interval": 1, "callbacks": callbacks}
    tiny.fit(tmp_path, pair, data={"val": VAL[:2]}, trainer=trainer, **options)
    rows = read_metrics(tmp_path / "metrics.csv").values()
    assert all("val/a/accuracy" in row for row in rows)
    assert ["val/ensemble/accuracy" in row for row in rows] == [True, is_monitored, True]
    said = str(recommend(RunFolder(tmp_path).scores_at(1)))
    assert ("left out ensemble" in said) != is_monitored


def test_validate_ranks_the_vote_of_an_interrupted_run(pair, tmp_path, capsys):
    options = {"method": CoRL(2), "task": tiny.FirstByte(), "data": {"val": VAL[:2]}}
    trainer = {"val_check_interval": 1, "callbacks": [tiny.Crash(1)]}
    with pytest.raises(tiny.Crash.Error):
        tiny.fit(tmp_path, pair, trainer=trainer, **options)
    for is_left_out in (True, False):
        capsys.readouterr()
        predict(tmp_path, ["Why?"])
        for text in (capsys.readouterr().err, RunReport(tmp_path).summary()):
            assert "The gap to" in text and ("left out ensemble" in text) == is_left_out
        main(["validate", f"-c={tmp_path}/config.yaml", "--ckpt_path=last"])


def test_serve_and_a_merged_model_answer_as_predict_does(pair, tmp_path):
    fit(tmp_path, pair, CoRL(3))
    rows = predict(tmp_path, VAL[:4], team="a")
    chats = [[{"role": "user", "content": row["question"]}] for row in rows]
    with loaded(str(tmp_path), {}) as answerer:
        replies = resolve(answerer.answer(ChatRequest(model="a", messages=x)) for x in chats)
        votes = resolve(
            answerer.answer(ChatRequest(model="ensemble", messages=x, seed=0)) for x in chats
        )
    assert [reply.text for reply in replies] == [row["reply"] for row in rows]
    assert max(sum(reply.details["votes"].values()) for reply in votes) == 6
    assert any(4 in reply.details["votes"].values() for reply in votes)

    main(["export", str(tmp_path), "--policy=a", "--merge", f"--output={tmp_path / 'out'}"])
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    for chat, row in zip(chats, rows, strict=True):
        given = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        ids = model.generate(**given, max_new_tokens=2)[0, given["input_ids"].shape[1] :]
        assert tokenizer.decode(ids, skip_special_tokens=True) == row["reply"]


def test_a_merged_model_samples_at_the_recipes_temperature(llama, tmp_path):
    tiny.fit(tmp_path, {"a": llama}, steps=1, validation={"temperature": 0.6, "top_p": 0.9})
    main(["export", str(tmp_path), "--merge", f"--output={tmp_path / 'out'}"])
    config = json.loads((tmp_path / "out/generation_config.json").read_text())
    assert {"do_sample": True, "temperature": 0.6, "top_p": 0.9}.items() <= config.items()
    assert "temperature 0.6 and top_p 0.9" in (tmp_path / "out/README.md").read_text()


class Router(NoAnswer):
    """Its team answers with whichever policy its state and its step name."""

    offset = 0

    def score(self, episodes):
        super().score(episodes)
        self.offset = 1

    def state_dict(self):
        return {"offset": self.offset}

    def load_state_dict(self, state_dict):
        self.offset = state_dict["offset"]

    def answer(self, problems, generate, teams, samples):
        leader = self.policies[self.offset * self.step]
        return super().answer(problems, generate, {team: [leader] for team in teams}, samples)


def test_a_team_is_deployed_with_its_methods_state(pair, tmp_path):
    fit(tmp_path, pair, Router())
    scored = [turn for turn in transcript(tmp_path) if "debate" in turn["teams"]]
    assert {turn["policy"] for turn in scored} == {"b"}
    rows = predict(tmp_path, VAL, team="debate")
    chats = [[{"role": "user", "content": problem.question}] for problem in VAL]
    with loaded(str(tmp_path), {}) as answerer:
        served = resolve(answerer.answer(ChatRequest(model="debate", messages=x)) for x in chats)
    assert [x["reply"] for x in rows] == [x["text"] for x in scored] == [x.text for x in served]


@pytest.mark.parametrize("size", [1, 2])
def test_a_team_with_a_protocol_and_no_answer_is_refused_before_it_trains(pair, tmp_path, size):
    pair = dict([*pair.items()][:size])
    with pytest.raises(CohortError, match=r"team 'debate', but no `answer`"):
        fit(tmp_path, pair, NoAnswer())
    assert not list(tmp_path.iterdir())


def test_an_answer_that_leaves_out_its_team_is_named(pair, tmp_path):
    class Forgetful(NoAnswer):
        def answer(self, problems, generate, teams, samples):
            return [Episode(problem) for problem in problems]

    with pytest.raises(CohortError, match=r"answer gave no reply for the team 'debate'"):
        fit(tmp_path, pair, Forgetful())
