"""Problems of our own, of the ten kinds of SILO-BENCH's level I."""

import random
from collections import Counter
from collections.abc import Callable
from functools import reduce
from operator import xor
from statistics import fmean, pstdev
from typing import Annotated, Any, NamedTuple

from annotated_types import Ge, Le
from pydantic import PositiveInt

from lightning_cohort.records import Problem
from lightning_cohort.tasks.transfer.shards.results import CANDIDATES, spelled
from lightning_cohort.toolkit import derive_seed, require, suggest


class _Kind(NamedTuple):
    """`solve` gives None where the result is ambiguous. With no `words`, the items are numbers."""

    question: str
    solve: Callable[[list[Any]], Any]
    words: tuple[str, ...] = ()


def _winner(votes: list[str]) -> str | None:
    (first, most), *others = Counter(votes).most_common(2)
    return None if others and others[0][1] == most else first


def _rounded(value: float) -> float | None:
    return None if abs(value * 100 % 1 - 0.5) < 0.01 else round(value, 2)


_KINDS = {
    "maximum": _Kind("What is the largest number", max),
    "count": _Kind("How many entries are 10 or more", lambda items: sum(n >= 10 for n in items)),
    "distinct": _Kind("How many different values are there", lambda items: len(set(items))),
    "top_k": _Kind(
        "What are the 3 largest entries, with any repeats,", lambda items: sorted(items)[:-4:-1]
    ),
    "word_count": _Kind(
        "How often does the word plum occur",
        lambda items: items.count("plum"),
        ("plum", "pear", "lime"),
    ),
    "vote": _Kind("Which name occurs most often", _winner, CANDIDATES),
    "any": _Kind(
        "Does the word error occur, yes or no,",
        lambda items: "error" in items,
        ("info", "debug", "trace"),
    ),
    "xor": _Kind("What is the bitwise XOR of the numbers", lambda items: reduce(xor, items)),
    "mean": _Kind(
        "What is the mean, to two decimals, of the numbers", lambda n: _rounded(fmean(n))
    ),
    "deviation": _Kind(
        "What is the population standard deviation, to two decimals, of the numbers",
        lambda items: _rounded(pstdev(items)),
    ),
}


def shards(
    size: PositiveInt = 100,
    agents: Annotated[int, Ge(2)] = 3,
    shard_size: Annotated[int, Ge(3), Le(100)] = 5,
    seed: int = 0,
    kinds: str | tuple[str, ...] = ("maximum", "count", "distinct", "top_k"),
) -> list[Problem]:
    """Problems for ShardsTask.

    Args:
        size: The number of problems.
        agents: How many agents divide the list.
        shard_size: The items that each agent holds.
        seed: The random seed.
        kinds: The kinds of question, or `all`, which adds `word_count`, `vote`, `any`, `xor`,
            `mean` and `deviation`.
    """
    if isinstance(kinds, str):
        kinds = tuple(_KINDS) if kinds == "all" else (kinds,)
    for name in kinds or [""]:
        require(name in _KINDS, f"kinds has '{name}'. {suggest(str(name), _KINDS)}")
    rng, problems = random.Random(derive_seed("shards", seed)), list[Problem]()
    while len(problems) < size:
        round_number, place = divmod(len(problems), len(kinds))
        name, kind = kinds[place], _KINDS[kinds[place]]
        pool: Any = kind.words or range(rng.randint(20, 20 + 4 * agents * shard_size))
        dealt = [[rng.choice(pool) for _ in range(shard_size)] for _ in range(agents)]
        if name == "any" and round_number % 2:
            rng.choice(dealt)[rng.randrange(shard_size)] = "error"
        result = kind.solve([item for shard in dealt for item in shard])
        # How many shards may give the right result alone. With these kinds, some must.
        allowed = {"maximum": 1, "any": agents, "vote": agents // 2}.get(name, 0)
        if result is not None and sum(kind.solve(shard) == result for shard in dealt) <= allowed:
            problems.append(
                Problem(
                    f"{kind.question} in the whole list?",
                    spelled(result),
                    id=f"shards:{seed}:{len(problems) + 1}",
                    fields={"shards": dealt, "kind": name},
                )
            )
    return problems
