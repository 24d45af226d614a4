"""What an answer is, and when two agree."""

from lightning_cohort.tasks.base import GradingError, Task, Vote
from lightning_cohort.tasks.choice import ChoiceTask
from lightning_cohort.tasks.code.task import CodeTask
from lightning_cohort.tasks.math import MathTask

__all__ = ["ChoiceTask", "CodeTask", "GradingError", "MathTask", "Task", "Vote"]
