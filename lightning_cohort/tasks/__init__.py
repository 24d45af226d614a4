"""What an answer is, and when two agree."""

from lightning_cohort.tasks.base import GradingError, Task, Vote
from lightning_cohort.tasks.choice import ChoiceTask
from lightning_cohort.tasks.code.task import CodeTask
from lightning_cohort.tasks.math.task import MathTask
from lightning_cohort.tasks.qa import QATask
from lightning_cohort.tasks.rating.task import RatingTableTask
from lightning_cohort.tasks.teams.bench_form import BenchFormTask
from lightning_cohort.tasks.teams.hidden_bench import HiddenBenchTask
from lightning_cohort.tasks.teams.shards import ShardsTask
from lightning_cohort.tasks.teams.split_qa import SplitQATask
from lightning_cohort.tasks.text import TextTask

__all__ = [
    "BenchFormTask",
    "ChoiceTask",
    "CodeTask",
    "GradingError",
    "HiddenBenchTask",
    "MathTask",
    "QATask",
    "RatingTableTask",
    "ShardsTask",
    "SplitQATask",
    "Task",
    "TextTask",
    "Vote",
]
