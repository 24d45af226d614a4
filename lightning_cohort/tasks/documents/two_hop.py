"""Generated two-hop questions whose facts are split between two agents, and lessons in them."""

import random
from collections.abc import Iterator
from itertools import count, islice
from typing import Annotated, Literal, NamedTuple

from annotated_types import Ge, Le
from pydantic import PositiveInt

from lightning_cohort.records import Problem, Turn
from lightning_cohort.tasks.documents.game import DocumentGame
from lightning_cohort.tasks.documents.layouts import plain_hands
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.toolkit import derive_seed, split_of

_PEOPLE = "Anna Ben Clara David Elena Frank Grace Henry Iris Jack Laura Martin Nora Oscar Paula Sam"
_CITIES = "Athens Berlin Cairo Dublin Lima Lisbon Madrid Oslo Paris Rome Seoul Tokyo Vienna Warsaw"
_FIRMS = "Apex Beacon Comet Delta Ember Forge Globe Harbor Lumen Nova Orbit Prism Summit Vertex"
_BOOKS = "Ashes Dawn Echoes Frost Horizon Midnight Mirrors Rain Shadows Silence Thunder Tides"
_PETS = "Bean Biscuit Coco Ginger Lucky Mango Olive Peanut Pepper Rusty Shadow Ziggy"
_ANIMALS = "cat dog duck ferret goat hamster horse lizard parrot pig rabbit snake turtle"
_RELEVANT = 0.4  # Under a half, so that the greedy message is the first fact.

Split = Literal["train", "val", "test"]
Facts = Annotated[int, Ge(2), Le(12)]


class _Chain(NamedTuple):
    """A question about a start, which one fact links to a bridge, and another to the answer."""

    question: str
    hops: tuple[str, str]
    names: tuple[str, str, str]


_CHAINS = (
    _Chain(
        "In which city does {} work?",
        ("{} works at {}.", "{} is based in {}."),
        (_PEOPLE, _FIRMS, _CITIES),
    ),
    _Chain(
        "Where was the author of {} born?",
        ("{} was written by {}.", "{} was born in {}."),
        (_BOOKS, _PEOPLE, _CITIES),
    ),
    _Chain(
        "What kind of animal does {} own?",
        ("{} has a pet named {}.", "{} is a young {}."),
        (_PEOPLE, _PETS, _ANIMALS),
    ),
)


def two_hop(
    split: Split, size: PositiveInt = 1000, facts: Facts = 3, seed: int = 0
) -> list[Problem]:
    """Questions for SplitQATask that need one fact from each of two agents.

    Args:
        split: No pair of facts answers questions in two splits.
        size: The number of rows.
        facts: How many facts each agent holds.
        seed: The random seed.
    """
    return list(islice(_problems(split, facts, seed), size))


def two_hop_lessons(
    split: Split, size: PositiveInt = 1000, facts: Facts = 3, seed: int = 0
) -> list[Problem]:
    """Rows for SFT, each one turn of a game from `two_hop`.

    Args:
        split: No pair of facts answers questions in two splits.
        size: The number of rows.
        facts: How many facts each agent holds.
        seed: The random seed.
    """
    # A message mostly reads out the speaker's first fact, whatever the question, and otherwise the
    # relevant one. An answer is right, and is asked of an agent who has heard the fact it needs.
    rng, lessons = random.Random(derive_seed("two_hop_lessons", split, seed)), []
    for problem in islice(_problems(split, facts, f"lessons {seed}"), size):
        game = DocumentGame.opening(Seating(problem, ["agent"]), plain_hands(problem) or [])
        agent, is_answer = rng.randrange(2), rng.random() < 0.5
        said = list(problem.fields["supporting_facts"])
        if rng.random() >= _RELEVANT:
            said[agent] = problem.fields["documents"][agent][0]
        for text in said if is_answer else said[:agent]:
            game.play(Turn("agent", text))
        request = game.answer_request(agent) if is_answer else game.message_request()
        completion = f"\\boxed{{{problem.answer}}}" if is_answer else said[agent]
        lessons.append(
            Problem(str(request.prompt), id=problem.id, fields={"completion": completion})
        )
    return lessons


def _problems(split: Split, facts: int, seed: object) -> Iterator[Problem]:
    rng = random.Random(derive_seed("two_hop", split, seed))
    for number in count(1):
        chain = rng.choice(_CHAINS)
        paths = list(zip(*(rng.sample(names.split(), facts) for names in chain.names), strict=True))
        if split_of(*paths[0]) != split:
            continue
        hops = [[hop.format(*path[n:]) for path in paths] for n, hop in enumerate(chain.hops)]
        fields = {
            "documents": [rng.sample(hand, facts) for hand in hops],
            "supporting_facts": [hand[0] for hand in hops],
        }
        start, _, answer = paths[0]
        place = f"two_hop:{split}:{seed}:{number}"
        yield Problem(chain.question.format(start), answer, id=place, fields=fields)
