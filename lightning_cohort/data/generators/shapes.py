"""Generated pictures of shapes to count, so that a first run on images needs no data."""

import random
from typing import Literal

from PIL import Image, ImageDraw
from pydantic import NonNegativeInt, PositiveInt

from lightning_cohort.core.errors import require
from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.core.images import as_png
from lightning_cohort.records import Problem

_COLOURS, _SHAPES = ("red", "blue", "green"), ("circle", "square")
_CELL, _GRID = 64, 3


def shapes(
    split: Literal["train", "val", "test"],
    size: PositiveInt = 500,
    most: PositiveInt = 5,
    others: NonNegativeInt = 4,
    labels: bool = True,
    seed: int = 0,
) -> list[Problem]:
    """Pictures with questions such as "How many red shapes are there?".

    Args:
        split: `train`, `val` or `test`.
        size: The number of problems.
        most: The most shapes of the colour to count.
        others: The most shapes of other colours.
        labels: False leaves out the answers.
        seed: The random seed.
    """
    require(most + others <= _GRID**2, f"most and others must add up to at most {_GRID**2}.")
    problems = []
    for number in range(size):
        rng = random.Random(derive_seed("shapes", split, seed, number))
        wanted, *unwanted = rng.sample(_COLOURS, len(_COLOURS))
        count = rng.randint(1, most)
        colours = [wanted] * count + rng.choices(unwanted, k=rng.randint(0, others))
        picture = Image.new("RGB", (_CELL * _GRID,) * 2, "white")
        pen = ImageDraw.Draw(picture)
        for colour, cell in zip(colours, rng.sample(range(_GRID**2), len(colours)), strict=True):
            x, y = (_CELL * index + rng.randint(4, 20) for index in divmod(cell, _GRID))
            draw = pen.ellipse if rng.choice(_SHAPES) == "circle" else pen.rectangle
            draw((x, y, x + 40, y + 40), fill=colour)
        problems.append(
            Problem(
                f"How many {wanted} shapes are there?",
                str(count) if labels else None,
                id=f"shapes:{split}:{seed}:{number + 1}",
                images=(as_png(picture),),
            )
        )
    return problems
