"""The sum over a subtree, whose edges and values are in both views."""

import random
import re
from string import ascii_uppercase
from typing import Any

from lightning_cohort.tasks.transfer.collaboration.instance import Instance, dealt

_NODES = 9


def generate(rng: random.Random) -> Instance:
    while True:
        nodes = rng.sample(ascii_uppercase, _NODES)
        parents = {node: rng.choice(nodes[:n]) for n, node in enumerate(nodes) if n}
        values = {node: rng.randint(1, 30) for node in nodes}
        subtree = [rng.choice(nodes[1:])]
        for node in nodes[1:]:  # A parent comes before its children.
            if parents[node] in subtree:
                subtree.append(node)
        worth = {node: f"Node {node} has the value {value}." for node, value in values.items()}
        edges = [f"Node {node} is a child of node {parent}." for node, parent in parents.items()]
        hands = dealt(rng, [*edges, *worth.values()])
        if len(subtree) >= 4 and all(any(worth[n] in hand for n in subtree) for hand in hands):
            question = (
                f"A tree has {_NODES} nodes. What is the sum of the values of node {subtree[0]} "
                "and of all the nodes below it? The answer is that number alone."
            )
            return Instance(question, hands, sum(map(values.__getitem__, subtree)))


def read(text: str) -> list[Any]:
    numbers = re.findall(r"-?\d+", text.rpartition("=")[2])
    return [int(numbers[0][:9])] if len(numbers) == 1 else []


def score(answer: list[Any], truth: int) -> float:
    return float(answer == [truth])
