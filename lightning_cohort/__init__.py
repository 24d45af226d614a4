"""Train language models that learn from each other."""

import sys

# `python -m lightning_cohort` puts the working directory first on sys.path, where a stranger's file
# could stand in for any module. It is removed before anything else is imported.
if sys.argv[:1] == ["-m"] and not sys.flags.safe_path:
    _module = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    if _module in (__name__, f"{__name__}.__main__"):
        del sys.path[0]

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_cohort.core.errors import CohortError
from lightning_cohort.records import Episode, Problem, Request, Span, Turn

if TYPE_CHECKING:
    from lightning_cohort.analysis.report.run_report import RunReport
    from lightning_cohort.api import predict
    from lightning_cohort.data.datamodule import CohortDataModule
    from lightning_cohort.methods import Method
    from lightning_cohort.training.module import CohortModule
    from lightning_cohort.training.rollout import RolloutCallback
    from lightning_cohort.training.trainer import CohortTrainer

__all__ = [
    "CohortDataModule",
    "CohortError",
    "CohortModule",
    "CohortTrainer",
    "Episode",
    "Method",
    "Problem",
    "Request",
    "RolloutCallback",
    "RunReport",
    "Span",
    "Turn",
    "predict",
]

# Imported on first use, so that reading data or grading an answer does not wait for torch.
_HOMES = {
    "CohortDataModule": "data.datamodule",
    "CohortModule": "training.module",
    "CohortTrainer": "training.trainer",
    "Method": "methods",
    "RolloutCallback": "training.rollout",
    "RunReport": "analysis.report.run_report",
    "predict": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
