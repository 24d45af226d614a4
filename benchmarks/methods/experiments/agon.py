"""Agon beside its controls. Every arm samples 16 replies to a problem.

Each arm trains seed 0 at the recipe's learning rate and at twice that, and takes the better.
"""

from benchmarks.methods.design import (
    ACCURACIES,
    Claim,
    Condition,
    Experiment,
    Measure,
    Score,
    gain,
    tuned,
)

_ALONE = {"model.method.group_size": 16, "model.policies.b": None}
_DRAFTS_ONLY = {"model.method.self_refine": True, "model.method.train_challenger": False}
# The reported team's greedy accuracy on 200 validation sums, at each rate
_TUNING = {
    "grpo": ([0.780], [0.875]),
    "self-cascade": ([0.735], [0.820]),
    "cooperative": ([0.720], [0.775]),
    "agon": ([0.740], [0.780]),
}
_ARMS = {
    "grpo": {"model.method": "GRPO"} | _ALONE,
    "self-cascade": _DRAFTS_ONLY | _ALONE,
    "cooperative": {"model.method.conversion_bonus": 0},
    "agon": {},
}


def _in_training(metric: str) -> Measure:
    return Measure(("agon/",), score=Score(f"agon/{metric}", "sampled", "train"))


AGON = Experiment(
    "agon",
    arms=tuned(_ARMS, {"model.optimizer.lr": 8e-4}, _TUNING),
    seeds=5,
    teams=("a", "best"),
    columns=ACCURACIES,
    conditions=(
        Condition("GRPO gains 0.1", gain("grpo/a"), lambda found: found.mean >= 0.1),
        Condition(
            "a right draft raises the challenger's accuracy by 0.1 (`draft_effect`)",
            _in_training("draft_effect"),
            lambda found: found.mean >= 0.1,
        ),
        Condition(
            "the bonus changes a fifth of the groups",
            _in_training("bonus_changed_groups"),
            lambda found: found.mean >= 0.2,
        ),
    ),
    claims=tuple(
        Claim(text, Measure((first,), (second,)))
        for text, first, second in (
            ("Agon beats GRPO with as many replies", "agon/best", "grpo/a"),
            ("Agon beats a GRPO model that reads its own draft", "agon/best", "self-cascade/best"),
            ("Agon beats the cooperative cascade, with no bonus", "agon/best", "cooperative/best"),
        )
    ),
    models=("checker",),
    smoke=("--data.batch_size=2", "--data.val.limit=2", "--data.benchmarks.test.source.limit=2"),
)
