"""Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (2011)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.scalar.basic import flat
from graphc.scalar.op import Primitive

ROUNDS = 10
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_LOW = 0xFFFFFFFF


def philox4x32(counter: Sequence[Any], key: Sequence[Any]) -> tuple[Any, Any, Any, Any]:
    """Map four 32-bit counter words and two key words, held in uint64, to four random words."""
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(ROUNDS):
        p0, p1 = c0 * np.uint64(MULTIPLIERS[0]), c2 * np.uint64(MULTIPLIERS[1])
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1 & _LOW, (p0 >> 32) ^ c3 ^ k1, p0 & _LOW
        k0, k1 = (k0 + KEY_STEPS[0]) & _LOW, (k1 + KEY_STEPS[1]) & _LOW
    return c0, c1, c2, c3


def _random_bits(key: Any, call: Any, position: Any) -> Any:
    counter = (position & _LOW, position >> 32, call & _LOW, call >> 32)
    low, high, _, _ = philox4x32(counter, (key & _LOW, key >> 32))
    return high << 32 | low


random_bits = Primitive(
    "random_bits", _random_bits, [flat] * 3, dtype=lambda *_: "uint64", complex=False, cost=100
)
"""64 random bits for each triple of a key, the number of the call, and an element's position."""
