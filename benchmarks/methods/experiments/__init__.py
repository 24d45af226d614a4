"""The arms, budgets and comparisons. No test score may steer a change to them."""

from benchmarks.methods.experiments.agon import AGON
from benchmarks.methods.experiments.co_rl import CO_RL
from benchmarks.methods.experiments.cosir import COSIR_GRANITE, COSIR_SMALL
from benchmarks.methods.experiments.defaults import AUTO_RATE, ROLLBACKS
from benchmarks.methods.experiments.warm_starts import (
    AGON_SUMS,
    COSIR_DOCUMENTS,
    COSIR_RATINGS,
    DISTILL,
)
from benchmarks.methods.experiments.weak_peer import BIASED_PEER, REAL_PEER, UNSURE_PEER

RETIRED_CLAIMS = 12
"""Claims that were judged and are not in the table. Add one for each that you remove.

The verdicts still allow for them, or removing an unclear claim could make another one supported.
"""

# In the order of the page
EXPERIMENTS = {
    e.name: e
    for e in (
        CO_RL,
        UNSURE_PEER,
        BIASED_PEER,
        REAL_PEER,
        AUTO_RATE,
        *ROLLBACKS,
        DISTILL,
        COSIR_SMALL,
        COSIR_GRANITE,
        COSIR_RATINGS,
        COSIR_DOCUMENTS,
        AGON,
        AGON_SUMS,
    )
}
