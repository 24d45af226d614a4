"""The training and held-out problems of a run."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from lightning import LightningDataModule
from torch.utils.data import DataLoader

from lightning_cohort.data.loader import TrainLoader, batches
from lightning_cohort.data.sources import read_source
from lightning_cohort.errors import require
from lightning_cohort.hashing import fingerprint, run_seed
from lightning_cohort.records import Batch, Problem

_VAL_BATCH_SIZE = 64  # The rollout's KV-cache budget, not this, bounds memory.


class CohortDataModule(LightningDataModule):
    """The training and held-out problems."""

    def __init__(
        self,
        train: Any = None,
        val: Any = None,
        *,
        batch_size: int = 8,
        shuffle: bool = True,
    ) -> None:
        """
        Args:
            train: A file, a folder, a hub id, or a mapping with path, split, config, columns,
                filter and limit. From Python, also a list of problems.
            val: Held-out problems, in the same forms.
            batch_size: Problems per step.
            shuffle: Take the training problems in a new random order on each pass.
        """
        super().__init__()
        require(batch_size >= 1, "data.batch_size must be at least 1.")
        self.batch_size = batch_size
        self._shuffle = shuffle
        self._sources = {"train": train, "val": val}
        self._start = {"step": 0, "position": 0}

    @cached_property
    def train_problems(self) -> Sequence[Problem]:
        return self._read("train")

    @cached_property
    def val_problems(self) -> Sequence[Problem]:
        return self._read("val")

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {
            "data.train": _fingerprint(self.train_problems),
            "data.val": _fingerprint(self.val_problems),
            "data.shuffle": self._shuffle,
        }

    def setup(self, stage: str) -> None:
        self._start = {"step": 0, "position": 0}

    def train_dataloader(self) -> TrainLoader:
        assert self.trainer is not None
        seed = run_seed() if self._shuffle else None
        stream = batches(self.train_problems, self.batch_size, self._position(), seed)
        return TrainLoader(stream, self.trainer.max_steps)

    def val_dataloader(self) -> Any:
        if not self.val_problems:
            return []
        problems: Any = self.val_problems
        return DataLoader(problems, batch_size=_VAL_BATCH_SIZE, collate_fn=Batch)

    def transfer_batch_to_device(self, batch: Batch, device: Any, dataloader_idx: int) -> Batch:
        return batch

    def state_dict(self) -> dict[str, Any]:
        assert self.trainer is not None
        return {"step": self.trainer.global_step, "position": self._position()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._start = state_dict

    def _position(self) -> int:
        """Problems used by completed steps. A resumed run may have another batch size."""
        assert self.trainer is not None
        steps = self.trainer.global_step - self._start["step"]
        return self._start["position"] + steps * self.batch_size

    def _read(self, key: str) -> Sequence[Problem]:
        source = self._sources[key]
        return [] if source is None else read_source(source, f"data.{key}")


def _fingerprint(problems: Sequence[Problem]) -> str:
    return fingerprint([fingerprint(p.question, p.answer, p.fields) for p in problems])
