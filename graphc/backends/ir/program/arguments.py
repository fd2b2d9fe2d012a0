"""The layout of the numbers that a launch passes, which is the same for every target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

Part = TypeVar("Part")
FAULT = 0
"""The position of the flag that a ``Fault`` sets."""
OUT_OF_RANGE = "an index is out of range for the axis that it indexes"


def numbers(
    scalars: Sequence[Part], pointers: Sequence[tuple[Part, Part]] = ()
) -> list[Part | int]:
    """Lay out a clear flag, the scalars, and the slot and the offset of any pointers among them."""
    return [0, *scalars, *(part for pair in pointers for part in pair)]
