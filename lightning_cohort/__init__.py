"""Train language models that learn from each other."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_cohort.errors import CohortError
from lightning_cohort.records import Episode, Problem, Request, Span, Turn

if TYPE_CHECKING:
    from lightning_cohort.data.datamodule import CohortDataModule
    from lightning_cohort.deploy import predict
    from lightning_cohort.methods import Method
    from lightning_cohort.module import CohortModule
    from lightning_cohort.reporting.run_report import RunReport
    from lightning_cohort.rollout.callback import RolloutCallback
    from lightning_cohort.trainer import CohortTrainer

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
    "CohortModule": "module",
    "CohortTrainer": "trainer",
    "Method": "methods",
    "RolloutCallback": "rollout.callback",
    "RunReport": "reporting.run_report",
    "predict": "deploy",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
