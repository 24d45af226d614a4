"""Seeds and fingerprints that are the same in every process and release."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence


def fingerprint(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def fingerprint_of_each(items: Iterable[Sequence[object]]) -> str:
    """The fingerprint of items that need not all fit in memory."""
    return fingerprint([fingerprint(*item) for item in items])


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that depends on `parts` alone, so that checkpoints need no RNG state."""
    return int(fingerprint(*parts), 16) >> 1


def run_seed() -> int:
    """The seed last given to Lightning's `seed_everything`, or 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", "0"))


def split_of(*parts: object) -> str:
    """The split of a generated problem, by a hash of `parts`. val and test get an eighth each."""
    return {0: "val", 1: "test"}.get(derive_seed(*parts) % 8, "train")
