"""CoSIR beside Outcome-RL, from a real model and from a small one.

Outcome-RL samples one reply where CoSIR samples a group, so it plays that many times the games.
"""

from benchmarks.methods.design import ACCURACIES, Claim, Condition, Experiment, Measure, Score, gain

_DISCLOSURE, _UNSEEN = Score("disclosure"), Score("disclosure", set="unseen")
_COLUMNS = ACCURACIES | {
    "disclosure": _DISCLOSURE,
    "surprisal": Score("surprisal"),
    "fabrications": Score("fabrications"),
    "unseen: disclosure": _UNSEEN,
    "unseen: greedy": Score(set="unseen"),
}
_START = ("untrained/agent",)
_CONDITIONS = (
    Condition(
        "the start states some of its ratings truly",
        Measure(_START, score=_DISCLOSURE),
        lambda found: found.low > 0,
    ),
    Condition(
        "the start is right more often when it is given all the facts",
        Measure(_START, _START, Score(set="all_facts"), Score()),
        lambda found: found.low > 0,
    ),
)
_SETS = ("train", "val", "benchmarks.test.source", "benchmarks.unseen.source")
_SMOKE = (*(f"--data.{key}.size=2" for key in _SETS), "--data.benchmarks.all_facts.source.limit=2")


def _over_outcome(text: str, score: Score) -> Claim:
    return Claim(text, Measure(("cosir/agent",), ("outcome/agent",), score))


def _claims(model: str) -> tuple[Claim, ...]:
    return (
        Claim(f"CoSIR teaches {model} to share (disclosure)", gain("cosir/agent", _DISCLOSURE)),
        _over_outcome("better than Outcome-RL does", _DISCLOSURE),
        _over_outcome("also in layouts that it did not train on", _UNSEEN),
        _over_outcome("and its team then chooses better than Outcome-RL's", Score()),
    )


COSIR_GRANITE = Experiment(
    "cosir-granite",
    arms={"outcome": {"model.method.reward": "outcome", "data.batch_size": 12}, "cosir": {}},
    seeds=3,
    teams=("agent",),
    columns=_COLUMNS | {"transfer": Score(set="transfer")},
    conditions=_CONDITIONS,
    claims=(*_claims("granite"), _over_outcome("also on another task", Score(set="transfer"))),
    smoke=(
        *_SMOKE,
        "--data.benchmarks.transfer.source.size=2",
        "--model.policies.agent.model=models/tiny",
    ),
)

COSIR_SMALL = Experiment(
    "cosir-small",
    arms={"outcome": {"model.method.reward": "outcome", "data.batch_size": 48}, "cosir": {}},
    seeds=5,
    teams=("agent",),
    columns=_COLUMNS,
    conditions=_CONDITIONS,
    claims=_claims("a small model"),
    models=("player",),
    smoke=_SMOKE,
)
