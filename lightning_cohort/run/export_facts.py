"""What a checkpoint stores so that an export can answer as its policy did."""

from dataclasses import dataclass, field
from typing import Any

NOT_STORED = "holds a secret, a value from the environment or an object, and was not stored"
STOP_NOT_STORED = f"A text of model.rollout.stop {NOT_STORED}, so a reply may run on past it."


@dataclass(frozen=True, kw_only=True)
class ExportFacts:
    """How one policy is prompted and decoded, and how it was trained. It holds no secret.

    Attributes:
        why_no_prompt: Why the policy's own settings, the first four fields, are not known.
        tools: The JSON schemas of the task's tools.
        question_template: Jinja for a row's question. If empty, the user message is the question.
        possible_columns: Those that it reads, and that the run's data may not have had.
        task_template: Jinja for the task's user message, unless `why_no_task_template` is set.
        shared_system: The system message of all the rows tried, as `shared_history` is their turns.
        varying: Which of "system" and "history" the rows have, and do not share.
        system_column: The column that gives a row its own system message.
        checked: The number of rows for which `trained` gave the Sampler's prompt. 0 if any failed.
        error: What went wrong in making or checking the template. It may quote the data.
        columns: The names of the data's columns.
        temperature: Of a single answer.
        is_decoding_whole: False if the run answers with a setting that is not among these.
        dtype: Of the base model in training. None if it is not known.
        cited_class: The class that has the `citation`: the method, or one that it builds on.
        caveats: The ways in which the run's answers can differ from one reply to the template.
    """

    system_prompt: str | None = None
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    prompt_format: str = "plain"
    answer_prefix: str = ""
    processor_kwargs: dict[str, Any] = field(default_factory=dict)
    why_no_prompt: str = ""
    tools: list[dict[str, Any]] = field(default_factory=list)
    question_template: str = ""
    possible_columns: list[str] = field(default_factory=list)
    task_template: str = ""
    why_no_task_template: str = ""
    shared_system: str | None = None
    shared_history: list[dict[str, Any]] = field(default_factory=list)
    varying: list[str] = field(default_factory=list)
    system_column: str = ""
    checked: int = 0
    error: str = ""
    columns: list[str] = field(default_factory=list)
    temperature: float = 0.0
    top_p: float = 1.0
    max_new_tokens: int | None = None
    stop: list[str] = field(default_factory=list)
    is_decoding_whole: bool = True
    dtype: str | None = None
    is_supervised: bool | None = None
    citation: str = ""
    cited_class: str = ""
    caveats: list[str] = field(default_factory=list)


PROMPT_SETTINGS = (
    *("system_prompt", "chat_template_kwargs", "prompt_format"),
    *("answer_prefix", "processor_kwargs"),
)
"""The settings of a policy that decide its prompt, and that ExportFacts has by the same names."""


def citation_of(method: type) -> dict[str, str]:
    """A method's `citation` and `cited_class`."""
    owner = next(each for each in method.__mro__ if "citation" in vars(each))
    return {"citation": vars(owner)["citation"], "cited_class": owner.__name__}


def followup_caveat(method: str) -> str:
    return (
        f"Under {method} this policy also answers after reading another reply. The template "
        "asks it alone, as its scores here do. `predict` and `serve` run the team."
    )
