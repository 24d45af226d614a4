"""CoSIR beside Outcome-RL, from a small model. Granite fails a condition, so it has no arms.

Outcome-RL samples one reply where CoSIR samples a group, so it plays that many times the games.
Each arm trains seed 0 at the recipe's learning rate and at three times that, and takes the better.
"""

from benchmarks.methods.design import (
    ACCURACIES,
    Arms,
    Claim,
    Condition,
    Experiment,
    Measure,
    Score,
    gain,
    tuned,
)

_DISCLOSURE = Score("disclosure")
_COLUMNS = ACCURACIES | {"disclosure": _DISCLOSURE, "fabrications": Score("fabrications")}
_START = ("untrained/agent",)
_ARMS: Arms = {"outcome": {"model.method.reward": "outcome", "data.batch_size": 48}, "cosir": {}}
# Greedy accuracy on 200 validation games, at each rate
_TUNING = {"outcome": ([0.838], [0.853]), "cosir": ([0.915], [0.978])}
_TUNED = tuned(_ARMS, {"model.optimizer.lr": 1.2e-3}, _TUNING)
_NO_DEMOS = "-no-demos"  # Such an arm keeps the rate that it took with demonstrations.


def _conditions(games: str) -> tuple[Condition, ...]:
    return (
        Condition(
            "the start states some of its ratings truly",
            Measure(_START, score=Score("disclosure", set=games)),
            lambda found: found.low > 0,
        ),
        Condition(
            "the start is right more often when it is given all the facts",
            Measure(_START, _START, Score(set="all_facts"), Score(set=games)),
            lambda found: found.low > 0,
        ),
    )


def _over_outcome(text: str, score: Score, suffix: str = "") -> Claim:
    return Claim(text, Measure((f"cosir{suffix}/agent",), (f"outcome{suffix}/agent",), score))


def _smoke(*sets: str) -> tuple[str, ...]:
    return ("--data.val.limit=2", *(f"--data.benchmarks.{name}.source.limit=2" for name in sets))


COSIR_GRANITE = Experiment(
    "cosir-granite",
    arms={},
    seeds=1,
    teams=("agent",),
    columns={name: score._replace(set="val") for name, score in _COLUMNS.items()},
    conditions=_conditions("val"),
    claims=(_over_outcome("CoSIR beats Outcome-RL from untrained granite", Score()),),
    smoke=(*_smoke("all_facts"), "--model.policies.agent.model=models/tiny"),
)

COSIR_SMALL = Experiment(
    "cosir-small",
    arms=_TUNED
    | {k + _NO_DEMOS: v | {"model.method.demonstrations": 0} for k, v in _TUNED.items()},
    seeds=5,
    teams=("agent",),
    columns=_COLUMNS,
    conditions=_conditions("test"),
    claims=(
        Claim(
            "CoSIR teaches a small model to share (disclosure)", gain("cosir/agent", _DISCLOSURE)
        ),
        _over_outcome("With demonstrations, CoSIR shares more than Outcome-RL", _DISCLOSURE),
        _over_outcome("With demonstrations, CoSIR chooses better than Outcome-RL", Score()),
        _over_outcome(
            "Without demonstrations, CoSIR shares more than Outcome-RL", _DISCLOSURE, _NO_DEMOS
        ),
        _over_outcome(
            "Without demonstrations, CoSIR chooses better than Outcome-RL", Score(), _NO_DEMOS
        ),
    ),
    models=("player",),
    smoke=_smoke("test", "all_facts"),
)
