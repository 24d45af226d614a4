"""Agon with a rival's vote for its label. Every arm samples 16 replies to a problem.

Its control is trained on the format reward alone. The arm `co-rl` shows what a plain vote does.
Each arm trains seed 0 at the recipe's learning rates and at half of them, and takes the better.
"""

from collections.abc import Sequence

from benchmarks.methods.design import GREEDY, Claim, Condition, Experiment, Measure, gain, tuned
from benchmarks.methods.experiments.agon import AGON
from lightning_cohort import Episode
from lightning_cohort.methods import Agon


class FormatOnly(Agon):
    labels = "hidden"

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for turn in episode.turns:
                turn.notes["well_formed"] = self.task.well_formed(turn, episode.problem)
                turn.reward = self.format_weight * turn.notes["well_formed"]


_ARMS = {
    "format": {"model.method": f"{__name__}.FormatOnly"},
    "co-rl": {"model.method": "CoRL"},
    "label-free": {},
    "labels": {"model.method": "Agon"},
}
_LOWER_RATES = {"model.optimizer.lr": 2e-4, "model.policies.b.lr": 6e-4}
# The reported teams' greedy accuracy on 200 validation sums, at each of the two
_TUNING = {
    "format": ([0.550], [0.590]),
    "co-rl": ([0.480, 0.445], [0.570, 0.490]),
    "label-free": ([0.395], [0.560]),
    "labels": ([0.730], [0.710]),
}

LABEL_FREE_AGON = Experiment(
    "label-free-agon",
    arms=tuned(_ARMS, _LOWER_RATES, _TUNING),
    seeds=5,
    teams=("a", "b", "best"),
    columns={"greedy": GREEDY},
    conditions=(
        Condition("labels raise the cascade by 0.1", gain("labels/best"), lambda x: x.mean >= 0.1),
    ),
    claims=(
        Claim(
            "Label-free Agon beats a cascade trained on format alone",
            Measure(("label-free/best",), ("format/best",)),
        ),
    ),
    observations=(
        Claim("Co-RL harms one of two about equal models", gain("co-rl/b")),
        Claim("Label-free Agon harms their cascade", gain("label-free/best")),
    ),
    models=("checker", "other-checker"),
    smoke=AGON.smoke,
)
