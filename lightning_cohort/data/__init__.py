"""Problems from files, folders, the hub and generators."""

from lightning_cohort.data.sources import read_problems

__all__ = ["read_problems"]
