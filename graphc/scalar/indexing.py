"""The rule for integer-array indices, which every backend follows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def check_indices(shape: Sequence[int], indices: Sequence[np.ndarray]) -> None:
    """Raise ``IndexError`` unless each array's indices lie within its axis of ``shape``.

    NumPy's own check lets a huge uint64 wrap around, and skips results that are empty.
    """
    if any(index.size == 0 for index in indices):
        return
    for size, index in zip(shape, indices):
        for extreme in (int(index.min()), int(index.max())):
            if not -size <= extreme < size:
                raise IndexError(f"index {extreme} is out of range for an axis of size {size}")
