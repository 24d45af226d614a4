"""CoSIR: its method, its rewards and its scripted expert."""

from lightning_cohort.methods.cosir.method import CoSIR
from lightning_cohort.tasks.rating import posterior

__all__ = ["CoSIR", "posterior"]
