"""The arms, budgets and comparisons. No test score may steer a change to them."""

from benchmarks.methods.experiments.agon import AGON
from benchmarks.methods.experiments.co_rl import CO_RL

EXPERIMENTS = {each.name: each for each in (CO_RL, AGON)}
