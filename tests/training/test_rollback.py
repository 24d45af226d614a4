"""Rollback and early stops, in runs whose held-out accuracy is scripted."""

import json

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping
from safetensors.torch import load_file

import lightning_cohort
from lightning_cohort import CohortDataModule, CohortError, CohortTrainer, RunReport, cli
from lightning_cohort.evaluation import collapse
from lightning_cohort.evaluation.held_out import HeldOutScores
from lightning_cohort.methods import GRPO, CoRewarding
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.metrics_file import read_metrics
from tests import tiny

VAL = tiny.problems(40)


class Script(Callback):
    """`right[policy][step]` is how many held-out problems that step's weights get right."""

    def __init__(self, monkeypatch, **right):
        self.right, self.steps, self.weights, self.moments = right, {}, {}, {}
        monkeypatch.setattr(HeldOutScores, "_graded", lambda _, *args: self.graded(*args))

    def graded(self, turns, problem):
        name = turns[0].policy
        step = self.steps.setdefault(self.digest(name), 0)
        count = self.right[name][step]
        return {} if count is None else {"accuracy": [float(int(problem.answer) < count)]}

    def digest(self, name):
        parameters = self.module.cohort.policies[name].parameters.values()
        return name, sum(parameter.sum().item() for parameter in parameters)

    def setup(self, trainer, pl_module, stage):
        self.module = pl_module

    def on_train_start(self, trainer, pl_module, *_):
        for name in self.right:
            self.steps.setdefault(self.digest(name), trainer.global_step)
        weights = {key: tensor.clone() for key, tensor in pl_module.state_dict().items()}
        self.weights.setdefault(trainer.global_step, weights)

    on_train_batch_end = on_train_start

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        states = (optimizer.state.get(p, {}) for p in optimizer.param_groups[0]["params"])
        self.moments[trainer.global_step] = [
            {key: torch.as_tensor(value).clone() for key, value in state.items()}
            for state in states
        ]


def fit(folder, llama, script, *callbacks, trainer=None, **options):
    trainer = {"val_check_interval": 1, "callbacks": [script, *callbacks]} | (trainer or {})
    defaults = {
        "steps": len(script.right["a"]) - 1,
        "task": tiny.FirstByte(),
        "rollout": {"max_new_tokens": 2},
        "data": {"val": VAL},
        "ckpt_path": "last",
    }
    policies = dict.fromkeys(script.right, llama)
    return tiny.fit(folder, policies, trainer=trainer, **(defaults | options))


def of(name, weights):
    return {key: tensor for key, tensor in weights.items() if key.startswith(f"{name}/")}


def column(folder, key):
    return [row.get(key) for row in read_metrics(folder / "metrics.csv").values()]


def assert_holds(adapter, weights):
    stored = load_file(adapter / "adapter_model.safetensors")
    tiny.assert_identical(stored, {k.split("/")[2]: v for k, v in of("a", weights).items()})


@pytest.mark.parametrize("optimizer", ["adamw", "adamw_8bit"])
def test_a_fall_is_undone_with_half_the_rate_and_a_second_freezes(
    llama, tmp_path, monkeypatch, capsys, optimizer
):
    script = Script(monkeypatch, a=[20, 30, 5, 29, 5, 0, 0], b=[10, 11, 9, 12, 14, 16, 30])
    module, run = fit(tmp_path, llama, script, optimizer={"lr": 0.01, "name": optimizer})
    assert column(tmp_path, "train/a/rolled_back") == [None, 0, 1, 0, 1, None, None]
    assert column(tmp_path, "train/a/lr") == [None, 0.01, 0.01, 0.005, 0.005, None, None]
    tiny.assert_identical(script.moments[2], script.moments[1])
    tiny.assert_identical(of("a", module.state_dict()), of("a", script.weights[1]))
    assert_holds(tmp_path / "adapters/a", script.weights[1])
    assert run.metric("train/b/lr") == [0.01] * 6
    assert all(episode.by("a") for episode in run.batches[-1].episodes)
    # The stored scores are those of the weights that were kept.
    assert column(tmp_path, "val/a/accuracy") == [0.5, 0.75, 0.75, 0.725, 0.75, 0.75, 0.75]
    printed = capsys.readouterr()
    sentence = "went back to its adapter of step 1, because its held-out accuracy went from 0.750"
    assert printed.err.count(sentence) == printed.out.count(sentence) == 2
    assert "so it was frozen" in printed.out


def test_every_account_of_the_run_says_so_and_allows_for_the_pick(llama, tmp_path, monkeypatch):
    script = Script(monkeypatch, a=[20, 26, 21, 22, 20, 2])
    run = tmp_path / "run"
    fit(run, llama, script)
    cli.main(["export", str(run), f"--output={tmp_path / 'out'}"])
    cli.main(["report", str(run)])
    assert_holds(tmp_path / "out", script.weights[1])
    pages = [path.read_text() for path in (tmp_path / "out/README.md", run / "report.html")]
    assert "after 1 step of" in pages[0]
    for text in (*pages, RunReport(run).summary()):
        assert "went back to its adapter of step 1" in text
        assert "was picked on these same problems" in text
        assert "better (one seed)" not in text  # Unpicked, 20 against 26 would be clear.


def test_the_run_ends_once_every_policy_is_frozen(llama, tmp_path, monkeypatch, capsys):
    script = Script(monkeypatch, a=[30, 5, 5, 9, 9, 9])
    for _ in range(2):  # A resume trains no further.
        module, _ = fit(tmp_path, llama, script)
        assert module.global_step == 2
        assert_holds(tmp_path / "adapters/a", script.weights[0])
    assert "Every policy is frozen" in capsys.readouterr().err
    _, run = fit(tmp_path, llama, script, validation={"rollback": False})
    assert run.metric("train/a/lr") == [0.01] * 3


def test_with_rollback_off_the_last_adapter_is_kept(llama, tmp_path, monkeypatch, capsys):
    script = Script(monkeypatch, a=[30, 5, 5])
    fit(tmp_path, llama, script, validation={"rollback": False})
    assert_holds(tmp_path / "adapters/a", script.weights[2])
    assert not (tmp_path / "rollbacks.jsonl").exists()
    cli.main(["export", str(tmp_path), f"--output={tmp_path / 'out'}"])
    lightning_cohort.predict(tmp_path, VAL[:1])
    harm = "clearly worse at step 2 than before training: its accuracy on val changed by -0.625"
    assert capsys.readouterr().err.count(harm) == 2
    assert harm in (tmp_path / "out/README.md").read_text()


def test_a_moving_average_goes_back_with_its_policy(llama, tmp_path, monkeypatch):
    class Taught(CoRewarding):
        def score(self, episodes):
            super().score(episodes)
            tiny.HighFirst().score(episodes)

    script = Script(monkeypatch, a=[20, 30, 5])
    module, _ = fit(tmp_path, llama, script, method=Taught(4, ema_start=0.5))
    assert any("/average/" in key for key in script.weights[1])
    tiny.assert_identical(module.state_dict(), script.weights[1])


SLIGHTLY_WORSE = [30, 23, 23, 23, 23, 23]  # Clear in one test, and not in one of many


def test_the_last_adapter_is_never_clearly_below_the_start(llama, tmp_path, monkeypatch):
    script = Script(monkeypatch, a=SLIGHTLY_WORSE)
    fit(tmp_path, llama, script)
    assert column(tmp_path, "train/a/rolled_back")[1:] == [0, 0, 0, 0, 1]
    assert_holds(tmp_path / "adapters/a", script.weights[0])


def test_nor_is_it_after_early_stopping(llama, tmp_path, monkeypatch):
    script = Script(monkeypatch, a=SLIGHTLY_WORSE)
    stopper = EarlyStopping("val/a/accuracy", mode="max", patience=1)
    module, _ = fit(tmp_path, llama, script, stopper)
    assert module.global_step < 5
    tiny.assert_identical(tiny.checkpoint(tmp_path)["state_dict"], script.weights[0])
    assert_holds(tmp_path / "adapters/a", script.weights[0])
    assert column(tmp_path, "val/a/accuracy")[-1] == 0.75


@pytest.mark.parametrize(
    "change", [{"steps": 2, "allow_changes": ["max_steps"]}, {"rollout": {"max_new_tokens": 3}}]
)
def test_nor_after_a_resume_that_ends_the_run_or_scores_anew(llama, tmp_path, monkeypatch, change):
    script = Script(monkeypatch, a=SLIGHTLY_WORSE)
    with pytest.raises(tiny.Crash.Error):
        fit(tmp_path, llama, script, tiny.Crash(2))
    fit(tmp_path, llama, script, **change)
    assert_holds(tmp_path / "adapters/a", script.weights[0])
    assert column(tmp_path, "val/a/accuracy")[-1] == 0.75


def test_a_last_small_dip_does_not_freeze_a_run_that_is_made_longer(llama, tmp_path, monkeypatch):
    script = Script(monkeypatch, a=[20, 5, 30, 29, 35])
    fit(tmp_path, llama, script, steps=3)
    assert_holds(tmp_path / "adapters/a", script.weights[2])
    fit(tmp_path, llama, script, allow_changes=["max_steps"])
    assert_holds(tmp_path / "adapters/a", script.weights[4])
    assert RunFolder(tmp_path).kept_steps("a", 4) == 2


def test_a_validation_with_no_score_is_passed_over(llama, tmp_path, monkeypatch):
    script = Script(monkeypatch, a=[None, 30, None, 5])
    fit(tmp_path, llama, script)
    assert_holds(tmp_path / "adapters/a", script.weights[1])


def test_a_start_that_is_not_validated_is_warned_of(llama, tmp_path, monkeypatch, capsys):
    for steps, is_warned in ((0, True), (-1, False)):
        script, trainer = Script(monkeypatch, a=[9, 9]), {"num_sanity_val_steps": steps}
        fit(tmp_path / str(steps), llama, script, trainer=trainer)
        assert ("rollback cannot see harm" in capsys.readouterr().err) == is_warned


def test_a_hook_that_fails_adds_no_validation(llama, tmp_path, monkeypatch):
    class Failing(tiny.HighFirst):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == 2:
                raise tiny.Crash.Error

    script, options = Script(monkeypatch, a=[9] * 4), {"trainer": {"val_check_interval": 3}}
    with pytest.raises(tiny.Crash.Error):
        fit(tmp_path, llama, script, method=Failing(), **options)
    fit(tmp_path, llama, script, method=Failing(), **options)
    assert list(RunFolder(tmp_path).validated_steps()) == [0, 3]


def test_nor_do_export_predict_and_validate_take_it_from_an_unfinished_run(
    llama, tmp_path, monkeypatch
):
    script, run = Script(monkeypatch, a=SLIGHTLY_WORSE), tmp_path / "run"
    with pytest.raises(tiny.Crash.Error):
        fit(run, llama, script, tiny.Crash(2), optimizer={"lr": 0.1})
    cli.main(["export", str(run), f"--output={tmp_path / 'out'}"])
    assert_holds(tmp_path / "out", script.weights[0])
    start = (run / "transcripts/val-000000.jsonl").read_text().splitlines()
    rows = lightning_cohort.predict(run, VAL)
    assert [row["reply"] for row in rows] == [json.loads(line)["text"] for line in start]
    assert "after 0 steps" in (tmp_path / "out/README.md").read_text()
    trainer = CohortTrainer(default_root_dir=run)
    trainer.validate(script.module, CohortDataModule(val=VAL), "last")
    assert trainer.callback_metrics["val/a/accuracy"] == 0.75


class CrashInValidation(tiny.Crash):
    def on_train_batch_start(self, *_):
        pass

    def on_validation_start(self, trainer, pl_module):
        if trainer.global_step == self.after:
            raise self.Error


@pytest.mark.slow
@pytest.mark.parametrize("crash", [tiny.Crash, CrashInValidation])
def test_a_resume_is_exact_wherever_the_run_stopped(llama, tmp_path, monkeypatch, crash):
    script = Script(monkeypatch, a=[20, 30, 5, 32, 5, 0], b=[10, 11, 12, 13, 30, 2])
    options = {"optimizer": {"target_kl": 2e-5}}
    whole, _ = fit(tmp_path / "whole", llama, script, **options)
    for after in range(1, 5 + (crash is CrashInValidation)):
        with pytest.raises(tiny.Crash.Error):
            fit(tmp_path / "parts", llama, script, crash(after), **options)
    parts, _ = fit(tmp_path / "parts", llama, script, **options)
    folders = [tmp_path / "whole", tmp_path / "parts"]
    tiny.assert_identical(parts.state_dict(), whole.state_dict())
    tiny.assert_identical(*(tiny.checkpoint(folder)["state_dict"] for folder in folders))
    assert tiny.folder_contents(folders[0]) == tiny.folder_contents(folders[1])
    [events, again] = [RunFolder(folder).rollbacks() for folder in folders]
    assert events == again
    assert len(events) == 3


def test_scores_under_other_conditions_are_no_reason_to_go_back(llama, tmp_path, monkeypatch):
    script = Script(monkeypatch, a=[30, 30, 5, 5])
    with pytest.raises(tiny.Crash.Error):
        fit(tmp_path, llama, script, tiny.Crash(1))
    fit(tmp_path, llama, script, rollout={"max_new_tokens": 3})
    assert_holds(tmp_path / "adapters/a", script.weights[3])


@pytest.mark.parametrize(
    ("interval", "rollback", "expected"),
    [(None, True, [0, 5, 10, 11]), (None, False, [0, 10, 11]), (10, True, [0, 10, 11])],
)
def test_a_run_is_validated_early_unless_told_when(llama, tmp_path, interval, rollback, expected):
    options = {"trainer": {"val_check_interval": interval}, "validation": {"rollback": rollback}}
    options |= {"data": {"val": VAL[:2], "batch_size": 1}, "rollout": {"max_new_tokens": 1}}
    tiny.fit(tmp_path, {"a": llama}, steps=11, **options)
    assert list(RunFolder(tmp_path).validated_steps()) == expected


class Collapsing(tiny.HighFirst):
    """From step 4 on, every reply counts as the same answer."""

    def score(self, episodes):
        super().score(episodes)
        for episode in episodes:
            for turn in episode.turns:
                turn.answer = "7" if self.step >= 3 else episode.problem.question


def collapsing(folder, llama, script, monkeypatch, val=None, **options):
    monkeypatch.setattr(collapse, "_WINDOW", 16)
    data = {"train": tiny.problems(99, labeled=False), "val": val, "batch_size": 8}
    return fit(folder, llama, script, method=Collapsing(2), data=data, steps=9, **options)


def test_a_collapse_is_undone_with_no_labels(llama, tmp_path, monkeypatch, capsys):
    script = Script(monkeypatch, a=[])
    collapsing(tmp_path, llama, script, monkeypatch)
    assert column(tmp_path, "train/a/rolled_back") == [0, 0, 0, 0, 1, 0, 1]
    assert_holds(tmp_path / "adapters/a", script.weights[0])
    assert not any(script.moments[5])
    printed = capsys.readouterr().err
    assert "the same answer to 16 of its last 16 problems" in printed
    assert "It cannot see a policy that learns wrong answers. With 200 labeled" in printed


@pytest.mark.parametrize(("score", "rollbacks"), [(19, 2), (21, 0)])
def test_a_held_out_score_judges_a_collapse_at_once(llama, tmp_path, monkeypatch, score, rollbacks):
    script = Script(monkeypatch, a=[20, *[score] * 9])
    collapsing(tmp_path, llama, script, monkeypatch, VAL, trainer={"val_check_interval": 9})
    assert 5 in RunFolder(tmp_path).validated_steps()
    assert len(RunFolder(tmp_path).rollbacks()) == rollbacks


def test_a_run_that_cannot_learn_fails_early_and_can_be_resumed(llama, tmp_path):
    options = {"method": GRPO(2), "data": {"batch_size": 48}, "ckpt_path": "last", "steps": 5}
    with pytest.raises(CohortError, match=r"(?s)after step 3.*'a': 9.% .*max_new_tokens"):
        tiny.fit(tmp_path, {"a": llama}, rollout={"max_new_tokens": 1}, **options)
    module, _ = tiny.fit(tmp_path, {"a": llama}, rollout={"max_new_tokens": 2}, **options)
    assert module.global_step == 5


class SignalUntil(tiny.HighFirst):
    def score(self, episodes):
        self.only = "a" if self.step < 3 else "nobody"
        super().score(episodes)


@pytest.mark.slow
def test_a_run_goes_on_while_one_policy_learns_and_then_ends_well(pair, tmp_path):
    options = {"method": SignalUntil(2), "data": {"batch_size": 48}, "task": tiny.FirstByte()}
    module, _ = tiny.fit(tmp_path, pair, steps=99, rollout={"max_new_tokens": 1}, **options)
    assert module.global_step == 3 + 12
    assert (tmp_path / "adapters/a").exists()
    assert "no policy is learning any more" in RunReport(tmp_path).summary()
