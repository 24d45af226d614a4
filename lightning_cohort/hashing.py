"""Seeds and fingerprints that are the same in every process and release."""

import hashlib
import json
import os


def fingerprint(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """A 63-bit seed. Checkpoints hold no generator state: every stream is named by its parts."""
    return int(fingerprint(*parts), 16) >> 1


def run_seed() -> int:
    """The seed last given to Lightning's `seed_everything`, or 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", "0"))
