"""The arms, budgets and comparisons. No test score may steer a change to them."""

from benchmarks.methods.experiments.agon import AGON
from benchmarks.methods.experiments.co_rl import CO_RL
from benchmarks.methods.experiments.cosir import COSIR_GRANITE, COSIR_SMALL
from benchmarks.methods.experiments.defaults import AUTO_RATE, LONG_REPLIES, ROLLBACKS
from benchmarks.methods.experiments.label_free_agon import LABEL_FREE_AGON
from benchmarks.methods.experiments.warm_starts import TEACHING
from benchmarks.methods.experiments.weak_peer import BIASED_PEER, REAL_PEER, UNSURE_PEER

EXPERIMENTS = {
    e.name: e
    for e in (
        CO_RL,
        COSIR_GRANITE,
        COSIR_SMALL,
        UNSURE_PEER,
        BIASED_PEER,
        REAL_PEER,
        AGON,
        LABEL_FREE_AGON,
        AUTO_RATE,
        LONG_REPLIES,
        *ROLLBACKS,
        *TEACHING,
    )
}
