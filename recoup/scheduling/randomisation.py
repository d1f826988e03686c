"""Deterministic random draws: the same keys give the same number on any machine."""

import hashlib


def uniform_hash(*keys: object) -> float:
    """Hash the keys to a number that is uniformly distributed in [0, 1)."""
    digest = hashlib.blake2b("\x1f".join(map(str, keys)).encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / 2**53
