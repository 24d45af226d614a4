"""The random generators that a user's rewards, tools and environments draw from."""

import random

import numpy
import torch

from lightning_cohort.core.hashing import derive_seed, run_seed


def seed_global_generators(*place: object) -> None:
    """Seed `random`, numpy and torch. Unlike `seed_everything`, leave the run's seed unchanged."""
    seed = derive_seed(run_seed(), "user code", *place) % 2**32
    random.seed(seed)
    numpy.random.seed(seed)
    torch.manual_seed(seed)
