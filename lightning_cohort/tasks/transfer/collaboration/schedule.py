"""An hour for each event, which suits people whose free times are in both views."""

import random
import re
from typing import Any

from lightning_cohort.tasks.transfer.collaboration.instance import NAMES, Instance, share_right

_EVENTS = ("review", "demo", "interview")
_FREE_HOURS = 5


def generate(rng: random.Random) -> Instance:
    """An event's two people share one of their free hours, and it could be any of them."""
    people, free, slots = rng.sample(NAMES, 6), dict[str, list[int]](), []
    hands = people[:3], people[3:]
    pairs = list(zip(*hands, strict=True))
    for first, second in pairs:
        shared, *others = rng.sample(range(6, 20), 2 * _FREE_HOURS - 1)
        free |= {first: [shared, *others[::2]], second: [shared, *others[1::2]]}
        slots.append(shared)
    needs = (f"The {e} needs {a} and {b}." for e, (a, b) in zip(_EVENTS, pairs, strict=True))
    question = (
        f"Choose a time for each of {len(_EVENTS)} events that last an hour. {' '.join(needs)} "
        "The answer is their starting hours in UTC alone, in that order, as whole numbers."
    )
    facts = [[_in_local_time(rng, name, free[name]) for name in hand] for hand in hands]
    return Instance(question, facts, slots)


def read(text: str) -> list[Any]:
    text = re.sub(r"(?m):00(?!\d)|^\W*[123][.)] ", "", text.lower())
    found = re.findall(r"(\d{1,9}) ?(?:([ap])\.?m\b)?", text)
    hours = [int(n) % 12 + (12 if half == "p" else 0) if half else int(n) for n, half in found]
    return hours if len(hours) == len(_EVENTS) else []


score = share_right


def _in_local_time(rng: random.Random, name: str, hours: list[int]) -> str:
    zone = rng.randint(-5, 4)
    starts = ", ".join(f"{hour + zone}:00" for hour in sorted(hours))
    return f"{name} lives in UTC{zone:+d}, and is free for an hour at {starts} local time."
