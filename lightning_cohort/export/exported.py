"""What an export's card says about it."""

from dataclasses import dataclass

from lightning_cohort.export.templates import Templates
from lightning_cohort.policies.chat import Chat
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.run.export_facts import ExportFacts


@dataclass(frozen=True, kw_only=True)
class Exported:
    """One policy as it was written.

    Attributes:
        folder_name: The last part of the output's path.
        is_best: Whether `step` was picked as the best on data.val.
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
    step: int
    is_best: bool
    merged_dtype: str | None
    quantization: str | None
    has_images: bool
