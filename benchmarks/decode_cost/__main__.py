"""Print the counts for the bundled GPU recipes. Nothing is timed, and no GPU is needed.

python -m benchmarks.decode_cost                  # every setup of models.py
python -m benchmarks.decode_cost qwen-t4 --names  # some, and the kernels by name
"""

import argparse

import torch

from benchmarks.decode_cost.models import SETUPS
from benchmarks.decode_cost.rollouts import CASES, over_ideal, simulate
from benchmarks.decode_cost.steps import count_steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setups", nargs="*", metavar="SETUP", help=", ".join(SETUPS))
    parser.add_argument("--names", action="store_true", help="list each step's kernels")
    arguments = parser.parse_args()
    if torch.version.cuda:
        parser.error("a CUDA build of torch would ask the driver. Use its CPU build.")
    for name in set(arguments.setups) - SETUPS.keys():
        parser.error(f"'{name}' is no setup. Choose from {', '.join(SETUPS)}.")
    print("A step of 64 rows. Each pair is eager, then compiled. The GB leave out attention.\n")
    print_row("recipes", "model", "kernels", "model's GB", "drawing's GB")
    counts = {name: print_step(name, arguments.names) for name in arguments.setups or SETUPS}
    print()
    print_row(
        "rollout",
        "captures",
        "attention / live cache",
        "time / ideal",
        "at most, with the layers' bytes",
    )
    for case in CASES:
        if case.setup in counts:
            print_rollout(case, counts[case.setup])


def print_step(name, with_names):
    setup = SETUPS[name]
    counts = count_steps(setup)
    print_row(
        setup.recipes,
        f"{setup.model}, {'nf4' if setup.is_nf4 else '16 bits'}",
        pair((count.kernels.total() for count in counts), ","),
        pair((count.bytes["layers"] + count.bytes["rest"]) / 1e9 for count in counts),
        pair(count.bytes["draw"] / 1e9 for count in counts),
    )
    for count in counts if with_names else ():
        print("  ", dict(count.names.most_common()))
    return counts


def print_rollout(case, counts):
    totals = simulate(case)
    for card in case.cards:
        plain, whole = zip(*(over_ideal(case, totals, each, card) for each in counts), strict=True)
        print_row(
            f"{SETUPS[case.setup].model}, {card.name}",
            totals["captures"],
            f"{totals['attention'] / totals['live']:.2f}",
            pair(plain),
            pair(whole),
        )


def pair(values, form=".2f"):
    return " / ".join(format(value, form) for value in values)


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
