"""What a checkpoint stores so that an export can answer as its policy did."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class ExportFacts:
    """How one policy is prompted and decoded, and how it was trained. It holds no secret.

    Attributes:
        why_no_prompt: Why the policy's own settings, the first four fields, are not known.
        tools: The JSON schemas of the task's tools.
        task_template: Jinja for the task's user message, unless `why_no_task_template` is set.
        checked: The number of the run's problems on which that gave the task's own prompt.
        columns: The names of the data's columns.
        temperature: Of a single answer. None if the decoding is not known.
        dtype: Of the base model in training. None if it is not known.
        caveats: The ways in which the run's answers can differ from one reply to the template.
    """

    system_prompt: str | None = None
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    answer_prefix: str = ""
    processor_kwargs: dict[str, Any] = field(default_factory=dict)
    why_no_prompt: str = ""
    tools: list[dict[str, Any]] = field(default_factory=list)
    task_template: str = ""
    why_no_task_template: str = ""
    checked: int = 0
    columns: list[str] = field(default_factory=list)
    temperature: float | None = None
    top_p: float = 1.0
    max_new_tokens: int | None = None
    stop: list[str] = field(default_factory=list)
    dtype: str | None = None
    is_supervised: bool | None = None
    citation: str = ""
    caveats: list[str] = field(default_factory=list)


PROMPT_SETTINGS = ("system_prompt", "chat_template_kwargs", "answer_prefix", "processor_kwargs")
"""The settings of a policy that decide its prompt, and that ExportFacts has by the same names."""
