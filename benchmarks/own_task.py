"""Train a real model with a plain reward function, or with a tool, and print its held-out scores.

python -m benchmarks.own_task length --seed 0
python -m benchmarks.own_task calculator --seed 0
python -m benchmarks.own_task no_calculator     # the same questions with no tool, untrained
"""

import argparse
import random

from lightning import seed_everything

from examples.calculator import calculator
from examples.rewards import has_the_length
from lightning_cohort import CohortDataModule, CohortModule, CohortTrainer
from lightning_cohort.methods import GRPO
from lightning_cohort.tasks import MathTask

THINGS = """rain snow fog thunder summer winter autumn spring music silence sleep hunger bread
cheese coffee honey soup tea Paris Egypt Japan Brazil chess football dancing painting gravity
fire ice wind friendship courage money time cats owls whales bees trains bridges"""


def length():
    """The held-out questions are about other things than the training ones."""
    things = THINGS.split()
    random.Random(0).shuffle(things)

    def rows(things):
        return [
            {"prompt": [{"role": "user", "content": f"Describe {x} in {n} words."}], "words": n}
            for x in things
            for n in (3, 5, 8, 12)
        ]

    module = CohortModule(
        {"smol": {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"}},
        GRPO(reward_funcs=[has_the_length]),
        rollout={"max_new_tokens": 32},
        optimizer={"lr": 2e-4},
        validation={"samples": 4, "average_samples": True},
    )
    return module, CohortDataModule(rows(things[10:]), rows(things[:10]), batch_size=4)


def multiplication(tools):
    rng = random.Random(0)
    pairs = [(rng.randrange(10**4, 10**5), rng.randrange(10**3, 10**4)) for _ in range(248)]
    rows = [{"question": f"What is {a} times {b}?", "answer": a * b} for a, b in pairs]
    module = CohortModule(
        {"granite": {"model": "ibm-granite/granite-4.0-350m"}},
        GRPO(),
        task=MathTask(tools=tools),
        rollout={"max_new_tokens": 96 if tools else 256},
        optimizer={"lr": 1e-4},
        validation={"samples": 2, "average_samples": True},
    )
    return module, CohortDataModule(rows[48:], rows[:48], batch_size=2)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("experiment", choices=["length", "calculator", "no_calculator"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=16)
    args = parser.parse_args()
    seed_everything(args.seed)
    tools = [calculator] if args.experiment == "calculator" else None
    module, data = length() if args.experiment == "length" else multiplication(tools)
    trainer = CohortTrainer(
        max_steps=args.steps,
        val_check_interval=args.steps,
        default_root_dir=f"runs/{args.experiment}-{args.seed}",
    )
    if args.experiment == "no_calculator":
        trainer.validate(module, data)
    else:
        trainer.fit(module, data, ckpt_path="last")


if __name__ == "__main__":
    main()
