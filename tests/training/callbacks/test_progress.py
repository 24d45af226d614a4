"""The live view on a terminal, and the lines of a log. The notebook's is in test_notebooks.py."""

import io
import re

import pytest
from lightning import Callback
from lightning.pytorch.callbacks import ProgressBar
from rich.cells import cell_len
from rich.console import Console

from lightning_cohort import Problem
from lightning_cohort.core.console import current_work
from lightning_cohort.methods import GRPO, SFT
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.tasks import TextTask
from lightning_cohort.training import reply_sample
from lightning_cohort.training.live_view import LiveView
from lightning_cohort.training.rollback import planned_validations
from tests import tiny
from tests.terminal import terminal

DATA = {"val": tiny.problems(2)}


class Look(Callback):
    """Keeps the screen as it is before each step's update."""

    def __init__(self, shown):
        self.shown, self.screens = shown, []

    def on_before_optimizer_step(self, trainer, *_):
        self.screens.append(self.shown.wait_for(f"\nstep {trainer.global_step + 1}: "))


@pytest.mark.slow
def test_the_view_has_the_logged_figures_through_a_crash_and_a_resume(pair, tmp_path):
    options = {"steps": 3, "data": DATA, "task": tiny.FirstByte(), "ckpt_path": "last"}
    with terminal() as shown, pytest.raises(tiny.Crash.Error):
        tiny.fit(tmp_path, pair, trainer={"callbacks": [tiny.Crash(2)]}, **options)
    rows = read_metrics(tmp_path / "metrics.csv")
    assert len(re.findall(r"step \d/3", shown.text)) == 1 and " left" not in shown.text
    assert shown.text.index("Saved step 2.") < shown.text.index("step 2/3")
    with terminal() as resumed:
        tiny.fit(tmp_path, pair, trainer={"callbacks": [look := Look(resumed)]}, **options)
    assert re.search(r"step 2/3 .* \d+ seconds? left, ", look.screens[0])
    for text in (shown.text, look.screens[0]):
        speed, memory = rows[2]["time/tokens_per_second"], rows[2]["memory/peak_gb"]
        assert f"{speed:,.0f} tokens/s, peak {memory:.1f} GB" in text
        for name in pair:
            *cells, _, step = re.search(rf"^{name}  +(.*)", text, re.M)[1].split()
            keys = [f"train/{name}/{key}" for key in ("reward", "entropy", "lr", "step_kl")]
            expected = [*map(rows[2].get, keys), rows[0][f"val/{name}/accuracy"]]
            assert [*map(float, cells)] == pytest.approx(expected, rel=0.05)
            assert step == "0)"
        assert re.search(r"^a, step 2, reward [\d.]+: What is ", text, re.M)
    assert speed == pytest.approx(rows[2]["train/tokens"] / rows[2]["time/step"], rel=1e-4)
    assert 0.1 < memory < 100


def test_sft_shows_its_loss_and_its_text_stays_text(llama, tmp_path):
    text = "[/b] [red]x :smile: \x1b]0;title\x07"
    data = {"train": [Problem("[/q]?", fields={"completion": text})] * 2}
    with terminal() as shown:
        tiny.fit(tmp_path, {"a": llama}, method=SFT(), task=TextTask(), data=data, steps=1)
    assert re.search("^policy +loss +lr", shown.text, re.M)
    assert r": [/q]?" + "\n" + r"  [/b] [red]x :smile: \x1b]0;title\x07" in shown.text
    assert not shown.screen.title
    assert read_metrics(tmp_path / "metrics.csv")[1]["time/tokens_per_second"] > 0


def test_the_work_is_named_and_a_transcript_is_read_once(llama, tmp_path, monkeypatch):
    class Backward(Callback):
        def on_after_backward(self, *_):
            labels.add(current_work().label)

    def reward(completions, **_):
        labels.add(current_work().label)
        return [*range(len(completions))]

    labels, read, reader = set(), [], reply_sample.read_episodes
    monkeypatch.setattr(reply_sample, "read_episodes", lambda x: read.append(x.name) or reader(x))
    options = {"method": GRPO(2, reward_funcs=reward), "trainer": {"callbacks": [Backward()]}}
    with terminal():
        tiny.fit(tmp_path, {"a": llama}, **options)
    assert labels == {f"step {n}, {work}" for n in (1, 2) for work in ("scoring", "training a")}
    assert read == ["train-000001.jsonl", "train-000002.jsonl"]


@pytest.mark.parametrize("case", ["off", "own bar", "!command"])
def test_nothing_is_drawn(llama, tmp_path, case):
    class Own(ProgressBar):
        enable = disable = lambda _: None

    trainer = {"off": {"enable_progress_bar": False}, "own bar": {"callbacks": [Own()]}}.get(case)
    with terminal(kind="xterm-color" if case == "!command" else "xterm") as shown:
        tiny.fit(tmp_path, {"a": llama}, trainer=trainer)
    assert b"\x1b[J" not in shown.raw
    line = r"step 1/2 \(\d+ s, [\d,]+ tokens/s, peak [\d.]+ GB, \d+ seconds? left\) \| a: reward"
    assert bool(re.search(line, shown.text)) == (case != "off")


@pytest.mark.slow
def test_the_planned_validations_are_those_that_run(llama, tmp_path):
    module, _ = tiny.fit(tmp_path, {"a": llama}, steps=11, data=DATA, optimizer={"lr": 1e-6})
    ran = [
        n for n, row in read_metrics(tmp_path / "metrics.csv").items() if "time/validation" in row
    ]
    assert ran == [0, *planned_validations(module.trainer, module)] and len(ran) > 3


@pytest.mark.parametrize("width", [24, 50, 100])
def test_a_narrow_view_keeps_whole_numbers_and_the_end_of_the_reply(width):
    cells = {"reward": "0.31", "lr": "6.9e-05", "held-out accuracy": "0.688 (step 120)"}
    reply = {
        "policy": "p",
        "reward": None,
        "question": "Q " * 99,
        "reply": "漢字 word " * 200 + "=42",
    }
    view = LiveView(1, 2, ("3 hours left",), "", {"a_long_policy_name": cells}, reply, "step 1")
    console = Console(file=io.StringIO(), width=width, markup=False)
    console.print(view)
    lines = console.file.getvalue().splitlines()
    assert max(map(cell_len, lines)) <= width and lines[-1].endswith("=42")
    assert lines[-4].startswith("p, step 1: Q")
    assert all(value in " ".join(" ".join(lines).split()) for value in cells.values())
