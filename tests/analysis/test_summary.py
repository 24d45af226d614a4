"""What `fit`, `validate`, `compare`, the report, the card and `predict` say of one run."""

import csv
import json
import re

import pytest

from lightning_cohort import Problem, RunReport, predict
from lightning_cohort.analysis.recommendation import recommend
from lightning_cohort.analysis.summary import summarize
from lightning_cohort.cli import main
from lightning_cohort.evaluation.decoding import DecodedAs
from lightning_cohort.methods import GRPO, CoRL
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.run.scores import Scores
from tests import tiny
from tests.fake_runs import right
from tests.reports import page_data


def scores(values, step=2, weights=None, decodings=None, **more):
    names = {key.partition("/")[0] for key in values}
    decodings = dict.fromkeys(names, DecodedAs()) | (decodings or {})
    measurement = {"temperature": 0.0, "reward_funcs": weights or {}}
    clusters = [*map(str, range(100))]
    return Scores("val", step, True, measurement, {}, clusters, values, ["team"], decodings, **more)


def test_every_account_of_a_run_has_the_same_figures_and_caveats(pair, tmp_path, capsys):
    val = [Problem(f"{n * 37}?", str(n % 2), fields={"cluster": n // 2}) for n in range(30)]
    options = {"method": CoRL(3), "task": tiny.FirstByte(), "optimizer": {"lr": 0.05}}
    tiny.fit(run := tmp_path / "run", pair, data={"train": val[:6], "val": val}, **options)
    texts = {"fit": capsys.readouterr().out, "summary": RunReport(run).summary()}
    main(["compare", str(run), f"--output={tmp_path / 'table.csv'}"])
    texts["compare"] = capsys.readouterr().out
    main(["validate", f"-c={run}/config.yaml", "--ckpt_path=last", "--compare=true"])
    texts["validate"] = capsys.readouterr().out
    page = page_data(run)
    texts["report"] = json.dumps(page["answer"])
    logged = read_metrics(run / "metrics.csv")
    rows = {row["team"]: row for row in csv.DictReader((tmp_path / "table.csv").open())}
    for team, row in rows.items():
        own = dict(texts)
        if team != "ensemble":
            main(["export", str(run), f"--policy={team}", f"--output={tmp_path / team}"])
            own["card"] = (tmp_path / team / "README.md").read_text()
        for end in ("", "_low", "_high"):
            assert float(row[f"score{end}"]) == pytest.approx(
                logged[2][f"val/{team}/accuracy{end}"], abs=1e-6
            )
        gain = "{:+z.3f} [{:+.3f}, {:+.3f}]".format(
            *(float(row[f"gain{end}"]) for end in ("", "_low", "_high"))
        )
        for name, text in own.items():
            wanted = gain, f"{float(row['score']):.3f}", row["decoded_as"], "30 problems"
            for part in (*wanted, "6 of the 30 questions of data.val are in data.train too"):
                assert part in text, name
    assert "data.train too" in rows["a"]["caveats"]

    capsys.readouterr()
    best = max(rows, key=lambda team: float(rows[team]["score"]))
    assert predict(run, ["Why?"])[0]["team"] == best
    sentence = str(recommend(RunReport(run)._folder.latest_scores()))
    assert sentence.startswith(f"{best}, whose accuracy")
    for text in (texts["fit"], texts["summary"], capsys.readouterr().err):
        assert sentence in text
    assert sentence.replace("data.val", "the validation set") in texts["report"]

    main(["export", str(run), "--policy=a", "--best", f"--output={tmp_path / 'best'}"])
    card, line = (tmp_path / "best/README.md").read_text(), re.search("Best of a.*", texts["fit"])
    for text in (card, line[0], (run / "best/a/score.json").read_text()):
        assert "picked on these same problems" in text
    assert "picked on" not in (tmp_path / "a/README.md").read_text()


@pytest.mark.parametrize(
    ("counts", "team", "sureness"),
    [
        ((90, 60, 82), "a", "may be chance."),
        ((90, 85, 50), "a", "may be chance: its interval does not allow for picking the best of 3"),
        ((50, 60, 90), "team", "is a clear lead"),
        ((50, 60, 60), "b", "may be chance"),
    ],
)
def test_the_best_is_recommended_and_a_policy_wins_a_tie(counts, team, sureness):
    a, b, both = map(right, counts)
    found = recommend(scores({"team/accuracy": both[::-1], "a/accuracy": a, "b/accuracy": b}))
    assert found.team == team
    assert sureness in str(found) and "picked on these same problems" in str(found)


def test_a_penalty_is_better_when_it_falls():
    def with_penalties(a, b, step):
        values = {"a/rewards/rude": right(a), "b/rewards/rude": right(b), "a/turns": right(a)}
        return scores(values, step, {"rude": -1}, best_metric="rewards/rude")

    before, after = with_penalties(50, 50, 0), with_penalties(90, 10, 2)
    assert [line.verdict for line in summarize([(before, after)]).lines] == [
        *("worse (one seed)", "higher (one seed)", "better (one seed)")
    ]
    assert recommend(after).team == "b"


def test_a_vote_of_another_size_is_no_gain():
    values = {"a/accuracy": right(50), "team/accuracy": right(50)}
    before = scores(values, 0, decodings={"team": DecodedAs(1.0, 1.0, 4, "vote")})
    after = scores(values, decodings={"team": DecodedAs(1.0, 1.0, 16, "vote")})
    assert [line.gain is None for line in summarize([(before, after)]).lines] == [False, True]


def test_a_gain_over_only_some_of_the_problems_is_explained():
    def summary(then, now):
        rest = [None] * 97
        before, after = ({"a/accuracy": right(50), "a/fabricated": x + rest} for x in (then, now))
        return summarize([(scores(before, 0), scores(after))])

    partial = summary([1.0, 0.0, None], [0.0, None, 0.0])
    assert partial.lines[1].gain.mean == -1
    assert "only some of the problems" in str(partial)
    assert "only some of the problems" not in str(summary([1.0, 0.0, None], [0.0, 0.0, None]))


def test_the_best_of_many_validations_needs_a_larger_gain():
    pairs = [(scores({"a/accuracy": right(50)}, 0), scores({"a/accuracy": right(57)}))]
    assert [summarize(pairs, picked_among=n).lines[0].verdict for n in (1, 11)] == [
        *("better (one seed)", "unclear")
    ]


def test_an_edit_between_resumes_is_no_gain(llama, tmp_path, capsys):
    def fit(steps, value):
        def reward(completions, **_):
            return [value] * len(completions)

        options = {"data": {"val": tiny.problems(20)}, "allow_changes": ["max_steps"]}
        method = GRPO(reward_funcs=[reward])
        tiny.fit(tmp_path, {"a": llama}, steps=steps, ckpt_path="last", method=method, **options)
        return "".join(capsys.readouterr())

    fit(1, 0.0)
    assert "step 0" in fit(2, 0.0).partition("Scores on")[2]
    printed = fit(3, 1.0)
    main(["compare", str(tmp_path)])
    compared = capsys.readouterr().out
    assert "reward_funcs.reward's code changed" in printed
    assert "resumed after an edit to the code of reward_funcs.reward" in compared
    assert "better" not in printed + compared
    assert json.loads((tmp_path / "best-until-step-3/a/score.json").read_text())["reward"] == 0
