import json
import os

import pytest

from lightning_cohort import CohortError, RunReport
from lightning_cohort.analysis.report.curves import panels
from lightning_cohort.analysis.report.page import page_text
from lightning_cohort.core.masking import register_environment
from tests import tiny


@pytest.fixture(scope="module")
def report(llama, tmp_path_factory):
    folder, pair = tmp_path_factory.mktemp("run"), {"a": llama, "b": llama}
    options = {"method": tiny.short_agon(), "task": tiny.FirstByte()}
    tiny.fit(folder, pair, data={"train": tiny.problems(2), "val": tiny.problems(4)}, **options)
    return RunReport(folder)


def test_the_summary_has_the_first_and_last_scores_and_the_warnings(report):
    [row] = [x for x in report.summary().splitlines() if x.split()[:2] == ["a+b", "accuracy"]]
    expected = [f"{report.metrics[step]['val/a+b/accuracy']:.3f}" for step in (0, 2)]
    assert row.split()[3:9:3] == expected
    assert "warning: step 1: policy 'a' had" in report.summary()


def test_a_run_with_no_validation_claims_no_score(pair, tmp_path):
    tiny.fit(tmp_path, pair, steps=1)
    assert RunReport(tmp_path).summary().startswith("Accuracy is unknown")
    assert "reward" in [axes.get_title() for axes in RunReport(tmp_path).plot().axes]
    assert list(panels({"": RunReport(tmp_path).metrics})) == ["Training"]


def test_whatever_a_method_logs_is_in_its_section():
    own = ["train/a/own", "train/mine/accuracy", "train/spread"]
    usual = ["train/a/lr", "train/a/accuracy", "train/a/rewards/f", "train/tokens", "epoch"]
    found = panels({"": {1: dict.fromkeys([*own, *usual], 1.0)}})
    assert {title: list(lines) for title, lines in found["The method"].items()} == {
        "own": ["a"],
        "accuracy": ["mine"],
        "spread": [""],
    }
    assert list(found["Training"]) == ["accuracy", "epoch", "lr", "rewards/f", "tokens"]


class Worried(tiny.HighFirst):
    def metric_warnings(self, history, max_steps):
        yield f"worry {max(history)} about {os.environ['WORRY']}"


def test_a_methods_warnings_are_stored_masked_and_once_each(
    llama, tmp_path, monkeypatch, crashes_are_kills
):
    monkeypatch.setenv("WORRY", "a private matter")
    register_environment("${oc.env:WORRY}", "a private matter", "model.method.topic")
    options = {"steps": 3, "method": Worried(), "ckpt_path": "last"}
    with pytest.raises(tiny.Crash.Error):
        tiny.fit(tmp_path, {"a": llama}, trainer={"callbacks": [tiny.Crash(2)]}, **options)
    assert "worry 1" in RunReport(tmp_path).summary()
    tiny.fit(tmp_path, {"a": llama}, **options)
    worries = [text for text in RunReport(tmp_path).warnings() if "worry" in text]
    assert worries == [f"step {n}: worry {n} about ${{oc.env:WORRY}}" for n in (1, 2, 3)]
    assert worries[-1] in page_text([tmp_path], 0)


def test_the_plot_draws_the_metrics(report):
    [axes] = [axes for axes in report.plot().axes if axes.get_title() == "accuracy"]
    drawn = [list(line.get_ydata()) for line in axes.lines]
    assert [report.metrics[n]["val/a/accuracy"] for n in (0, 2)] in drawn
    with pytest.raises(CohortError, match="Did you mean 'Training'"):
        report.plot("training")


def test_transcripts_show_a_draft_and_the_reply_to_it(report):
    lines = (report.path / "transcripts/train-000001.jsonl").read_bytes().splitlines()
    turns = [turn for turn in map(json.loads, lines) if turn["episode"] == 0]
    challenge = next(turn for turn in turns if turn["parent"] == 0)
    draft, reply = report.transcripts(problems=1, step=1).split("\n\n--- ")[1:]
    for shown, turn in ((draft, turns[0]), (reply, challenge)):
        head, _, text = shown.partition("\n")
        assert head.startswith(f"{turn['policy']}, {turn['role']}")
        assert head.endswith(f"reward {turn['reward']:.3g}")
        assert text.split() == turn["text"].split()
    with pytest.raises(CohortError, match="The last step is 2"):
        report.transcripts(step=3)
