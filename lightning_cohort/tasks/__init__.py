"""What an answer is, and when two agree."""

from lightning_cohort.tasks.base import GradingError, Task, Vote
from lightning_cohort.tasks.choice import ChoiceTask
from lightning_cohort.tasks.code.task import CodeTask
from lightning_cohort.tasks.math.task import MathTask
from lightning_cohort.tasks.math_or_choice import MathOrChoiceTask
from lightning_cohort.tasks.mixture import MixtureTask
from lightning_cohort.tasks.qa import QATask
from lightning_cohort.tasks.rating.task import RatingTableTask
from lightning_cohort.tasks.text import TextTask
from lightning_cohort.tasks.transfer.bench_form import BenchFormTask
from lightning_cohort.tasks.transfer.collaboration.task import CollaborationTask
from lightning_cohort.tasks.transfer.einstein.task import EinsteinTask
from lightning_cohort.tasks.transfer.hidden_bench import HiddenBenchTask
from lightning_cohort.tasks.transfer.math_chat.task import MathChatTask
from lightning_cohort.tasks.transfer.shards.task import ShardsTask
from lightning_cohort.tasks.transfer.split_qa import SplitQATask

__all__ = [
    "BenchFormTask",
    "ChoiceTask",
    "CodeTask",
    "CollaborationTask",
    "EinsteinTask",
    "GradingError",
    "HiddenBenchTask",
    "MathChatTask",
    "MathOrChoiceTask",
    "MathTask",
    "MixtureTask",
    "QATask",
    "RatingTableTask",
    "ShardsTask",
    "SplitQATask",
    "Task",
    "TextTask",
    "Vote",
]
