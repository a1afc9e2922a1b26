"""Up to 256 keys from a first one, as a bit for each. A purge lists scattered messages so."""

from typing import Final

MASK_BYTES: Final = 32


def make_mask(digits: bytes) -> bytes:
    """From a "1" for each key that is meant, and a "0" for each other."""
    return int(digits[::-1], 2).to_bytes(MASK_BYTES, "little")


def offsets_in(mask: bytes) -> list[int]:
    return [each for each in range(8 * MASK_BYTES) if mask[each >> 3] >> (each & 7) & 1]
