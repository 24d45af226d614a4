from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
from annotated_types import Gt, Le
from pydantic import PositiveFloat, PositiveInt

from lightning_cohort import CohortError
from lightning_cohort.core.errors import require
from lightning_cohort.core.validation import build, validated


@validated
@dataclass
class Inner:
    rank: PositiveInt = 1


@validated
@dataclass
class Outer:
    name: str
    share: Annotated[float, Gt(0), Le(1)] = 1.0
    rate: PositiveFloat | None = None
    lr: PositiveFloat | Literal["auto"] = "auto"
    sizes: list[int] | None = None
    pair: tuple[float, float] = (0, 1)
    api_key: int = 0
    inner: Inner | None = None

    def __post_init__(self):
        require(self.name, "name is empty.")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"share": 2}, "top.share is 2, but must be at most 1."),
        ({"share": 0}, "top.share is 0, but must be above 0."),
        ({"rate": "fast"}, "top.rate is 'fast', but must be a number."),
        ({"lr": -1}, "top.lr is -1, but must be above 0 or 'auto'."),
        ({"sizes": [1, 2.5]}, "An item of top.sizes is 2.5, but must be a whole number."),
        ({"pair": [1]}, "top.pair is [1], but needs more items."),
        ({"inner": {"rank": 0}}, "top.inner.rank is 0, but must be above 0."),
        ({"inner": {"rnak": 1}}, "Unknown key top.inner.rnak. Did you mean 'rank'?"),
        ({"shaer": 1}, "Unknown key top.shaer. Did you mean 'share'?"),
        ({"name": ""}, "top: name is empty."),
    ],
)
def test_an_error_names_the_whole_key_and_the_fix(given, message):
    with pytest.raises(CohortError) as error:
        build(Outer, {"name": "x"} | given, "top")
    assert str(error.value) == message


def test_a_misspelt_key_is_reported_before_the_missing_one():
    with pytest.raises(CohortError, match=r"^top\.name is missing\.$"):
        build(Outer, None, "top")
    with pytest.raises(CohortError, match="Did you mean 'name'"):
        build(Outer, {"nmae": "x"}, "top")


def test_from_python_the_class_stands_for_the_key():
    with pytest.raises(CohortError, match=r"^Outer\.share is 2, but must be at most 1\.$"):
        Outer("x", 2)


@pytest.mark.parametrize(
    "given",
    [{"name": "x", "api_key": "sk-123"}, {"name": {"token": "sk-123"}}, ["Bearer sk-123456"]],
)
def test_a_secret_is_not_quoted(given):
    with pytest.raises(CohortError, match="a secret") as error:
        build(Outer, given, "top")
    assert "sk-123" not in str(error.value)


def test_a_path_is_text_and_numpys_numbers_are_plain():
    made = Outer(Path("a/b"), np.float32(0.5), inner={"rank": np.int64(3)})
    assert made == Outer(name=Path("a/b"), share=0.5, inner=Inner(3))
    assert (type(made.name), type(made.share), type(made.inner.rank)) == (str, float, int)


def test_a_function_is_checked_too_and_an_instance_passes_as_it_is():
    def double(size: PositiveInt):
        return 2 * size

    assert build(double, {"size": 2}, "top") == 4
    with pytest.raises(CohortError, match=r"top\.size is 0"):
        build(double, {"size": 0}, "top")
    assert build(Inner, inner := Inner(), "top") is inner
