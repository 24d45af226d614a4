"""What a user gets with no tuning: `lr: auto`, and rollback."""

from benchmarks.methods.design import GREEDY, Condition, Experiment, Measure, gain
from benchmarks.methods.experiments.co_rl import CO_RL
from benchmarks.methods.experiments.weak_peer import BIASED_PEER, UNSURE_PEER

_TUNED_GAIN = 0.106  # Of the arm `co-rl` in CO_RL
_FROZEN = BIASED_PEER.arms["frozen"] | {"trainer.val_check_interval": 120}

AUTO_RATE = Experiment(
    "auto-rate",
    arms={"auto": {}},
    seeds=3,
    teams=CO_RL.teams,
    columns={"greedy": GREEDY},
    conditions=(),
    targets=(
        Condition(
            f"the mean gain is at most 0.02 below the tuned arm's {_TUNED_GAIN:+}",
            Measure(*(tuple(f"{x}/{name}" for name in CO_RL.teams) for x in ("auto", "untrained"))),
            lambda found: found.mean >= _TUNED_GAIN - 0.02,
            row="With `lr: auto`, Co-RL gains about as much as with tuned rates",
        ),
    ),
    claims=(),
    smoke=CO_RL.smoke,
)

ROLLBACKS = [
    Experiment(
        f"{peer}-rollback",
        arms={"default": {}} | controls,
        seeds=5,
        teams=harmful.teams,
        columns={"greedy": GREEDY},
        conditions=(),
        targets=(
            Condition(
                "the strong model loses 0.03 at most",
                gain("default/strong"),
                lambda found: found.mean >= -0.03,
                row=f"Rollback protects the strong model from its {peer} peer",
            ),
        ),
        claims=(),
        models=harmful.models,
        smoke=harmful.smoke,
    )
    for peer, harmful, controls in (
        ("unsure", UNSURE_PEER, {}),
        ("biased", BIASED_PEER, {"frozen": _FROZEN}),
    )
]
