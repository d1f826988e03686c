"""Chance that repeats: the same words always give the same draw, on any machine."""

import hashlib


def uniform_hash(*words: object) -> float:
    """Uniform in [0, 1)."""
    digest = hashlib.blake2b("\x1f".join(map(str, words)).encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / 2**53
