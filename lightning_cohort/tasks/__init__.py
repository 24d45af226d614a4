"""Tasks: how a problem is posed, what its answer is, and when two answers agree."""

from importlib import import_module
from typing import Any

from lightning_cohort.tasks.base import Evaluation, GradingError, Task, Vote, agree_or_false
from lightning_cohort.tasks.choice import ChoiceTask
from lightning_cohort.tasks.code.task import CodeTask
from lightning_cohort.tasks.math.task import MathTask
from lightning_cohort.tasks.math_or_choice import MathOrChoiceTask
from lightning_cohort.tasks.mixture import MixtureTask
from lightning_cohort.tasks.qa import QATask
from lightning_cohort.tasks.rating.task import RatingTableTask
from lightning_cohort.tasks.teams.base import Decoding, Seating, TeamTask
from lightning_cohort.tasks.text import TextTask
from lightning_cohort.tasks.tool_settings import ToolSettings

__all__ = [
    "BenchFormTask",
    "ChoiceTask",
    "CodeTask",
    "CollaborationTask",
    "Decoding",
    "EinsteinTask",
    "Evaluation",
    "GradingError",
    "HiddenBenchTask",
    "MathChatTask",
    "MathOrChoiceTask",
    "MathTask",
    "MixtureTask",
    "QATask",
    "RatingTableTask",
    "Seating",
    "ShardsTask",
    "SplitQATask",
    "Task",
    "TeamTask",
    "TextTask",
    "ToolSettings",
    "Vote",
    "agree_or_false",
]

# The papers' benchmarks are imported on first use, from these modules under transfer/.
_BENCHMARKS = {
    "BenchFormTask": "bench_form",
    "CollaborationTask": "collaboration.task",
    "EinsteinTask": "einstein.task",
    "HiddenBenchTask": "hidden_bench",
    "MathChatTask": "math_chat.task",
    "ShardsTask": "shards.task",
    "SplitQATask": "split_qa",
}


def __getattr__(name: str) -> Any:
    if name not in _BENCHMARKS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.transfer.{_BENCHMARKS[name]}"), name)
