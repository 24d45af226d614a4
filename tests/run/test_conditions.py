"""Scores from before and after a resume are compared only if they were measured alike."""

import json

import pytest

from lightning_cohort import CohortError
from lightning_cohort.analysis.report.run_report import RunReport
from lightning_cohort.cli import main
from lightning_cohort.data import datamodule
from lightning_cohort.evaluation.conditions import changes, first_and_last
from lightning_cohort.evaluation.health import declines
from lightning_cohort.methods import Agon
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.tasks import MathTask
from tests import tiny

pytestmark = pytest.mark.slow


def fit(folder, llama, steps, policy=None, trainer=None, problems=2, **model):
    data, trainer = {"val": tiny.problems(problems)}, {"val_check_interval": 1} | (trainer or {})
    allowed = ["max_steps", "data.val", "a.prompt", "a.quantization"]
    model = {"allow_changes": allowed, "validation": {"samples": 2}} | model
    policies = {"a": {"model": llama} | (policy or {})}
    tiny.fit(folder, policies, steps=steps, ckpt_path="last", data=data, trainer=trainer, **model)


def best(folder):
    return json.loads((folder / "best/a/score.json").read_text())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"validation": {"temperature": 0.5}}, "temperature was 0.0, and is 0.5"),
        ({"rollout": {"max_new_tokens": 4}}, "max_new_tokens was 6, and is 4"),
        ({"validation": {"samples": 3, "average_samples": True}}, "samples was 1, and is 3"),
        ({"task": MathTask(time_limit=9.0)}, "task.time_limit was 5.0, and is 9.0"),
        ({"problems": 3}, "data.val changed"),
        ({"policy": {"system_prompt": "Be brief."}}, "a.prompt changed"),
        ({"policy": {"quantization": "nf4"}}, "a.quantization was None, and is 'nf4'"),
        ({"optimizer": {"lr": 1e-3}}, None),
        ({"rollout": {"temperature": 0.5, "top_p": 0.9}, "validation": {"samples": 3}}, None),
    ],
)
def test_a_resume_under_other_conditions_starts_a_new_comparison(
    tmp_path, llama, capsys, change, reason
):
    fit(tmp_path, llama, 1)
    before = (tmp_path / "best/a/score.json").read_text()
    capsys.readouterr()
    fit(tmp_path, llama, 3, **change)
    printed = capsys.readouterr()
    main(["export", str(tmp_path), f"--output={tmp_path / 'out'}"])
    card = (tmp_path / "out/README.md").read_text()
    for text in (printed.out + printed.err, RunReport(tmp_path).summary(), card):
        assert ("step 0" in text) == (reason is None)
        assert reason in text if reason else "cannot be compared" not in text
    if reason:
        assert best(tmp_path)["step"] >= 2
        assert (tmp_path / "best-until-step-2/a/score.json").read_text() == before


def test_scoring_only_a_part_of_the_problems_is_another_condition(tmp_path, llama, monkeypatch):
    monkeypatch.setattr(datamodule, "BATCH_SIZE", 1)
    fit(tmp_path, llama, 1)
    fit(tmp_path, llama, 2, trainer={"limit_val_batches": 1})
    assert "problems scored was 2, and is 1" in RunReport(tmp_path).summary()


def test_another_challenge_prompt_is_another_condition(tmp_path, llama):
    for steps, prompt in enumerate(["{problem} {summary}", "{summary} {problem}"], 1):
        fit(tmp_path, llama, steps, method=Agon(2, self_refine=True, challenge_prompt=prompt))
    assert "the method's prompt changed" in RunReport(tmp_path).summary()


def test_a_return_to_earlier_conditions_brings_back_their_best(tmp_path, llama):
    fit(tmp_path, llama, 1)
    unbeaten = best(tmp_path) | {"accuracy": 1.0}
    (tmp_path / "best/a/score.json").write_text(json.dumps(unbeaten))
    weights = (tmp_path / "best/a/adapter_model.safetensors").read_bytes()
    fit(tmp_path, llama, 2, validation={"temperature": 1})
    assert best(tmp_path)["step"] == 2
    fit(tmp_path, llama, 3)
    assert best(tmp_path) == unbeaten
    assert (tmp_path / "best/a/adapter_model.safetensors").read_bytes() == weights
    assert json.loads((tmp_path / "best-until-step-3/a/score.json").read_text())["step"] == 2


def test_a_fall_across_a_change_is_no_decline():
    rows = {
        n: {"val/a/accuracy": x, "val/a/accuracy_high": x + 0.1}
        for n, x in enumerate([0.9, 0.5, 0.1])
    }
    assert [step for step, _ in declines(rows, "a", {})] == [1]
    assert [step for step, _ in declines(rows, "a", {0: {"samples": 1}, 1: {"samples": 2}})] == [2]


def test_scores_with_no_conditions_are_compared_only_with_each_other():
    assert first_and_last([0, 2, 4], {}) == [0, 4]
    assert first_and_last([0, 2, 4, 6], {4: {"samples": 2}}) == [4, 6]
    [sentence] = changes([0, 2, 4, 6], {4: {"samples": 2}})
    assert "at step 4 cannot be compared with those at step 2" in sentence


def test_damaged_conditions_are_named(tmp_path):
    (tmp_path / "conditions.json").write_text("[")
    with pytest.raises(CohortError, match=r"conditions\.json is damaged"):
        RunFolder(tmp_path).check_files([])
