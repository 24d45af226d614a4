"""Problems from files, folders, the hub and generators."""

from lightning_cohort.data.completions import completion_of
from lightning_cohort.data.sources import read_problems

__all__ = ["completion_of", "read_problems"]
