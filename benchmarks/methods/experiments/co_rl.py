"""Co-RL between two real families, beside its controls.

Every run samples 16 replies to a problem, and each policy trains on 8. So a twin, or a moving
average, takes the peer's place, and those controls have an arm for each model.

Each arm trains seed 0 at the recipe's learning rates and at a third of them. It takes the rates
with the better greedy accuracy on 200 validation sums, averaged over the policies that it reports.
"""

from benchmarks.methods.design import (
    ACCURACIES,
    Arms,
    Claim,
    Condition,
    Experiment,
    Measure,
    gain,
    tuned,
)

_MODELS = ("granite", "smol")
_LOWER_RATES = {"model.policies.granite.lr": 1e-5, "model.policies.smol.lr": 7e-5}
# Each reported policy's validation accuracy at the recipe's rates, and at the lower ones
_TUNING = {
    "ttrl": ([0.545, 0.350], [0.660, 0.680]),
    "co-rewarding-granite": ([0.665], [0.650]),
    "twin-granite": ([0.560], [0.670]),
    "co-rewarding-smol": ([0.710], [0.680]),
    "twin-smol": ([0.680], [0.675]),
    "co-rl": ([0.665, 0.590], [0.675, 0.690]),
    "labels": ([0.720, 0.775], [0.695, 0.725]),
}


def _controls(name: str, other: str) -> Arms:
    copied = {
        f"model.policies.{other}.{k}": f"${{model.policies.{name}.{k}}}" for k in ("model", "lr")
    }
    return {
        f"co-rewarding-{name}": {"model.method": "CoRewarding", f"model.policies.{other}": None},
        f"twin-{name}": copied | {"team": name},
    }


def _both(arm: str) -> tuple[str, ...]:
    return tuple(f"{arm.format(name)}/{name}" for name in _MODELS)


_ARMS = {
    "ttrl": {"model.method": "TTRL"},
    **_controls("granite", "smol"),
    **_controls("smol", "granite"),
    "co-rl": {},
    "labels": {"model.method": "GRPO"},
}

CO_RL = Experiment(
    "co-rl",
    arms=tuned(_ARMS, _LOWER_RATES, _TUNING),
    seeds=4,
    teams=_MODELS,
    columns=ACCURACIES,
    conditions=(
        *(
            Condition(
                f"{name} starts between 0.3 and 0.7",
                Measure((f"untrained/{name}",)),
                lambda found: 0.3 <= found.mean <= 0.7,
            )
            for name in _MODELS
        ),
        Condition(
            "the two start within 0.15",
            Measure(("untrained/granite",), ("untrained/smol",)),
            lambda found: abs(found.mean) <= 0.15,
        ),
        *(
            Condition(
                f"labels raise {name} by 0.08",
                gain(f"labels/{name}"),
                lambda found: found.mean >= 0.08,
            )
            for name in _MODELS
        ),
    ),
    claims=tuple(
        Claim(text, Measure(_both(first), _both(second)))
        for text, first, second in (
            ("Co-RL improves real models without labels", "co-rl", "untrained"),
            ("Co-RL beats TTRL", "co-rl", "ttrl"),
            ("Co-RL beats Co-rewarding-II", "co-rl", "co-rewarding-{}"),
            ("A peer of another family beats a twin", "co-rl", "twin-{}"),
            ("Labels beat Co-RL", "labels", "co-rl"),
        )
    ),
    smoke=(
        *(f"--model.policies.{name}.model=models/tiny" for name in _MODELS),
        *("--data.batch_size=2", "--data.val.size=2", "--data.benchmarks.test.source.size=2"),
    ),
)
