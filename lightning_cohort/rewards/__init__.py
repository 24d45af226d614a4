"""Reward functions with TRL's signature, and a model as a judge."""

from lightning_cohort.rewards.judge import Judge

__all__ = ["Judge"]
