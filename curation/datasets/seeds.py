"""Hash-based random values, which do not change when other items are added to a project."""

import hashlib


def derive_seed(seed: int, key: str) -> int:
    """Return a pseudorandom 63-bit integer that depends only on `seed` and `key`."""
    return int.from_bytes(hashlib.blake2b(f"{seed} {key}".encode(), digest_size=8).digest()) >> 1
