"""What a Lightning user passes in is honoured. Plain DDP is in test_ranks.py."""

import gzip
import io
import os
from datetime import timedelta
from unittest import mock

import pytest
import torch
import yaml
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import (
    DDPStrategy,
    FSDPStrategy,
    ModelParallelStrategy,
    SingleDeviceStrategy,
)

from lightning_cohort import CohortDataModule, CohortError, CohortModule, CohortTrainer, RunReport
from lightning_cohort.methods import CoRL
from tests import tiny

SCHEDULE = {"lr": 0.01, "warmup_ratio": 0.25, "schedule": "linear"}


class Gzipped(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        torch.save(checkpoint, buffer := io.BytesIO())
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(buffer.getvalue()))

    def load_checkpoint(self, path, map_location=None, weights_only=None):
        return torch.load(io.BytesIO(gzip.decompress(path.read_bytes())), weights_only=True)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["plugins", "strategy"])
def test_a_checkpoint_plugin_writes_and_reads(pair, tmp_path, key):
    def trainer(*callbacks):
        plugin = Gzipped() if key == "plugins" else SingleDeviceStrategy(checkpoint_io=Gzipped())
        return {key: plugin, "checkpoint_every_steps": 1, "callbacks": callbacks}

    whole, _ = tiny.fit(tmp_path / "whole", pair)
    with pytest.raises(tiny.Crash.Error):
        tiny.fit(tmp_path / "parts", pair, trainer=trainer(tiny.Crash(after=1)))
    assert gzip.decompress((tmp_path / "parts/checkpoints/last.ckpt").read_bytes())
    resumed, run = tiny.fit(tmp_path / "parts", pair, ckpt_path="last", trainer=trainer())
    assert len(run.batches) == 1
    tiny.assert_identical(resumed.state_dict(), whole.state_dict())


class RatesInUse(Callback):
    def __init__(self):
        self.rates = []

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        [config] = trainer.lr_scheduler_configs
        assert isinstance(config.scheduler, torch.optim.lr_scheduler.LRScheduler)
        self.rates.append([group["lr"] for group in optimizer.param_groups])


def test_the_learning_rate_monitor_shows_the_rate_in_use_across_a_resume(pair, tmp_path):
    pair["b"]["lr"], used = 0.1, RatesInUse()

    def fit(*more):
        trainer = {"callbacks": [*more, LearningRateMonitor(), used], "checkpoint_every_steps": 1}
        tiny.fit(tmp_path, pair, steps=4, ckpt_path="last", optimizer=SCHEDULE, trainer=trainer)

    with pytest.raises(tiny.Crash.Error):
        fit(tiny.Crash(after=2))
    fit()
    expected = [[0.01 * factor, 0.1 * factor] for factor in (1 / 2, 1, 2 / 3, 1 / 3)]
    report = RunReport(tmp_path)
    shown = [[report.metrics[n][f"lr-AdamW/{name}"] for name in "ab"] for n in range(4)]
    torch.testing.assert_close((used.rates, shown), (expected, expected), rtol=1e-6, atol=0)
    assert report.plot("Training").axes


@pytest.mark.parametrize("kind", [CohortTrainer, Trainer])
def test_a_logger_gets_the_hyperparameters(llama, tmp_path, kind):
    policies = {"a": {"model": llama, "system_prompt": r"Write ${\frac{1}{2}}$."}, "b": llama}
    module = CohortModule(policies, CoRL(3), rollout={"max_new_tokens": 2}, optimizer=SCHEDULE)
    logger = CSVLogger(tmp_path, version=0)
    trainer = kind(max_steps=1, accelerator="cpu", default_root_dir=tmp_path / "run", logger=logger)
    trainer.fit(module, CohortDataModule(tiny.problems(), batch_size=2))
    found = yaml.safe_load((tmp_path / "lightning_logs/version_0/hparams.yaml").read_text())
    assert found["method"]["init_args"] == {
        "group_size": 3,
        "vote_threshold": 0,
        "topology": "ring",
        "reward_funcs": None,
        "reward_weights": None,
    }
    assert (found["optimizer"]["lr"], found["policies"]["b"]["lora"]["rank"]) == (0.01, 16)
    assert (found["train"], found["batch_size"]) == ("6 problems", 2)


def test_lightnings_own_trainer_validates_and_resumes_to_the_same_weights(pair, tmp_path):
    def fit(*callbacks, ckpt_path=None):
        module = CohortModule(
            pair, tiny.HighFirst(), optimizer=SCHEDULE, rollout={"max_new_tokens": 6}
        )
        saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
        options = {"logger": False, "callbacks": [saver, *callbacks], "val_check_interval": 3}
        trainer = Trainer(max_steps=4, accelerator="cpu", **options)
        data = CohortDataModule(tiny.problems(), tiny.problems(2), batch_size=2)
        trainer.fit(module, data, ckpt_path=ckpt_path)
        return module, trainer

    expected, _ = tiny.fit(tmp_path / "ours", pair, steps=4, optimizer=SCHEDULE)
    with pytest.raises(tiny.Crash.Error):
        fit(tiny.Crash(after=2))
    module, trainer = fit(ckpt_path=tmp_path / "step=2.ckpt")
    tiny.assert_identical(module.state_dict(), expected.state_dict())
    assert "val/a/accuracy" in trainer.callback_metrics


@pytest.fixture
def one_rank():
    """Lightning starts a process group in this process, and sets its variables."""
    with mock.patch.dict(os.environ):
        yield {"devices": 1, "plugins": [LightningEnvironment()]}
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (FSDPStrategy, {}, "is a FSDPStrategy.*fsdp or a ModelParallelStrategy"),
        (ModelParallelStrategy, {"tensor_parallel_size": 2}, "Remove tensor_parallel_size"),
        (ModelParallelStrategy, {"data_parallel_size": 2}, "data_parallel_size 2, but .* is 1"),
        (DDPStrategy, {"start_method": "spawn"}, "spawns or forks"),
        (DDPStrategy, {"static_graph": True}, "static_graph"),
    ],
)
def test_a_strategy_that_cannot_work_is_refused(pair, tmp_path, one_rank, make, options, message):
    with pytest.raises(CohortError, match=message):
        tiny.fit(tmp_path, pair, trainer=one_rank | {"strategy": make(**options)})


def test_lightnings_own_trainer_is_refused_a_model_parallel_strategy(pair, one_rank):
    trainer = Trainer(max_steps=1, logger=False, strategy=ModelParallelStrategy(), **one_rank)
    with pytest.raises(CohortError, match=r"is a ModelParallelStrategy.*give CohortTrainer"):
        trainer.fit(CohortModule(pair, CoRL()), CohortDataModule(tiny.problems()))


def test_a_model_parallel_strategy_keeps_its_settings_and_writes_one_file(pair, tmp_path, one_rank):
    strategy = ModelParallelStrategy(1, 1, timeout=timedelta(seconds=77))
    strategy.checkpoint_io = Gzipped()
    start_group = torch.distributed.init_process_group
    with mock.patch("torch.distributed.init_process_group", wraps=start_group) as started:
        module, _ = tiny.fit(tmp_path, pair, trainer=one_rank | {"strategy": strategy})
    assert started.call_args.kwargs["timeout"].seconds == 77
    meshes = {p.device_mesh for p in module.parameters() if hasattr(p, "device_mesh")}
    assert meshes == {module.device_mesh["data_parallel"]}
    stored = Gzipped().load_checkpoint(tmp_path / "checkpoints/last.ckpt")
    tiny.assert_identical(stored["state_dict"], module.state_dict())


def test_fsdp_validates_and_predicts_as_one_device_does(pair, tmp_path, one_rank):
    def answers(**hardware):
        def start():
            module = CohortModule(pair, tiny.HighFirst(), rollout={"max_new_tokens": 6})
            return CohortTrainer(default_root_dir=tmp_path, accelerator="cpu", **hardware), module

        trainer, module = start()
        data = CohortDataModule(val=tiny.problems(2))
        scores = trainer.validate(module, data, "last", compare=True)
        trainer, module = start()
        return scores, trainer.predict(module, tiny.problems(2), ckpt_path="last", team="a")

    tiny.fit(tmp_path, pair, steps=1)
    assert answers() == answers(strategy="fsdp", **one_rank)


class LogsItsStep(Callback):
    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        pl_module.log_dict({"step_seen": trainer.global_step, "batch": batch_idx}, batch_size=1)


def test_resuming_after_each_failed_step_keeps_lightnings_counts(llama, tmp_path):
    """Step 3 fails after a validation, and step 4 between two."""

    def fit(name, *crash):
        trainer = {"callbacks": [*crash, LogsItsStep()], "val_check_interval": 2}
        options = {"data": {"val": tiny.problems(1)}, "trainer": trainer, "ckpt_path": "last"}
        tiny.fit(tmp_path / name, {"a": llama}, steps=5, **options)
        return tiny.folder_contents(tmp_path / name)

    for step in (2, 3):
        with pytest.raises(tiny.Crash.Error):
            fit("parts", tiny.Crash(after=step))
    assert fit("parts") == fit("whole")


def test_a_checkpoint_can_be_saved_after_a_validation_alone(llama, tmp_path):
    data = {"train": tiny.problems(), "val": tiny.problems(1)}
    tiny.fit(tmp_path, {"a": llama}, data=data)
    module = CohortModule({"a": llama}, tiny.HighFirst(), rollout={"max_new_tokens": 6})
    trainer = CohortTrainer(max_steps=2, default_root_dir=tmp_path, accelerator="cpu")
    trainer.validate(module, CohortDataModule(**data), "last")
    trainer.save_checkpoint(tmp_path / "copy.ckpt", weights_only=True)
    copy, original = torch.load(tmp_path / "copy.ckpt"), tiny.checkpoint(tmp_path)
    assert copy["lightning_cohort"] == original["lightning_cohort"]
    tiny.assert_identical(copy["state_dict"], original["state_dict"])
