"""Decimals are compared with a tolerance, wherever they lie."""

import random

import pytest

from lightning_cohort.tasks.code.digests import bounded, digest, same_outputs, value_digest


def same_text(given, expected):
    return same_outputs([digest(given)], [digest(expected)], are_printed=True)


def same_value(given, expected):
    return same_outputs([value_digest(given)], [value_digest(expected)], are_printed=False)


def test_close_decimals_on_both_sides_of_a_rounding_boundary_are_the_same():
    rng = random.Random(0)
    for _ in range(200):
        edge = rng.randrange(10**5, 10**6) / 10**5 + 5e-6
        assert same_text(f"x {edge - 1e-12} 2", f"x {edge + 1e-12} 2.0")
        assert not same_text(f"x {edge} 2", f"x {edge + 2e-5} 2")
        edge = rng.randrange(10**8, 10**9) / 10**8 + 5e-9
        assert same_value({"a": [edge - 1e-13], "b": 2}, {"b": 2.0, "a": [edge + 1e-13]})
        assert not same_value([edge], [edge + 2e-7])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        *(("a 0.5", "b 0.5"), ("0.5 a", "a 0.5"), ("0.5", "0.5 0.5"), ("nan", "0.5"), ("", "0.0")),
        *(
            ("100000000000.0", "100000000001.0"),
            ("12345678.91", "12345678.92"),
            ("07 1.5", "7 1.5"),
        ),
    ],
)
def test_other_outputs_differ(given, expected):
    assert not same_text(given, expected)


def test_a_tiny_result_is_not_zero_but_a_rounding_error_is():
    assert same_value(0.1 + 0.2 - 0.3, 0.0)
    assert not same_value(0.0, 6.6e-34)
    assert not same_value([0.5], (0.5,))


def test_a_forged_digest_is_wrong():
    expected = value_digest(0.5)
    start = f"x {expected.split()[1]}"
    for forged in (start, f"{start} nan", f"{start} what", f"{start} 0.5 0.5"):
        assert not same_outputs([forged], [expected], are_printed=False)


def test_a_flood_of_decimals_is_not_kept_but_still_compares():
    long = digest("0.123456789012345678 " * 20_000)
    kept = bounded([long] * 50)
    assert sum(map(len, kept)) < 5 << 20
    assert same_outputs(kept, [long] * 50, are_printed=True)
