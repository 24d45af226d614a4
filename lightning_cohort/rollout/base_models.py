"""Where the reply of a model with no chat template ends, and the line that tells the user.

Such a model continues a document, so after its answer it often invents the next question.
"""

import json
from collections.abc import Iterator

from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.rollout.settings import RolloutSettings

BASE_MODEL_STOPS = ("\n\nQuestion:", "\n\nQ:")
"""Each opens a paragraph. A blank line alone, "Problem:" or a "Q:" in a list may be part of a
solution, and a reply may open by restating its question after one line break."""


def stops_by_policy(
    cohort: Cohort, settings: RolloutSettings, stops: tuple[str, ...]
) -> dict[str, tuple[str, ...]]:
    """The policies and averages whose replies end before `stops`. The recipe's own `stop` wins."""
    if settings.stop is not None or not stops:
        return {}
    models = cohort.local_policies | cohort.averages
    return {name: stops for name, model in models.items() if model.chat.template.is_plain}


def prompting_notes(
    cohort: Cohort, settings: RolloutSettings, stops: tuple[str, ...]
) -> Iterator[str]:
    """A line for each policy that has no chat template."""
    ends = "at its end token"
    if settings.stop:
        ends += " or at a text of model.rollout.stop"
    elif stops_by_policy(cohort, settings, stops):
        ends += f" or before {' or '.join(map(json.dumps, stops))}"
    elif settings.stop is None:
        ends += ", as when its checkpoint was trained"
    for name, policy in cohort.local_policies.items():
        if policy.chat.template.is_plain:
            prefix = ", then its answer_prefix" if policy.settings.answer_prefix else ""
            yield (
                f"'{name}' has no chat template, so its prompt is plain text and a line break"
                f"{prefix}. A reply ends {ends}. To change these, set "
                f"{policy.recipe_key}.chat_template_kwargs.chat_template or model.rollout.stop."
            )
