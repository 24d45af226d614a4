"""Bring what an earlier release stored to today's form, as it is read. No file is changed.

Each function takes the plain data of one kind of file, and returns data of today's form unchanged.

Before format 3, validation sampled every reply, and `accuracy` was the mean over the samples.
Such a run goes on that way, by `model.validation.average_samples`.
"""

from lightning_cohort.run.migrate.checkpoints import rate, record, tensors
from lightning_cohort.run.migrate.folders import best_score, conditions, scores, turn
from lightning_cohort.run.migrate.recipes import recipe

__all__ = ["best_score", "conditions", "rate", "recipe", "record", "scores", "tensors", "turn"]
