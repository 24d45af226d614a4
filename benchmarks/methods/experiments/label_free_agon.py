"""Agon with a rival's vote for its label. Every arm samples 16 replies to a problem.

It ships as a method if its cascade beats one that was trained on the format reward alone.
"""

from collections.abc import Sequence

from benchmarks.methods.design import ACCURACIES, Claim, Condition, Experiment, Measure, gain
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


LABEL_FREE_AGON = Experiment(
    "label-free-agon",
    arms={
        "format": {"model.method": f"{__name__}.FormatOnly"},
        "co-rl": {"model.method": "CoRL"},
        "label-free": {},
        "labels": {"model.method": "Agon"},
    },
    seeds=5,
    teams=("a", "b", "best"),
    columns=ACCURACIES,
    conditions=(
        Condition("labels raise the cascade by 0.1", gain("labels/best"), lambda x: x.mean >= 0.1),
    ),
    claims=(
        Claim(
            "Label-free Agon beats a cascade trained on format alone",
            Measure(("label-free/best",), ("format/best",)),
        ),
        Claim(
            "Label-free Agon beats Co-RL's policies",
            Measure(("label-free/best",), ("co-rl/a", "co-rl/b")),
        ),
        Claim("Agon does better with labels", Measure(("labels/best",), ("label-free/best",))),
    ),
    models=("checker", "other-checker"),
    smoke=AGON.smoke,
)
