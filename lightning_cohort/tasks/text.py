"""Free text, which reward functions score."""

from dataclasses import dataclass

from lightning_cohort.records import Problem
from lightning_cohort.tasks.base import Task
from lightning_cohort.tasks.tool_settings import ToolSettings
from lightning_cohort.toolkit import validated


@validated
@dataclass(kw_only=True)
class TextTask(ToolSettings, Task):
    """The question is asked as it stands, the answer is the whole reply, and there is no label.

    Args:
        instruction: Added after each question.
    """

    instruction: str = ""

    label_kind = "none"

    def prompt(self, problem: Problem) -> str:
        return f"{problem.question}\n\n{self.instruction}".strip()

    def extract(self, text: str, problem: Problem) -> str | None:
        return text.strip()

    def label(self, problem: Problem) -> str | None:
        return None
