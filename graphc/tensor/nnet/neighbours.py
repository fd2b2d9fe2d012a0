"""Turning the patches of images into rows, and back."""

from __future__ import annotations

from typing import Any

from graphc import scalar
from graphc.tensor.creation.ranges import arange
from graphc.tensor.flow.checks import Assert
from graphc.tensor.indexing.keys import take
from graphc.tensor.shaping.shapes import as_sizes, reshape, sizes_of
from graphc.tensor.shaping.windows import OverlapAdd, Windows, pad
from graphc.tensor.variable import as_tensor_variable

__all__ = ["images2neibs", "neibs2images"]


def images2neibs(ten4: Any, neib_shape: Any, neib_step: Any = None, mode: str = "valid") -> Any:
    """A matrix with one row for each patch of each image and channel."""
    x, patch = as_tensor_variable(ten4), as_sizes(neib_shape, 2)
    steps = patch if neib_step is None else as_sizes(neib_step, 2)
    if x.ndim != 4:
        raise TypeError(f"images2neibs takes 4 dimensions, got {x.type}")
    if mode == "wrap_centered":
        for axis, size, width in zip((2, 3), sizes_of(x)[2:], patch):
            x = take(x, arange(-(width // 2), size + width // 2), axis, "wrap")
    elif mode in ("half", "full"):
        x = pad(x, [(width // 2,) * 2 if mode == "half" else (width - 1,) * 2 for width in patch])
    elif mode not in ("valid", "ignore_borders"):
        raise ValueError(f"images2neibs has no mode {mode!r}")
    if mode in ("valid", "half", "full"):
        triples = zip(sizes_of(x)[2:], patch, steps)
        fits = [(n >= width) & scalar.eq((n - width) % step, 0) for n, width, step in triples]
        x = Assert("the patches must cover the image exactly", "ValueError")(x, *fits)
    return reshape(Windows(2)(x, *patch, *steps), [-1, patch[0] * patch[1]])


def neibs2images(neibs: Any, neib_shape: Any, original_shape: Any, mode: str = "valid") -> Any:
    """Undo ``images2neibs`` with its default step."""
    if mode not in ("valid", "ignore_borders"):
        raise NotImplementedError(f"neibs2images has no mode {mode!r}")
    patch, shape = as_sizes(neib_shape, 2), as_sizes(original_shape, 4)
    counts = [size // width for size, width in zip(shape[2:], patch)]
    return OverlapAdd(2)(reshape(neibs, [*shape[:2], *counts, *patch]), *patch, *patch, *shape[2:])
