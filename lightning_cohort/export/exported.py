"""What an export's card says about it."""

from dataclasses import dataclass
from typing import Any

from lightning_cohort.planning.chat_templates import Templates
from lightning_cohort.policies.chat import Chat
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.run.export_facts import ExportFacts
from lightning_cohort.run.folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class Exported:
    """One policy as it was written.

    Attributes:
        folder_name: The last part of the output's path.
        folder: The run's folder, if one was shown to be the checkpoint's own.
        settings: The recipe as the card shows it. Empty if it is not available.
        is_frozen: Whether the recipe had `frozen: true` for the policy.
        kept_steps: How many of the steps up to `step` trained the policy, and were not undone.
        rollbacks: The policy's rollbacks up to `step`, as the checkpoint has them.
        is_best: Whether `step` was picked as the best on data.val.
        changed: Of data.val and the prompt's parts, those that differ from the last scores'.
        merged_dtype: None for an adapter.
        quantization: Of the base in training.
        has_images: Whether the policy was shown images.
    """

    name: str
    folder_name: str
    source: ModelSource
    chat: Chat
    facts: ExportFacts
    templates: Templates
    method: str
    task: str
    folder: RunFolder | None
    settings: str
    step: int
    is_frozen: bool
    kept_steps: int
    rollbacks: list[dict[str, Any]]
    is_best: bool
    changed: list[str]
    merged_dtype: str | None
    quantization: str | None
    has_images: bool

    @property
    def prompt_warning(self) -> str:
        if not (parts := [key for key in self.changed if key != "data.val"]):
            return ""
        return (
            "The scores were measured with another prompt than the `trained` template writes, "
            f"since a resume changed {', '.join(parts)}. They may not hold for this export."
        )
