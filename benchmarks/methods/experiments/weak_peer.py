"""Remedies for a weak peer. Every arm samples 16 replies to a problem.

The small pairs' learning rates are ones at which labels improve both models. No arm is tuned.

A remedy passes if the strong model's mean greedy accuracy ends no lower than it began, and the weak
one's gain has an interval above 0. The best is the one with the highest sum of the four gains, with
both small peers, on validation data. It alone runs on the real pair. Freezing the strong model is
no candidate, since it was already an option: it runs beside them.
"""

from benchmarks.methods.design import ACCURACIES, Claim, Condition, Experiment, Measure, Score, gain
from benchmarks.methods.experiments.agon import AGON

_REMEDIES = {
    "surer": "SurerPeer",
    "surer-or-self": "SurerPeerOrSelf",
    "weighted-pool": "WeightedPool",
    "trust-by-labels": "TrustFromLabels",
    "trust-by-voters": "TrustFromVoters",
    "leader": "LeaderFromLabels",
}
_HARM = Condition("plain Co-RL harms the strong model", gain("co-rl/strong"), lambda x: x.high < 0)
_ROOM = Condition("labels improve the weak model", gain("labels/weak"), lambda x: x.low > 0)


def _claims(pair: str) -> tuple[Claim, ...]:
    """The leader is the best remedy on validation data."""
    return (
        Claim(f"{pair}: following a leader improves the strong model", gain("leader/strong")),
        Claim(f"{pair}: following a leader improves the weak model", gain("leader/weak")),
        Claim(f"{pair}: a frozen strong model improves the weak one", gain("frozen/weak")),
    )


def _small(peer: str, strong: str) -> Experiment:
    return Experiment(
        f"{peer}-peer",
        arms={
            "co-rl": {},
            "frozen": {"model.policies.strong.frozen": True},
            # SCRL (arXiv 2603.19880) also asks for a lead of 1 in 8, which any untied vote has.
            "threshold": {"model.method.vote_threshold": 0.375},
            **{
                k: {"model.method": f"benchmarks.methods.remedies.{v}"}
                for k, v in _REMEDIES.items()
            },
            "labels": {"model.method": "GRPO"},
        },
        seeds=5,
        teams=("strong", "weak"),
        columns=ACCURACIES | {"validation": Score(set="val")},
        conditions=(_HARM, _ROOM),
        claims=_claims(f"{peer.capitalize()} peer"),
        models=(strong, peer, "third"),
        probes={
            "labels": ("--problems=48",),
            "voters": ("--problems=200", "--models=models/third"),
        },
        smoke=AGON.smoke,
    )


UNSURE_PEER, BIASED_PEER = _small("unsure", "strong"), _small("biased", "tempted")

# The strong model is SmolLM2-360M, since the same peer did granite-4.0-350m no harm in a pilot.
# The rate of 2e-4 suits labels, but may do harm of its own under any vote. `leader` tests that,
# since the strong model then follows itself, and `lower-rate` tests whether a lower rate avoids it.
REAL_PEER = Experiment(
    "real-peer",
    arms={
        **{name: UNSURE_PEER.arms[name] for name in ("co-rl", "frozen", "leader")},
        "lower-rate": {"model.policies.strong.lr": 7e-5},
    },
    seeds=3,
    teams=UNSURE_PEER.teams,
    columns=ACCURACIES,
    conditions=(_HARM,),
    claims=(
        *_claims("Real pair"),
        Claim(
            "Real pair: a lower learning rate does the strong model less harm",
            Measure(("lower-rate/strong",), ("co-rl/strong",)),
        ),
    ),
    probes={"labels": UNSURE_PEER.probes["labels"]},
    smoke=(
        *(f"--model.policies.{name}.model=models/tiny" for name in UNSURE_PEER.teams),
        *("--data.batch_size=2", "--data.val.size=2", "--data.benchmarks.test.source.size=2"),
    ),
)
