"""Problems from files, folders, the hub and generators."""

from lightning_cohort.data.completions import completion_of, completion_request
from lightning_cohort.data.sources import read_problems

__all__ = ["completion_of", "completion_request", "read_problems"]
