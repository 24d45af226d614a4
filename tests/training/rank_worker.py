"""What test_ranks.py compares: `python -m tests.training.rank_worker FOLDER STRATEGY`."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import torch
from lightning import Callback, Trainer, seed_everything
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.distributed.tensor import DTensor

from lightning_cohort import CohortDataModule, CohortError, CohortModule
from lightning_cohort.core import ranks
from lightning_cohort.methods import GRPO, RENT, CoRewarding, CoSIR, Distill
from lightning_cohort.tasks import TextTask
from lightning_cohort.training.callbacks.interruption import Interrupted
from tests import own, tiny
from tests.training.echoes import Echoes


class SignalOneRank(Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 2 and trainer.global_rank == trainer.world_size - 1:
            os.kill(os.getpid(), signal.SIGTERM)


class BlockFolder(Callback):
    """After step 1 a file stands where rank 0 needs a folder."""

    def __init__(self, name):
        self.name = name

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 1 and trainer.is_global_zero:
            path = Path(trainer.default_root_dir, self.name)
            path.rename(path.with_suffix(".old"))
            path.touch()


class ExhaustOneRank(Callback):
    def on_after_backward(self, trainer, pl_module):
        if trainer.global_step == 1 and trainer.global_rank == trainer.world_size - 1:
            torch.empty(1 << 50)


class FailOneRank(tiny.HighFirst):
    """It or its task raises in one place on one rank, once step 1 is done."""

    def __init__(self, place: str, rank: int):
        super().__init__()
        self.place, self.rank, self.step = place, rank, 0

    def fail(self, place):
        if (place, ranks.index(), self.step) == (self.place, self.rank, 1):
            raise TimeoutError("no verdict")

    def score(self, episodes):
        self.fail("score")
        super().score(episodes)

    def on_train_batch_end(self, *_):
        self.fail("hook")


class FailingTask(tiny.FirstByte):
    def __init__(self, fail):
        super().__init__()
        self.fail = fail

    def prepare(self, episodes):
        self.fail("prepare")

    def check(self, turn, problem):
        self.fail("check")
        return super().check(turn, problem)


class WrongAfterStep1(tiny.FirstByte, Callback):
    """A task under which every held-out answer is right at first, and wrong at step 2."""

    step = 0

    def on_validation_start(self, trainer, pl_module):
        self.step = pl_module.completed_steps

    def check(self, turn, problem):
        return self.step != 2


FAILURES = [("score", 0), ("score", 1), ("prepare", 1), ("check", 1), ("hook", 0), ("hook", 1)]


def with_lightnings_own_trainer(policies, hardware):
    """70 held-out problems are two batches, which Lightning must not divide among the ranks."""
    seed_everything(0, verbose=False)
    options = {"task": tiny.FirstByte(), "rollout": {"max_new_tokens": 4}}
    module, gradients = CohortModule(policies, tiny.HighFirst(), **options), tiny.Gradients()
    options = {"logger": False, "enable_checkpointing": False, "num_sanity_val_steps": 0}
    trainer = Trainer(max_steps=2, accelerator="cpu", callbacks=[gradients], **hardware, **options)
    trainer.fit(module, CohortDataModule(tiny.problems(), tiny.problems(70), batch_size=3))
    return gradients.raw, float(trainer.callback_metrics["val/a/accuracy"])


def run_all(root, strategy):
    llama, gpt2, adapter = (str(root / name) for name in ("llama", "gpt2", "adapter"))
    hardware = {"strategy": strategy, "devices": 1 if strategy == "auto" else 2}
    pair = {"a": {"model": llama, "adapter": adapter}, "b": {"model": llama, "adapter": adapter}}
    found = {}

    def run(name, policies, trainer=None, **options):
        gradients, trainer = tiny.Gradients(), hardware | (trainer or {})
        trainer["callbacks"] = [gradients, *trainer.get("callbacks", [])]
        module, record = tiny.fit(root / strategy / name, policies, trainer=trainer, **options)
        found[name] = {
            "raw": gradients.raw,
            "clipped": gradients.clipped,
            "samples": record.samples(),
            "weights": module.state_dict(),
            "held": sum(
                (p.to_local() if isinstance(p, DTensor) else p).numel()
                for k, p in module.named_parameters()
                if ".h." in k and "lora_" not in k
            ),
        }

    # Policy b has one group with a signal in step 1, so a rank holds none; in step 2 it is idle.
    fixed = {
        "method": tiny.Scripted(),
        "optimizer": {"lr": 1e-12, "max_grad_norm": 0.05},
        "data": {"batch_size": 3, "shuffle": False},
    }
    for normalization in ("token", "sequence", "constant"):
        run(
            normalization,
            pair,
            loss={"normalization": normalization},
            micro_batch_tokens=120,
            **fixed,
        )
    run("kl", pair, loss={"kl_coef": 0.5}, gradient_checkpointing=True, **fixed)
    run(
        "only_a", pair, method=tiny.HighFirst(only="a"), optimizer={"lr": 0.01, "weight_decay": 0.1}
    )

    mixed = {"a": {"model": llama}, "b": {"model": gpt2}}
    sampled = {
        "steps": 3,
        "task": tiny.FirstByte(),
        "optimizer": {"lr": 1e-4},
        "rollout": {"max_new_tokens": 10},
        "data": {"batch_size": 3, "val": tiny.problems(7)},
    }
    run("sampled", mixed, **sampled)
    agon = {"method": tiny.short_agon(), "steps": 2, "data": {"train": tiny.problems(2)}}
    run("agon", mixed, **(sampled | agon))
    unvalidated = sampled | {"data": {"batch_size": 3}, "steps": 2}
    run("average", mixed, method=CoRewarding(4, ema_start=0.5), **unvalidated)
    seats = {name: {"model": str(root / "roomy")} for name in "ab"}
    games = {"train": tiny.GAMES, "imitation": tiny.problems(3)}
    run("cosir", seats, method=CoSIR(2), steps=1, data=games)
    parts = {"optimizer": {"lr": 1e-4, "minibatch_size": 5}, "loss": {"kl_coef": 0.1}, "steps": 1}
    run("minibatches", mixed, **(unvalidated | parts))
    caller = {"b": {"model": str(root / "caller"), "answer_prefix": own.CALL}}
    judge = {
        "class_path": "Judge",
        "init_args": {"rubric": "Kind?", "max_new_tokens": 2, "retries": 0},
    }
    run(
        "own_task",
        caller,
        method=GRPO(2, reward_funcs=[own.on_even_problems, judge]),
        task=TextTask(environment_factory=own.Tally),
        assistants={"judge": str(root / "caller")},
        rollout={"max_new_tokens": 50, "max_resample_times": 2},
        loss={"entropy_coef": 0.1},
        optimizer={"lr": 1e-4},
        data={"shuffle": False},
    )
    student = {"b": {"model": llama, "system_prompt": "An opening that all prompts share. " * 2}}
    taught = {"method": Distill(teacher="t"), "assistants": {"t": gpt2}, "steps": 1}
    run("distill", student, **(unvalidated | taught))
    run("made", mixed, method=Echoes(), task=tiny.FirstByte(), data={"train": None})
    run("one_problem", mixed, method=RENT(3), steps=1, data={"batch_size": 1})
    try:
        run("stopped", mixed, trainer={"callbacks": [SignalOneRank()]}, **sampled)
    except CohortError as error:
        found["stopped"] = error.exit_code
    for name, callbacks in (("safe", []), ("safe_again", [SignalOneRank()]), ("safe_again", [])):
        task = WrongAfterStep1()
        options = sampled | {"task": task, "optimizer": {"target_kl": 2e-5}, "steps": 4}
        trainer = {"callbacks": [task, *callbacks], "val_check_interval": 2}
        with suppress(Interrupted):
            run(name, mixed, trainer, ckpt_path="last", **options)
    single = {"a": {"model": llama, "lora": {"target_modules": ["down_proj"]}}}
    for place, rank in FAILURES if strategy != "auto" else ():
        method, name = FailOneRank(place, rank), f"{place}{rank}"
        try:
            run(name, single, steps=3, method=method, task=FailingTask(method.fail))
        except (TimeoutError, CohortError) as error:
            step = tiny.checkpoint(root / strategy / name)["global_step"]
            found[name] = type(error).__name__, str(error), step
    if strategy == "ddp":
        # With one problem, a rank reaches the first update without a loss of its own.
        run("fp16", mixed, trainer={"precision": "16-mixed"}, data={"batch_size": 1})
        try:
            run("exhausted", single, trainer={"callbacks": [ExhaustOneRank()]})
        except CohortError as error:
            found["exhausted"] = str(error), tiny.checkpoint(root / "ddp/exhausted")["global_step"]
        for name in ("checkpoints", "transcripts"):
            try:
                run(f"no_{name}", single, trainer={"callbacks": [BlockFolder(name)]})
            except CohortError as error:
                found[f"no_{name}"] = str(error)
    if strategy != "fsdp":
        found["plain"] = with_lightnings_own_trainer(mixed, hardware)
    if strategy != "auto":
        start = str(root / "auto/stopped/checkpoints/last.ckpt")
        own_strategy = {"strategy": ModelParallelStrategy()} if strategy == "fsdp" else {}
        run("from_one", mixed, ckpt_path=start, trainer=own_strategy, **sampled)
    torch.save(found, root / f"{strategy}{ranks.index()}.pt")
    return mixed, sampled


if __name__ == "__main__":
    run_all(Path(sys.argv[1]), sys.argv[2])
