import json

import pytest
import yaml

import lightning_cohort
from lightning_cohort import CohortError, Problem
from lightning_cohort.cli import main
from lightning_cohort.evaluation import predictions
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.run.metrics_file import read_metrics
from tests import tiny


def rows(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


@pytest.fixture(scope="module")
def run(llama, tmp_path_factory):
    root = tmp_path_factory.mktemp("deploy")
    lines = [json.dumps({"question": f"{n}?", "answer": n % 2}) for n in range(9)]
    (root / "rows.jsonl").write_text("\n".join(lines))
    agon = {"group_size": 4, "challenge_prompt": "{summary}|{problem}"}
    recipe = {
        "trainer": {"max_steps": 2, "default_root_dir": str(root / "run"), "accelerator": "cpu"},
        "model": {
            "policies": {"a": {"model": llama}, "b": {"model": llama}},
            "method": {"class_path": "Agon", "init_args": agon},
            "task": {"class_path": "tests.tiny.FirstByte"},
            "rollout": {"max_new_tokens": 6},
            "optimizer": {"lr": 0.05},
        },
        "data": {"train": str(root / "rows.jsonl"), "val": str(root / "rows.jsonl")},
    }
    (root / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    main(["fit", "--config", str(root / "recipe.yaml")])
    return root / "run"


def command(run, *more):
    questions = f"--questions={run.parent / 'rows.jsonl'}"
    main(["predict", f"--config={run / 'config.yaml'}", "--ckpt_path=last", questions, *more])


def test_predict_gives_the_cascades_draft_and_reply_that_validation_scored(run, tmp_path):
    scores = read_metrics(run / "metrics.csv")[2]
    assert scores["val/a+b/accuracy"] != scores["val/b+a/accuracy"]
    best = max(("a+b", "b+a"), key=lambda team: scores[f"val/{team}/accuracy"])
    command(run, f"--output={tmp_path / 'out.jsonl'}", f"--team={best}")
    found = rows(tmp_path / "out.jsonl")
    turns = rows(run / "transcripts/val-000002.jsonl")
    for key, team in (("reply", best), ("draft", best[0])):
        assert [row[key] for row in found] == [t["text"] for t in turns if team in t["teams"]]
    assert sum(row["correct"] for row in found) == round(9 * scores[f"val/{best}/accuracy"])
    [first] = lightning_cohort.predict(run, [Problem("0?", "0", id=found[0]["id"])], team=best)
    assert first == found[0]


def test_predict_answers_with_the_runs_checkpoint_unless_told_otherwise(run, capsys):
    command(run)
    trained = capsys.readouterr().out
    main(["predict", f"--config={run / 'config.yaml'}", f"--questions={run.parent / 'rows.jsonl'}"])
    assert capsys.readouterr().out == trained


def test_validate_lists_both_directions_and_each_policy(run, capsys):
    main(["validate", f"--config={run / 'config.yaml'}"])
    lines = capsys.readouterr().out.partition("\n\n")[0].splitlines()[2:]
    assert [line.split()[0] for line in lines] == ["a", "b", "a+b", "b+a"]


def test_one_policy_can_vote_alone(run):
    [row] = lightning_cohort.predict(run, ["Why?"], team="b", samples=9)
    assert row["votes"][row["answer"]] == max(row["votes"].values())
    assert len(row["votes"]) == 2  # A vote is sampled, though single replies are greedy.
    assert not {"draft", "label"} & row.keys()


def test_rows_are_written_as_they_come_and_never_overwritten(run, tmp_path, monkeypatch, capsys):
    output, seen, answer = tmp_path / "out.jsonl", [], Collector.evaluate
    monkeypatch.setattr(predictions, "BATCH_SIZE", 4)
    monkeypatch.setattr(
        Collector, "evaluate", lambda *args: seen.append(len(rows(output))) or answer(*args)
    )
    command(run, f"--output={output}")
    assert seen == [0, 4, 8]
    with pytest.raises(SystemExit):
        command(run, f"--output={output}")
    assert "out.jsonl exists" in capsys.readouterr().err
    assert len(rows(output)) == 9


def test_it_builds_no_trainer(run, monkeypatch):
    monkeypatch.setattr(Recipe, "trainer", lambda *_: pytest.fail("a Trainer"))
    assert lightning_cohort.predict(run, ["Why?"])


def test_mistakes(run, tmp_path):
    with pytest.raises(CohortError, match="no config"):
        lightning_cohort.predict(tmp_path, ["Why?"])
    with pytest.raises(CohortError, match=r"Did you mean 'a\+b'"):
        lightning_cohort.predict(run, ["Why?"], team="a-b")


def test_predict_moves_a_fitted_module_back_to_its_device(pair, tmp_path, monkeypatch):
    """Lightning ends `fit` by moving the module to the CPU."""
    module, _ = tiny.fit(tmp_path, pair, steps=1)
    events, answer = [], Collector.evaluate
    monkeypatch.setattr(module.cohort, "to", events.append)
    monkeypatch.setattr(Collector, "evaluate", lambda *a: events.append("sample") or answer(*a))
    trainer = lightning_cohort.CohortTrainer(accelerator="cpu")
    trainer.predict(module, [Problem("?")], team="a")
    assert events == [trainer.strategy.root_device, "sample"]
