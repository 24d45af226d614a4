"""The search for the learning rate at which an update moves a policy by a given KL."""

import math
from collections.abc import Callable

LOWEST_RATE, HIGHEST_RATE = 1e-8, 2e-3
SUPERVISED_RATE = 4e-4
"""`lr: auto` on demonstrations. Their gradient is not noise, so a step needs no limit in KL."""
_KL_PER_REPLY, _LEAST_KL_PER_TOKEN = 0.1, 5e-4
_TRIES = 6
_TOLERANCE = 1.5


def default_target(reply_tokens: float) -> float:
    """The KL per token to aim for, in replies of this mean length.

    A target for the whole reply gives a model about the same rate on short and on long replies.
    That was measured only up to 128 tokens, so the target does not fall much below theirs.
    """
    return max(_KL_PER_REPLY / reply_tokens, _LEAST_KL_PER_TOKEN)


def rate_for(target: float, kl_at: Callable[[float], float], rate: float, noise: float) -> float:
    """The rate at which `kl_at(rate) - noise` is `target`. The search begins at `rate`.

    A small update's KL grows as the square of its rate, which gives each next guess.

    Args:
        noise: What `kl_at` gives from rounding alone. If that would hide the target, a larger
            update is measured, and its rate is scaled down.
    """
    aim = max(target, 4 * noise)
    for _ in range(_TRIES):
        measured_at, moved = rate, max(kl_at(rate) - noise, aim / 100)
        rate = bounded(rate * math.sqrt(aim / moved))
        if aim / _TOLERANCE <= moved <= aim * _TOLERANCE or rate == measured_at:
            break
    return bounded(measured_at * math.sqrt(target / moved))


def bounded(rate: float) -> float:
    return min(max(rate, LOWEST_RATE), HIGHEST_RATE)
