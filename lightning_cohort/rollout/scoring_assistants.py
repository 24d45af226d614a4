"""Find the assistants that are asked for log-probs alone, so that no engine holds a copy."""

from lightning_cohort.methods import Method
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.rewards import Judge
from lightning_cohort.tasks import Task


def mark_scoring_assistants(cohort: Cohort, method: Method, task: Task) -> None:
    """Set `only_scores` on the method's scoring assistants that no judge or task calls."""
    functions = method.weighted_rewards.functions.values()
    called = {*task.assistants(), *(f.assistant for f in functions if isinstance(f, Judge))}
    scorers = {use.name for use in method.scoring_models()} - called
    for name, model in cohort.local_models.items():
        model.only_scores = name in scorers and name in cohort.assistants
