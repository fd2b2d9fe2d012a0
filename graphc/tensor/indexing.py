"""Translating ``x[...]`` into slices and gathers."""

from __future__ import annotations

from typing import Any

from graphc.graph import Constant, Variable
from graphc.tensor.gather import Gather
from graphc.tensor.shapes import Shape, as_size, size_at
from graphc.tensor.slicing import SYMBOLIC, Slice, Subtensor


def getitem(x: Any, key: Any) -> Any:
    if x.owner is not None and isinstance(x.owner.op, Shape) and isinstance(key, int):
        return size_at(x.owner.inputs[0], key)
    entries = key if isinstance(key, tuple) else (key,)
    if all(isinstance(entry, Variable) and entry.type.ndim for entry in entries):
        return Gather()(x, *entries)
    bounds = []

    def part(value: Any) -> Any:
        if value is None:
            return None
        size = as_size(value)
        if isinstance(size, Constant):
            return int(size.data)
        bounds.append(size)
        return SYMBOLIC

    pattern = tuple(
        Slice(part(e.start), part(e.stop), part(e.step)) if isinstance(e, slice) else part(e)
        for e in entries
    )
    return Subtensor(pattern)(x, *bounds)
