"""The order of clicks with equal times. `sources.tie_order` has it as a Spark expression."""

import re
import zlib
from decimal import Decimal
from typing import Any

# A text sequence value that matches is compared as a number, since every CSV column is text.
NUMBER_PATTERN = r"^ *-?[0-9]{1,28}(\.[0-9]{1,10})? *$"

_SPARK_SEED = 42
_MASK = 2**64 - 1
_PRIME_1, _PRIME_2, _PRIME_3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_PRIME_4, _PRIME_5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5


def compute_tie_hash(micros: int, item_id: Any) -> int:
    """Return Spark's `xxhash64(micros, crc32(string(item_id)))`, a signed 64-bit integer.

    CRC-32 alone is linear, so it would give a set of items only a few of their possible orders.
    """
    unsigned = _hash_long(zlib.crc32(str(item_id).encode()), _hash_long(micros, _SPARK_SEED))
    return unsigned - 2**64 if unsigned >> 63 else unsigned


def build_sequence_key(sequence: Any) -> tuple[Any, ...]:
    """Return the sort key of `sequence`: None or NaN first, then text, then numbers."""
    if sequence is None or sequence != sequence:
        return (0,)
    if not isinstance(sequence, str):
        return (2, sequence)
    return (2, Decimal(sequence)) if re.match(NUMBER_PATTERN, sequence) else (1, sequence)


def _hash_long(value: int, seed: int) -> int:
    """Return the XXH64 of the 8 little-endian bytes of `value`."""
    lane = _rotate_left(value * _PRIME_2, 31) * _PRIME_1
    state = (_rotate_left((seed + _PRIME_5 + 8) ^ lane, 27) * _PRIME_1 + _PRIME_4) & _MASK
    state = (state ^ state >> 33) * _PRIME_2 & _MASK
    state = (state ^ state >> 29) * _PRIME_3 & _MASK
    return state ^ state >> 32


def _rotate_left(value: int, bit_count: int) -> int:
    value &= _MASK
    return (value << bit_count | value >> (64 - bit_count)) & _MASK
