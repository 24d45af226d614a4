import json
import random
import resource
import shutil

import numpy
import pytest
import torch

from lightning_cohort import CohortError
from lightning_cohort.methods import GRPO
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.tasks import MathTask
from tests import tiny


class Counting(tiny.HighFirst):
    """Has state of its own, on which the rewards depend."""

    seen = 0

    def score(self, episodes):
        super().score(episodes)
        self.seen += 1
        episodes[0].turns[0].reward += self.seen

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("crash", "every", "resumes_at"), [(3, 1, 3), (4, None, 4), (5, 3, 4), (2, None, 0)]
)
@pytest.mark.usefixtures("crashes_are_kills")
def test_a_resumed_run_is_the_uninterrupted_run(llama, adapter, tmp_path, crash, every, resumes_at):
    """Seven problems in batches of two: step 4 crosses the end of a pass, and is validated."""

    def fit(name, callbacks=(), **options):
        return tiny.fit(
            tmp_path / name,
            {"a": {"model": llama, "adapter": adapter}, "b": {"model": llama}},
            steps=6,
            method=Counting(),
            loss={"kl_coef": 0.1},
            optimizer={"lr": 1e-2, "warmup_ratio": 0.3, "schedule": "cosine"},
            data={"train": tiny.problems(7), "val": tiny.problems(2)},
            trainer={
                "val_check_interval": 4,
                "checkpoint_every_steps": every,
                "callbacks": callbacks,
            },
            **options,
        )[1]

    whole = fit("whole")
    with pytest.raises(tiny.Crash.Error):
        fit("parts", [tiny.Crash(after=crash)])
    rest = fit("parts", ckpt_path="last")

    assert rest.samples() == whole.samples()[resumes_at:]
    first, second = tiny.checkpoint(tmp_path / "whole"), tiny.checkpoint(tmp_path / "parts")
    tiny.assert_identical(first["state_dict"], second["state_dict"])
    tiny.assert_identical(*(c["optimizer_states"][0]["state"] for c in (first, second)))
    metrics, files = tiny.folder_contents(tmp_path / "parts")
    assert (metrics, files) == tiny.folder_contents(tmp_path / "whole")
    assert [n for n, row in metrics.items() if "val/a/accuracy" in row] == [0, 4, 6]
    # The reference is the starting adapter, before the resume and after it.
    assert metrics[1]["train/a/kl"] == 0 < metrics[6]["train/a/kl"]


def test_a_finished_run_can_be_resumed_and_extended(pair, tmp_path):
    data = {"val": tiny.problems(2)}
    whole, _ = tiny.fit(tmp_path / "whole", pair, steps=4, data=data)
    tiny.fit(tmp_path / "parts", pair, steps=2, data=data)
    assert tiny.fit(tmp_path / "parts", pair, steps=2, data=data, ckpt_path="last")[1].batches == []
    longer, _ = tiny.fit(
        tmp_path / "parts", pair, steps=4, data=data, ckpt_path="last", allow_changes=["max_steps"]
    )
    tiny.assert_identical(longer.state_dict(), whole.state_dict())
    assert "val/a/accuracy" in read_metrics(tmp_path / "parts/metrics.csv")[4]


def interrupted(folder, policies, **options):
    trainer = {"checkpoint_every_steps": 1, "callbacks": [tiny.Crash(after=1)]}
    with pytest.raises(tiny.Crash.Error):
        tiny.fit(folder, policies, trainer=trainer, **options)


def test_new_optimizer_settings_and_batch_size_take_effect(pair, tmp_path):
    interrupted(tmp_path, pair, data={"shuffle": False})
    before = tiny.checkpoint(tmp_path)["state_dict"]
    optimizer = {"lr": 1e-7, "betas": (0.5, 0.6)}
    data = {"shuffle": False, "batch_size": 3}
    module, run = tiny.fit(tmp_path, pair, ckpt_path="last", optimizer=optimizer, data=data)
    assert (
        0
        < max((module.state_dict()[key] - value).abs().max() for key, value in before.items())
        < 1e-6
    )
    assert tiny.checkpoint(tmp_path)["optimizer_states"][0]["param_groups"][0]["betas"] == (
        0.5,
        0.6,
    )
    assert [problem.answer for problem in run.batches[0].problems] == ["2", "3", "4"]


def change_tokenizer(model):
    path = model / "tokenizer.json"
    path.write_text(path.read_text().replace("</think>", "</ponder>"))
    path = model / "tokenizer_config.json"
    path.write_text(path.read_text().replace("</think>", "</ponder>"))


CHANGES = {
    "a.revision": lambda model: tiny.save_model(model, seed=1) and {},
    "a.tokenizer": change_tokenizer,
    "a.chat_template": lambda model: tiny.save_tokenizer(model, "!" + tiny.TEMPLATE),
    "a.prompt": lambda model: {"policies": {"a": {"model": str(model), "system_prompt": "Hi"}}},
    "a.lora": lambda model: {"policies": {"a": {"model": str(model), "lora": {"alpha": 1}}}},
    "data.train": lambda _: {"data": {"train": tiny.problems(5)}},
    "max_steps": lambda _: {"steps": 3},
    "seed_everything": lambda _: {"seed": 1},
    "task.instruction": lambda _: {"task": MathTask(instruction="Go.")},
    "method": lambda _: {"method": Counting()},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_refused_by_name_unless_allowed(tmp_path, name):
    options = {"policies": {"a": {"model": tiny.save_model(tmp_path / "model")}}}
    interrupted(tmp_path / "run", **options)
    options |= CHANGES[name](tmp_path / "model") or {}
    with pytest.raises(CohortError, match=rf"allow_changes '\[{name}\]'"):
        tiny.fit(tmp_path / "run", ckpt_path="last", **options)
    _, run = tiny.fit(tmp_path / "run", ckpt_path="last", allow_changes=[name], **options)
    assert run.batches


def test_a_moved_model_and_run_folder_resume(llama, tmp_path):
    interrupted(tmp_path / "run", {"a": {"model": llama}})
    moved = str(shutil.copytree(llama, tmp_path / "model"))
    folder = (tmp_path / "run").rename(tmp_path / "moved")
    assert len(tiny.fit(folder, {"a": {"model": moved}}, ckpt_path="last")[1].batches) == 1


def test_another_cohort_is_refused(pair, tmp_path):
    interrupted(tmp_path, pair)
    with pytest.raises(CohortError, match="holds the policies a, b"):
        tiny.fit(tmp_path, {"a": pair["a"]}, ckpt_path="last")
    with pytest.raises(CohortError, match="`frozen` cannot change"):
        tiny.fit(tmp_path, pair | {"b": pair["b"] | {"frozen": True}}, ckpt_path="last")


def test_a_checkpoint_holds_adapters_only_and_a_newer_format_is_refused(pair, tmp_path):
    tiny.fit(tmp_path, pair)
    stored = tiny.checkpoint(tmp_path)
    assert all(".lora_" in key for key in stored["state_dict"])
    assert stored["lightning_cohort"]["format_version"] == 3
    json.dumps(stored["lightning_cohort"])
    stored["lightning_cohort"]["format_version"] = 99
    torch.save(stored, tmp_path / "checkpoints/last.ckpt")
    with pytest.raises(CohortError, match="Upgrade"):
        tiny.fit(tmp_path, pair, ckpt_path="last")


@pytest.mark.usefixtures("crashes_are_kills")
def test_checkpoints_are_written_by_the_clock(pair, tmp_path):
    trainer = {"checkpoint_every_minutes": 1e-6, "callbacks": [tiny.Crash(after=2)]}
    with pytest.raises(tiny.Crash.Error):
        tiny.fit(tmp_path, pair, steps=5, trainer=trainer)
    assert tiny.checkpoint(tmp_path)["global_step"] == 2


def test_a_failed_write_leaves_the_previous_checkpoint(pair, tmp_path):
    interrupted(tmp_path, pair)

    # The system refuses the write part of the way through, as on a full disk.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = (tmp_path / "checkpoints/last.ckpt").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, limits[1]))
    try:
        with pytest.raises(CohortError, match=r"last.ckpt: File too large"):
            tiny.fit(tmp_path, pair, ckpt_path="last")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert tiny.checkpoint(tmp_path)["global_step"] == 1
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["last.ckpt"]


def test_method_state_that_would_not_load_is_refused_at_the_start(pair, tmp_path):
    method = Counting()
    method.seen = tmp_path
    with pytest.raises(CohortError, match="state_dict of Counting"):
        tiny.fit(tmp_path, pair, method=method)


@pytest.mark.slow
def test_a_resume_repeats_what_a_users_code_draws_from_the_global_generators(llama, tmp_path):
    def noise(completions, **_):
        return [random.random() + numpy.random.rand() + torch.rand(1).item() for _ in completions]

    def fit(name, **options):
        options |= {"method": GRPO(2, reward_funcs=[noise]), "data": {"val": tiny.problems(2)}}
        return tiny.fit(tmp_path / name, {"a": llama}, steps=3, **options)[1]

    rewards = fit("whole").metric("train/a/reward")
    with pytest.raises(tiny.Crash.Error):
        fit("resumed", trainer={"callbacks": [tiny.Crash(2)]})
    fit("resumed", ckpt_path="last")
    assert len(set(rewards)) == 3
    assert tiny.folder_contents(tmp_path / "resumed") == tiny.folder_contents(tmp_path / "whole")


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_of_format_1_warns_that_prompts_may_differ(llama, tmp_path, capsys, version):
    tiny.fit(tmp_path, {"a": llama}, steps=1)
    stored = tiny.checkpoint(tmp_path)
    stored["lightning_cohort"]["format_version"] = version
    del stored["lightning_cohort"]["validation"]
    torch.save(stored, tmp_path / "checkpoints/last.ckpt")
    tiny.fit(tmp_path, {"a": llama}, steps=1, ckpt_path="last")
    assert ("thinking marks" in capsys.readouterr().err) == (version == 1)
