"""Co-RL with a weak peer. Every arm samples 16 replies to a problem.

The small pairs' learning rates are ones at which labels improve both models. No arm is tuned.
"""

from benchmarks.methods.design import ACCURACIES, Claim, Condition, Experiment, gain
from benchmarks.methods.experiments.agon import AGON

_ROOM = Condition("labels improve the weak model", gain("labels/weak"), lambda x: x.low > 0)


def _harm(row: str) -> Condition:
    return Condition(
        "plain Co-RL harms the strong model", gain("co-rl/strong"), lambda x: x.high < 0, row
    )


def _small(peer: str, strong: str) -> Experiment:
    return Experiment(
        f"{peer}-peer",
        arms={
            "co-rl": {},
            "frozen": {"model.policies.strong.frozen": True},
            # SCRL (arXiv 2603.19880) also asks for a lead of 1 in 8, which any untied vote has.
            "threshold": {"model.method.vote_threshold": 0.375},
            "labels": {"model.method": "GRPO"},
        },
        seeds=5,
        teams=("strong", "weak"),
        columns=ACCURACIES,
        conditions=(_harm(f"A strong model is harmed by its {peer} peer"), _ROOM),
        claims=(Claim(f"A frozen strong model improves its {peer} peer", gain("frozen/weak")),),
        models=(strong, peer),
        smoke=AGON.smoke,
    )


UNSURE_PEER, BIASED_PEER = _small("unsure", "strong"), _small("biased", "tempted")

# The strong model is SmolLM2-360M, since the same peer does not harm granite-4.0-350m.
# The rate of 2e-4 suits labels, but may do harm of its own under any vote.
REAL_PEER = Experiment(
    "real-peer",
    arms={"co-rl": {}},
    seeds=3,
    teams=UNSURE_PEER.teams,
    columns=ACCURACIES,
    conditions=(_harm("A real model is harmed by a weaker one"),),
    claims=(),
    smoke=(
        *(f"--model.policies.{name}.model=models/tiny" for name in UNSURE_PEER.teams),
        *("--data.batch_size=2", "--data.val.size=2", "--data.benchmarks.test.source.size=2"),
    ),
)
