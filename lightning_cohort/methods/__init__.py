"""Reward callbacks: who is asked what, and what each turn earned."""

from lightning_cohort.methods.agon import Agon
from lightning_cohort.methods.base import (
    Control,
    GroupSize,
    Method,
    Requirements,
    RewardFuncs,
    ScoringModel,
)
from lightning_cohort.methods.co_rewarding import CoRewarding
from lightning_cohort.methods.co_rl import CoRL
from lightning_cohort.methods.cosir import CoSIR
from lightning_cohort.methods.distill import Distill
from lightning_cohort.methods.grpo import GRPO
from lightning_cohort.methods.self_rewarding import RENT, TTRL, Intuitor
from lightning_cohort.methods.sft import SFT
from lightning_cohort.methods.voting import VoteMethod

__all__ = [
    "GRPO",
    "RENT",
    "SFT",
    "TTRL",
    "Agon",
    "CoRL",
    "CoRewarding",
    "CoSIR",
    "Control",
    "Distill",
    "GroupSize",
    "Intuitor",
    "Method",
    "Requirements",
    "RewardFuncs",
    "ScoringModel",
    "VoteMethod",
]
