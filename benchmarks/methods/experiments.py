"""The arms, budgets, metrics and comparisons. No test score may steer a change to them."""

from pathlib import Path

from benchmarks.methods.protocol import UNTRAINED, Claim, Experiment, Row

_RECIPES = Path(__file__).resolve().parent / "recipes"
_SCORES = {
    "greedy": "greedy/test/accuracy",
    "sampled": "sampled/test/accuracy",
    "answered": "sampled/test/answered",
}


def _method(name: str) -> list[str]:
    return [f"--model.method={name}"]


def _rows(arms: dict[str, str], teams: dict[str, str]) -> dict[str, Row]:
    return {
        f"{team_label}, {arm_label}": Row(arm, team)
        for team, team_label in teams.items()
        for arm, arm_label in arms.items()
    }


_RATES = (2e-4, 1e-3)
_ALONE = ["--model.policies.b=null"]
_FEW = ("--data.val.limit=2", "--data.benchmarks.test.source.limit=2")
_SURER = "benchmarks.methods.remedies.SurerPeer"

_PRETRAINED = Experiment(
    "pretrained",
    _RECIPES / "pretrained.yaml",
    {UNTRAINED: [], "ttrl": _method("TTRL"), "co-rl": [], "labels": _method("GRPO")},
    rates=(1e-4,),
    rows=_rows(
        {UNTRAINED: "untrained", "ttrl": "TTRL", "co-rl": "Co-RL", "labels": "labels"},
        {"small": "135M", "large": "360M"},
    ),
    claims=[
        Claim(f"{model}, {higher}", f"{model}, {lower}")
        for model in ("135M", "360M")
        for higher, lower in (("Co-RL", "untrained"), ("Co-RL", "TTRL"), ("labels", "Co-RL"))
    ],
    columns=_SCORES,
    smoke=(
        *(f"--model.policies.{name}.model=models/llama" for name in ("small", "large")),
        "--data.benchmarks.test.source.size=2",
    ),
)

_SMALL = Experiment(
    "small",
    _RECIPES / "small.yaml",
    {
        UNTRAINED: [],
        "ttrl": _method("TTRL"),
        "rent": [*_method("RENT"), *_ALONE],
        "intuitor": [*_method("Intuitor"), *_ALONE],
        "twins": ["--model.policies.b.model=models/llama"],
        "co-rl": [],
        "labels": [*_method("GRPO"), *_ALONE],
    },
    rates=_RATES[:1],  # Every arm of the weak pair picks it.
    models=("llama", "gpt2"),
    rows={
        "A, untrained": Row(UNTRAINED, "a"),
        "A, RENT": Row("rent", "a"),
        "A, Intuitor": Row("intuitor", "a"),
        "A, TTRL": Row("ttrl", "a"),
        "A, Co-RL with a twin": Row("twins", "a"),
        "A, Co-RL with B": Row("co-rl", "a"),
        "A, labels": Row("labels", "a"),
        "B, untrained": Row(UNTRAINED, "b"),
        "B, TTRL": Row("ttrl", "b"),
        "B, Co-RL with A": Row("co-rl", "b"),
        "A and B pooled, TTRL": Row("ttrl", "ensemble"),
        "A and B pooled, Co-RL": Row("co-rl", "ensemble"),
    },
    claims=[
        Claim("A, Co-RL with B", "A, TTRL"),
        Claim("B, Co-RL with A", "B, TTRL"),
        Claim("A, Co-RL with B", "A, Co-RL with a twin"),
        Claim("A, Co-RL with a twin", "A, TTRL"),
        Claim("A, labels", "A, Co-RL with B"),
        *(Claim(f"A, {arm}", "A, untrained") for arm in ("TTRL", "RENT", "Intuitor")),
        Claim("A and B pooled, Co-RL", "A and B pooled, TTRL", "maj@8"),
    ],
    columns=_SCORES | {"maj@8": "sampled/test/vote"},
    curves=tuple(
        f"A, {arm}"
        for arm in ("RENT", "Intuitor", "TTRL", "Co-RL with a twin", "Co-RL with B", "labels")
    ),
    probed=400,
    smoke=_FEW,
)

_WEAK_ARMS = {
    UNTRAINED: "untrained",
    "ttrl": "TTRL",
    "co-rl": "Co-RL",
    "surer": "surer peer",
    "surer-or-self": "surer peer or self",
}
_WEAK = Experiment(
    "weak",
    _RECIPES / "weak.yaml",
    {
        UNTRAINED: [],
        "ttrl": _method("TTRL"),
        "co-rl": [],
        "surer": _method(_SURER),
        "surer-or-self": _method(f"{_SURER}OrSelf"),
    },
    rates=_RATES,
    tuned_for=("a", "b"),
    models=("llama", "weak"),
    rows=_rows(_WEAK_ARMS, {"a": "strong", "b": "weak"}),
    # A remedy is kept if it is above Co-RL for the strong model, and its mean is no lower for the
    # weak one. It must also do more than stand still, or follow its own vote.
    claims=[
        Claim("strong, Co-RL", "strong, untrained"),
        Claim("strong, Co-RL", "strong, TTRL"),
        *(
            Claim(f"{model}, {remedy}", f"{model}, Co-RL")
            for remedy in ("surer peer", "surer peer or self")
            for model in ("strong", "weak")
        ),
        *(Claim(f"{model}, surer peer or self", f"{model}, TTRL") for model in ("strong", "weak")),
        Claim("strong, surer peer", "strong, untrained"),
    ],
    columns=_SCORES,
    curves=tuple(f"strong, {label}" for label in list(_WEAK_ARMS.values())[1:]),
    smoke=_FEW,
)

_AGON = Experiment(
    "agon",
    _RECIPES / "agon.yaml",
    {
        UNTRAINED: [],
        "grpo": [*_method("GRPO"), "--model.method.group_size=16", *_ALONE],
        "cooperative": ["--model.method.conversion_bonus=0"],
        "agon": [],
    },
    rates=_RATES,
    tuned_for=("a", "a+b", "b+a"),
    models=("llama",),
    rows={
        "untrained, alone": Row(UNTRAINED, "a"),
        "untrained cascade": Row(UNTRAINED, "picked"),
        "GRPO at 2N": Row("grpo", "a"),
        "cooperative": Row("cooperative", "picked"),
        "cooperative, other direction": Row("cooperative", "other"),
        "Agon": Row("agon", "picked"),
        "Agon, other direction": Row("agon", "other"),
        "Agon, one policy alone": Row("agon", "a"),
    },
    claims=[
        Claim("Agon", "cooperative"),
        Claim("cooperative", "GRPO at 2N"),
        Claim("Agon", "GRPO at 2N"),
        Claim("Agon", "untrained cascade"),
        Claim("Agon", "Agon, one policy alone"),
    ],
    columns=_SCORES,
    curves=("GRPO at 2N", "cooperative", "Agon"),
    smoke=_FEW,
)

_COSIR = Experiment(
    "cosir",
    _RECIPES / "cosir.yaml",
    {UNTRAINED: [], "outcome": ["--model.method.reward=outcome"], "cosir": []},
    rates=_RATES,
    tuned_for=("agent",),
    models=("novice", "player"),
    rows={
        "warm-up only": Row(UNTRAINED, "agent"),
        "Outcome-RL": Row("outcome", "agent"),
        "CoSIR": Row("cosir", "agent"),
    },
    claims=[
        *(
            Claim("CoSIR", "Outcome-RL", column)
            for column in ("greedy", "sampled", "new layouts", "disclosure")
        ),
        Claim("CoSIR", "warm-up only"),
        Claim("Outcome-RL", "warm-up only"),
    ],
    columns=_SCORES
    | {
        "new layouts": "greedy/unseen/accuracy",
        "disclosure": "greedy/test/disclosure",
        "fabricated": "greedy/test/fabricated",
        "surprisal": "greedy/test/surprisal",
    },
    curves=("Outcome-RL", "CoSIR"),
    smoke=tuple(
        f"--data.{key}.size=2"
        for key in ("train", "val", "benchmarks.test.source", "benchmarks.unseen.source")
    ),
)

EXPERIMENTS = {e.name: e for e in (_PRETRAINED, _SMALL, _WEAK, _AGON, _COSIR)}
