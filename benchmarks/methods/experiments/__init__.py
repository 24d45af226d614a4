"""The arms, budgets and comparisons. No test score may steer a change to them."""

from benchmarks.methods.experiments.agon import AGON
from benchmarks.methods.experiments.co_rl import CO_RL
from benchmarks.methods.experiments.cosir import COSIR_GRANITE, COSIR_SMALL
from benchmarks.methods.experiments.defaults import AUTO_RATE, ROLLBACKS
from benchmarks.methods.experiments.label_free_agon import LABEL_FREE_AGON
from benchmarks.methods.experiments.warm_starts import (
    AGON_SUMS,
    COSIR_DOCUMENTS,
    COSIR_RATINGS,
    DISTILL,
)
from benchmarks.methods.experiments.weak_peer import BIASED_PEER, REAL_PEER, UNSURE_PEER

RETIRED_CLAIMS = 11
"""Claims that were judged and are not in the table. Add one for each that you remove.

The verdicts still allow for them, or removing an unclear claim could make another one supported.
"""

SECTIONS = {
    "co-rl": (CO_RL,),
    "a-weak-peer": (UNSURE_PEER, BIASED_PEER, REAL_PEER, LABEL_FREE_AGON),
    "default-settings": (AUTO_RATE, *ROLLBACKS),
    "distillation": (DISTILL,),
    "cosir": (COSIR_SMALL, COSIR_GRANITE, COSIR_RATINGS, COSIR_DOCUMENTS),
    "agon": (AGON, AGON_SUMS),
}
"""The anchors of docs/results.md, in order, and the experiments that each section describes."""

EXPERIMENTS = {each.name: each for section in SECTIONS.values() for each in section}
