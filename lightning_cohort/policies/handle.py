"""The base class of loaded and served models, and the class of served ones."""

from dataclasses import replace
from typing import Any

from lightning_cohort.core.errors import require
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.core.masking import comparable
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.records import Problem, plain_name


class ModelHandle:
    """A policy or an assistant: a model that the Sampler can be asked for by name."""

    def __init__(self, name: str, settings: PolicySettings, section: str = "policies") -> None:
        self.name = name
        self.recipe_key = f"model.{section}.{name}"
        self.settings = settings
        self.is_shown_images = False

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that must match a checkpoint's when a run resumes."""
        raise NotImplementedError

    def apply_question_column(self, problem: Problem) -> Problem:
        if (column := self.settings.question_column) is None:
            return problem
        question = problem.fields.get(column, problem.fields.get(plain_name(column)))
        require(
            isinstance(question, str) and question.strip(),
            f"{problem.id} has no text under the question_column '{column}'. The `rephrase` "
            "command writes such a column.",
        )
        return replace(problem, question=str(question))


class ServedPolicy(ModelHandle):
    """A model behind an OpenAI-compatible server. It gives text, and no token ids."""

    @property
    def identity(self) -> dict[str, Any]:
        """The model and its prompt. The URL is left out, so that the server may move."""
        settings = self.settings
        prompt = settings.system_prompt, settings.chat_template_kwargs, settings.question_column
        model = comparable(settings.model, f"{self.recipe_key}.model")
        return {"revision": model, "prompt": fingerprint(*prompt, settings.api_options)}
