"""The training and held-out problems of a run."""

import inspect
import random
import re
import traceback
from collections import Counter
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy
import torch
from lightning import LightningDataModule, Trainer
from pydantic import PositiveInt

from lightning_cohort.core.console import warn
from lightning_cohort.core.describe import describe, for_loggers, not_stored
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.hashing import derive_seed, fingerprint_of_each, run_seed
from lightning_cohort.core.masking import masked
from lightning_cohort.core.validation import build, check_plain_arguments, validated
from lightning_cohort.data.cells import label_cell
from lightning_cohort.data.held_out import BATCH_SIZE
from lightning_cohort.data.in_memory import is_in_memory
from lightning_cohort.data.loader import Loader, blanks, endless
from lightning_cohort.data.overlap import overlap
from lightning_cohort.data.sources import read_source
from lightning_cohort.data.stored import write_problems
from lightning_cohort.records import VERL_LABEL, Batch, Problem
from lightning_cohort.tasks import Task
from lightning_cohort.tasks.protocols import Protocol


@validated
@dataclass(kw_only=True)
class BenchmarkSettings:
    """A further held-out set, which `validate` scores and `fit` does not.

    Args:
        source: The problems, as any source.
        task: Null is `model.task`.
        samples: Replies to each problem, or repeats of each game. Null is
            `model.validation.samples`.
        max_new_tokens: Null is the rollout's.
        protocol: How a policy answers in several calls. Null is one call.
    """

    source: Any
    task: Task | None = None
    samples: PositiveInt | None = None
    max_new_tokens: PositiveInt | None = None
    protocol: Protocol | None = None


class CohortDataModule(LightningDataModule):
    """The training and held-out problems."""

    trainer: Trainer

    def __init__(
        self,
        train: Any = None,
        val: Any = None,
        *,
        benchmarks: dict[str, BenchmarkSettings] | None = None,
        imitation: Any = None,
        batch_size: PositiveInt = 8,
        shuffle: bool = True,
    ) -> None:
        """
        Args:
            train: A source: see docs/data.md. It is required unless the method makes its own
                problems.
            val: A source of held-out problems.
            benchmarks: More held-out sets by name.
            imitation: A source of general prompts, to limit forgetting. Each policy answers them at
                the first step, and every step adds a cross-entropy loss on some of those replies.
            batch_size: Problems per step.
            shuffle: Take the training problems in a new random order on each pass.
        """
        super().__init__()
        check_plain_arguments(CohortDataModule.__init__, locals(), "data")
        self.batch_size = batch_size
        self._shuffle = shuffle
        self._sources = {"train": train, "val": val, "imitation": imitation}
        self.benchmarks = {
            name: build(BenchmarkSettings, settings, f"data.benchmarks.{name}")
            for name, settings in (benchmarks or {}).items()
        }
        for name in self.benchmarks:
            require(
                re.fullmatch(r"\w[\w-]*", str(name)),
                f"data.benchmarks.{name}: a name may hold only letters, digits, _ and -.",
            )
        self.validates_benchmarks = False
        """Whether `val_dataloader` yields data.benchmarks as well as data.val."""
        self._overlaps: dict[str, tuple[int, int]] = {}
        self._start = {"step": 0, "position": 0}
        self._drawn: Counter[int] = Counter()  # Problems beyond the batch, by step
        sizes = self._arguments(
            lambda source, _: f"{len(source)} problems" if isinstance(source, Sized) else None
        )
        # Given our own frame, Lightning applies `==` to each argument, which fails on a DataFrame.
        logged = for_loggers(masked(describe(sizes), "data"))
        *_, (outermost, _) = traceback.walk_stack(inspect.currentframe())
        self.save_hyperparameters(logged, frame=outermost)

    @cached_property
    def train_problems(self) -> Sequence[Problem]:
        return self._read("train")

    @cached_property
    def val_problems(self) -> Sequence[Problem]:
        return self._read("val")

    @cached_property
    def imitation_problems(self) -> Sequence[Problem]:
        return self._read("imitation")

    @cached_property
    def benchmark_problems(self) -> dict[str, Sequence[Problem]]:
        return {
            name: read_source(settings.source, f"data.benchmarks.{name}.source")
            for name, settings in self.benchmarks.items()
        }

    def held_out_names(self, with_benchmarks: bool) -> tuple[str, ...]:
        """The names of the held-out sets. data.val is "", if it has any problems."""
        names = ("",) if self.val_problems else ()
        return (*names, *self.benchmarks) if with_benchmarks else names

    def held_out_problems(self, name: str) -> Sequence[Problem]:
        return self.benchmark_problems[name] if name else self.val_problems

    def overlaps(self, name: str) -> tuple[int, int]:
        """How many problems of a held-out set are in data.train, and of a benchmark in data.val."""
        if name not in self._overlaps:
            problems = self.held_out_problems(name)
            try:
                in_train = overlap(problems, self.train_problems)
            except CohortError as error:
                warn(f"Overlap with data.train is not checked: {error}")
                in_train = 0
            self._overlaps[name] = in_train, overlap(problems, self.val_problems) if name else 0
        return self._overlaps[name]

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {
            "data.train": problems_fingerprint(self.train_problems),
            "data.val": problems_fingerprint(self.val_problems),
            "data.imitation": problems_fingerprint(self.imitation_problems),
            "data.shuffle": self._shuffle,
        }

    def setup(self, stage: str) -> None:
        self._start, self._drawn = {"step": 0, "position": 0}, Counter()

    def recipe(self, folder: Path) -> dict[str, Any]:
        """The `data` section of a recipe. Sources in memory are written to files in `folder`."""

        def store(source: Any, key: str) -> dict[str, str]:
            problems = read_source(source, f"data.{key}")
            path = folder / f"{key}-{problems_fingerprint(problems)}.jsonl"
            write_problems(problems, path)
            return {"stored": str(path)}

        kind = type(self)
        subclass = {} if kind is CohortDataModule else {"subclass": not_stored(kind.__name__)}
        return masked(describe(self._arguments(store) | subclass), "data")

    def train_dataloader(self) -> Loader:
        """One endless epoch, so that Lightning treats every resume as mid-epoch."""
        seed = run_seed() if self._shuffle else None
        problems, position = self.train_problems, self.position()
        self._stream = endless(problems, position, seed) if problems else blanks(position)
        batches = (Batch(list(islice(self._stream, self.batch_size))) for _ in count())
        return Loader(lambda: batches, self.trainer.max_steps + 1)

    def draw(self, size: int) -> list[Problem]:
        """The next training problems, for the step under way. No later batch repeats them."""
        self._drawn[self.trainer.global_step] += size
        return list(islice(self._stream, size))

    def val_dataloader(self) -> Loader:
        size, names = BATCH_SIZE, self.held_out_names(self.validates_benchmarks)
        sets = {name: self.held_out_problems(name) for name in names}
        starts = [(name, start) for name in sets for start in range(0, len(sets[name]), size)]
        return Loader(
            lambda: (Batch(list(sets[k][n : n + size]), benchmark=k) for k, n in starts),
            len(starts),
        )

    def on_before_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        """Seed the global generators that a user's rewards, tools and environments draw from.

        A resumed step draws what it would have drawn, and every validation draws alike.
        `seed_everything` would change the run's seed.
        """
        place: list[object] = [self.trainer.global_step]
        if not self.trainer.training:
            place = [batch.benchmark, [problem.question for problem in batch.problems]]
        seed = derive_seed(run_seed(), "user code", *place) % 2**32
        random.seed(seed)
        numpy.random.seed(seed)
        torch.manual_seed(seed)
        return batch

    def transfer_batch_to_device(self, batch: Batch, device: Any, dataloader_idx: int) -> Batch:
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.trainer.global_step, "position": self.position()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._start = state_dict

    def filtered_columns(self) -> list[str]:
        source = self._sources["train"]
        return [*source.get("filter", ())] if isinstance(source, dict) else []

    def position(self) -> int:
        """Problems used by completed steps. A resumed run may have another batch size."""
        steps = self.trainer.global_step - self._start["step"]
        drawn = self._drawn.total() - self._drawn[self.trainer.global_step]
        return self._start["position"] + steps * self.batch_size + drawn

    def _arguments(self, for_object: Callable[[Any, str], Any]) -> dict[str, Any]:
        """The constructor's arguments, with `for_object(source, key)` for each source in memory."""

        def named(source: Any, key: str) -> Any:
            return for_object(source, key) if is_in_memory(source) else source

        benchmarks = {
            name: vars(each) | {"source": named(each.source, f"benchmarks.{name}.source")}
            for name, each in self.benchmarks.items()
        }
        others = {"benchmarks": benchmarks, "batch_size": self.batch_size, "shuffle": self._shuffle}
        return {key: named(source, key) for key, source in self._sources.items()} | others

    def _read(self, key: str) -> Sequence[Problem]:
        source = self._sources[key]
        return [] if source is None else read_source(source, f"data.{key}")


def problems_fingerprint(problems: Sequence[Problem]) -> str:
    def parts(problem: Problem) -> tuple[object, ...]:
        # verl's label is among the fields too, and is hashed only there.
        twice = label_cell(problem.fields, VERL_LABEL)
        answer = (
            None if twice is not None and problem.answer == str(twice).strip() else problem.answer
        )
        others = problem.fields or problem.images or {}
        return problem.question, answer, others, *filter(None, [problem.system, problem.history])

    return fingerprint_of_each(map(parts, problems))
