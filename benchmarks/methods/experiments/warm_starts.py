"""The bundled recipes that teach SmolLM2-135M, with no rate given."""

from benchmarks.methods.design import (
    GREEDY,
    Claim,
    Condition,
    Experiment,
    Measure,
    Score,
    WarmStart,
    gain,
)

_ANSWERED, _ENDED = Score("answered"), Score("ended")
_IN_GAMES = {"greedy": GREEDY, "answered": _ANSWERED, "ended": _ENDED}
_IN_GAMES["disclosure"] = Score("disclosure")
_GAINS = Condition(
    "CoSIR gains 0.1 on average", gain("cosir/agent"), lambda found: found.mean >= 0.1
)
_SMALL = ("--data.batch_size=2", "--data.val.size=2", "--data.benchmarks.test.source.size=2")


def _smoke(*models: str) -> tuple[str, ...]:
    return (*_SMALL, *(f"--model.{key}.model=models/tiny" for key in models))


DISTILL = Experiment(
    "distill",
    arms={
        # Its student samples 96 replies in a step, and Distill's 24. Its peer samples 96 more.
        "co-rl": {
            "model.method": "CoRL",
            "model.policies.peer.model": "${model.assistants.teacher.model}",
            "model.policies.peer.frozen": True,
            "model.policies.peer.chat_template_kwargs.chat_template": "Answer:",
            "model.policies.peer.answer_prefix": " {expression} =",
            "data.batch_size": 12,
        },
        "distill": {},
    },
    seeds=2,
    teams=("student",),
    columns={"greedy": GREEDY},
    conditions=(Condition("Co-RL gains", gain("co-rl/student"), lambda found: found.low > 0),),
    targets=(
        Condition(
            "Distill reaches Co-RL's accuracy",
            Measure(("distill/student",), ("co-rl/student",)),
            lambda found: found.mean >= 0,
        ),
    ),
    claims=(Claim("Distill improves a real model without labels", gain("distill/student")),),
    smoke=_smoke("policies.student", "assistants.teacher"),
)

COSIR_RATINGS = Experiment(
    "cosir-ratings",
    arms={"cosir": {}},
    seeds=2,
    teams=("agent",),
    columns=_IN_GAMES | {"fabricated": Score("fabricated")},
    conditions=(),
    targets=(
        _GAINS,
        Condition(
            "the mean of `answered` does not fall",
            gain("cosir/agent", _ANSWERED),
            lambda found: found.mean >= 0,
        ),
        Condition(
            "nine tenths of the messages end by themselves",
            Measure(("cosir/agent",), score=_ENDED),
            lambda found: found.mean >= 0.9,
        ),
    ),
    claims=(Claim("CoSIR improves a real model in the rating game", gain("cosir/agent")),),
    warm_start=WarmStart("sft-ratings-cpu", "runs/sft-ratings", "agent"),
    smoke=_smoke("policies.agent"),
)

COSIR_DOCUMENTS = Experiment(
    "cosir-documents",
    arms={"outcome": {"model.method": "GRPO", "model.method.group_size": 8}, "cosir": {}},
    seeds=2,
    teams=("agent",),
    columns=_IN_GAMES,
    conditions=(),
    targets=(_GAINS,),
    claims=(
        Claim("CoSIR improves a real model on documents", gain("cosir/agent")),
        Claim(
            "On documents, CoSIR beats the outcome reward",
            Measure(("cosir/agent",), ("outcome/agent",)),
        ),
    ),
    warm_start=WarmStart("sft-documents-cpu", "runs/sft-documents", "agent"),
    smoke=_smoke("policies.agent", "assistants.reader"),
)

AGON_SUMS = Experiment(
    "agon-sums",
    arms={
        "grpo": {"model.method": "GRPO", "model.method.group_size": 8, "model.policies.b": None},
        "agon": {},
    },
    seeds=2,
    teams=("a", "b", "best"),
    columns={"greedy": GREEDY},
    conditions=(),
    targets=(
        *(
            Condition(
                f"the cascade is no worse than `{name}` alone",
                Measure(("agon/best",), (f"agon/{name}",)),
                lambda found: found.mean >= 0,
            )
            for name in "ab"
        ),
        Condition(
            "the cascade is clearly better than it began", gain("agon/best"), lambda x: x.low > 0
        ),
    ),
    claims=(Claim("On a real model, Agon beats GRPO", Measure(("agon/best",), ("grpo/a",))),),
    warm_start=WarmStart("sft-sums-cpu", "runs/sft-sums", "solver"),
    smoke=_smoke("policies.a", "policies.b"),
)
