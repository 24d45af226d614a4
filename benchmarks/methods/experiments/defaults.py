"""What a user gets with no tuning: `lr: auto`, and rollback. Each condition is a target."""

from benchmarks.methods.design import GREEDY, Condition, Experiment, Measure, Score, gain
from benchmarks.methods.experiments.co_rl import CO_RL
from benchmarks.methods.experiments.weak_peer import BIASED_PEER, UNSURE_PEER

_TUNED_GAIN = 0.106  # Of the arm `co-rl` in CO_RL
_ONE_VALIDATION = {"trainer.val_check_interval": 120}

AUTO_RATE = Experiment(
    "auto-rate",
    arms={"auto": {}, "fixed": {"model.optimizer.lr": 1e-5}},
    seeds=3,
    one_seed=("fixed",),
    teams=CO_RL.teams,
    columns={"greedy": GREEDY},
    conditions=(
        Condition(
            f"the mean gain is at most 0.02 below the tuned arm's {_TUNED_GAIN:+}",
            Measure(*(tuple(f"{x}/{name}" for name in CO_RL.teams) for x in ("auto", "untrained"))),
            lambda found: found.mean >= _TUNED_GAIN - 0.02,
        ),
    ),
    claims=(),
    smoke=CO_RL.smoke,
)

LONG_REPLIES = Experiment(
    "long-replies",
    arms={"auto": {}},
    seeds=1,
    teams=("smol",),
    columns={"greedy": GREEDY, "answered": Score("answered")},
    conditions=(
        Condition(
            "replies have 100 tokens or more",
            Measure(("auto/",), score=Score("smol/length", "sampled", "train")),
            lambda found: found.mean >= 100,
        ),
        Condition("the model gains", gain("auto/smol"), lambda found: found.low > 0),
    ),
    claims=(),
    smoke=(
        *("--model.policies.smol.model=models/tiny", "--data.batch_size=2"),
        *("--data.val.limit=2", "--data.benchmarks.test.source.limit=2"),
    ),
)

ROLLBACKS = [
    Experiment(
        harmful.name.replace("peer", "rollback"),
        arms={"default": {}, "frozen": harmful.arms["frozen"] | _ONE_VALIDATION},
        seeds=5,
        one_seed=("frozen",) if harmful is UNSURE_PEER else (),  # Its seeds differ little there.
        teams=harmful.teams,
        columns={"greedy": GREEDY},
        conditions=(
            Condition(
                "the strong model loses 0.03 at most",
                gain("default/strong"),
                lambda found: found.mean >= -0.03,
            ),
        ),
        claims=(),
        models=harmful.models[:2],
        smoke=harmful.smoke,
    )
    for harmful in (UNSURE_PEER, BIASED_PEER)
]
