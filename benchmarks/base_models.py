"""Count the replies of a model with no chat template that end, under each `prompt_format`.

python -m benchmarks.base_models HuggingFaceTB/SmolLM2-135M
"""

import random
import sys
from itertools import product

from lightning_cohort import Problem, Request
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.rollout.sampler import Sampler, SamplingContext
from lightning_cohort.rollout.settings import RolloutSettings
from lightning_cohort.tasks import MathTask, QATask, Task

CAPITALS = {
    **{"France": "Paris", "Italy": "Rome", "Germany": "Berlin", "Japan": "Tokyo"},
    **{"Spain": "Madrid", "Russia": "Moscow", "Egypt": "Cairo", "Greece": "Athens"},
    **{"China": "Beijing", "Ireland": "Dublin", "Austria": "Vienna", "Cuba": "Havana"},
}
SUMS = ("Tom has {} apples and buys {} more. How many apples does he have?", "What is {} + {}?")


def main(model: str) -> None:
    draw = random.Random(0).randint
    pairs = [(draw(1, 9), draw(1, 9)) for _ in CAPITALS]
    sets: list[tuple[Task, list[Problem]]] = [
        (QATask(), [Problem(f"What is the capital of {k}?", v) for k, v in CAPITALS.items()]),
        (MathTask(), [Problem(SUMS[n % 2].format(*x), str(sum(x))) for n, x in enumerate(pairs)]),
    ]
    cohort = Cohort({x: {"model": model, "prompt_format": x} for x in ("plain", "dialogue")})
    sampler = Sampler(cohort, RolloutSettings(max_new_tokens=64))
    with sampler.running(Hardware.choose("cpu")):
        for temperature, (task, problems), name in product((0.0, 1.0), sets, cohort.policies):
            asked = [Request(name, problem, temperature=temperature) for problem in problems]
            turns = [turn for [turn] in sampler.generate(asked, SamplingContext("m", task=task))]
            ended = sum(not turn.truncated for turn in turns)
            right = sum(map(bool, map(task.check, turns, problems)))
            label = f"{type(task).__name__}, temperature {temperature}, {name}"
            print(f"{label}: {ended} of {len(turns)} ended, {right} right", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
