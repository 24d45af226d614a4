"""What a run says of its policies' names at its start, and of its learning signal at its end."""

import pytest

from lightning_cohort import CohortError, RunReport
from lightning_cohort.cli import main
from lightning_cohort.evaluation.health import lack_of_signal
from lightning_cohort.methods import CoRL, CoSIR
from tests import tiny

NO_SIGNAL = "The run had no learning signal"


@pytest.mark.parametrize(("rewarded", "is_warned"), [("nobody", True), ("b", False)])
def test_one_step_without_any_signal_is_called_out(pair, tmp_path, capsys, rewarded, is_warned):
    tiny.fit(tmp_path, pair, steps=1, method=tiny.HighFirst(only=rewarded), loss={"kl_coef": 0.1})
    assert (NO_SIGNAL in capsys.readouterr().err) == is_warned
    assert (NO_SIGNAL in RunReport(tmp_path).summary()) == is_warned


def test_a_signal_before_a_resume_counts(pair, tmp_path, capsys):
    tiny.fit(tmp_path, pair, steps=1)
    silent = tiny.HighFirst(only="nobody")
    tiny.fit(tmp_path, pair, method=silent, ckpt_path="last", allow_changes=["max_steps"])
    assert NO_SIGNAL not in capsys.readouterr().err


def test_demonstrations_are_a_signal_and_no_steps_are_no_evidence():
    assert not lack_of_signal({1: {"train/a/grad_norm": 0.5}, 2: {"train/a/signal": 0}}, ["a"])
    assert not lack_of_signal({0: {"val/a/accuracy": 0}}, ["a"])
    assert lack_of_signal({1: {"train/a/grad_norm": 0}}, ["a"])


@pytest.mark.parametrize("ckpt_path", [None, "last"])
@pytest.mark.parametrize(("method", "name"), [(CoRL, "ensemble"), (CoSIR, "team")])
def test_a_new_run_refuses_a_policy_named_as_a_team(roomy, tmp_path, method, name, ckpt_path):
    options = {"method": method(), "data": {"train": tiny.GAMES} if method is CoSIR else {}}
    with pytest.raises(CohortError, match=rf"model\.policies\.{name}:.*another name"):
        tiny.fit(tmp_path, {name: roomy, "b": roomy}, ckpt_path=ckpt_path, **options)
    assert not list(tmp_path.iterdir())


def test_the_name_is_free_where_there_is_no_such_team(llama, tmp_path):
    tiny.fit(tmp_path, {"ensemble": llama, "team": llama}, steps=1)


def test_an_earlier_run_with_such_a_name_goes_on(llama, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(CoRL, "teams", lambda _: {})
        tiny.fit(tmp_path, {"ensemble": llama, "b": llama}, steps=1, method=CoRL(2))
    recipe = f"--config={tmp_path}/config.yaml"
    longer = ["--ckpt_path=last", "--trainer.max_steps=2", "--model.allow_changes=[max_steps]"]
    main(["plan", recipe])
    main(["fit", recipe, *longer])
    assert tiny.checkpoint(tmp_path)["global_step"] == 2
    with pytest.raises(SystemExit):
        main(["plan", recipe, f"--trainer.default_root_dir={tmp_path}/new"])
    assert "another name" in capsys.readouterr().err
