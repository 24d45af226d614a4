import json

import pytest

from lightning_cohort import CohortError, RunReport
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
