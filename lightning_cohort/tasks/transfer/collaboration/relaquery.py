"""Questions about a family tree, each of which needs a parent from both views."""

import random
from typing import Any

from lightning_cohort.tasks.transfer.collaboration.instance import (
    NAMES,
    Instance,
    mentioned,
    share_right,
)

_QUERIES = 3
_ANCESTORS = {2: "grandparent", 3: "great-grandparent"}


def generate(rng: random.Random) -> Instance:
    while True:
        people = rng.sample(NAMES, 12)
        parents = {
            name: rng.choice(people[max(0, n - 4) : n]) for n, name in enumerate(people) if n
        }
        children = rng.sample(list(parents), len(parents))
        hands = children[::2], children[1::2]
        queries = {}
        for name in children:
            line, steps = [name], rng.choice(list(_ANCESTORS))
            while len(line) <= steps and line[-1] in parents:
                line.append(parents[line[-1]])
            if len(line) > steps and all({*hand} & {*line[:-1]} for hand in hands):
                queries[line[-1]] = f"Who is the {_ANCESTORS[steps]} of {name}?"
        if len(queries) >= _QUERIES:
            answers = list(queries)[:_QUERIES]
            question = (
                "In this family tree, one parent is recorded for each person but the eldest. "
                f"{' '.join(map(queries.__getitem__, answers))} The answer is the {_QUERIES} "
                "names alone, in that order."
            )
            facts = [[f"{parents[n]} is the parent of {n}." for n in hand] for hand in hands]
            return Instance(question, facts, answers)


def read(text: str) -> list[Any]:
    return names if len(names := mentioned(text, NAMES)) == _QUERIES else []


score = share_right
