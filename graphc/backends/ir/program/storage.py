"""A program's values: strided views of storages that will exist when it runs."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np

from graphc.backends.ir.program.counters import Moving, Phase
from graphc.backends.ir.program.failures import NeedsHost
from graphc.backends.ir.sizes import Size, Term, derived, identity
from graphc.backends.ir.strided import Strided


class Kind(enum.Enum):
    ARGUMENT = "comes with each call"
    CONSTANT = "is known before the program runs"
    TEMPORARY = "is made by the program"
    POSITIONS = "holds, at each position, that position; kernels compute it"


@dataclass(frozen=True, eq=False)
class Storage:
    kind: Kind
    nbytes: Size
    on_device: bool = False
    elements: np.ndarray | None = None
    """A constant's flat array, which may be a term."""
    is_aligned: bool = True
    """Only an argument on a device may start in the middle of a vector."""


View = Strided[Storage]


def motion(view: View) -> Moving:
    offset: Size | Moving = view.offset
    return offset if isinstance(offset, Moving) else Moving(offset, (), ())


def layout_key(view: View) -> object:
    """Return what is equal only for views of one storage that are the same array at all sizes."""
    return view.dtype, *map(identity, view.shape + view.steps), motion(view).key


def is_same(a: View, b: View) -> bool:
    return a.memory is b.memory and layout_key(a) == layout_key(b)


def moved(view: View, phase: Phase, stride: Size) -> View:
    return view.view(view.shape, view.strides, cast(Size, Moving(0, (phase,), (stride,))))


def row_at(stack: View, phase: Phase) -> View:
    return moved(stack.view(stack.shape[1:], stack.strides[1:]), phase, stack.strides[0])


def all_rows(view: View) -> View:
    """Return all that a view passes over, with a leading axis for each of its phases."""
    at = motion(view)
    shape = (*[x.period + (0 if x.is_ring else x.shift) for x in at.phases], *view.shape)
    return Strided(view.memory, view.dtype, shape, at.strides + view.strides, at.base)


def may_overlap(a: View, b: View) -> bool:
    """Views of one storage are apart only if they follow one counter at different rows."""
    return a.memory is b.memory and not any(
        p.counter is q.counter and identity(p.shift) != identity(q.shift)
        for p in motion(a).phases
        for q in motion(b).phases
    )


def boxed(size: Size) -> np.ndarray:
    """Return the elements of the constant that holds a size."""
    return np.array([size], "int64")


def elements(flat: np.ndarray, dtype: np.dtype, offset: int, *layout: int) -> np.ndarray:
    rank = len(layout) // 2
    return Strided(None, dtype, layout[:rank], layout[rank:], offset).array_in(flat)


def known(view: View) -> np.ndarray | None:
    """Return a constant's array, which may be a term."""
    if view.memory.kind is not Kind.CONSTANT:
        return None
    flat = view.memory.elements
    return derived(elements, flat, view.dtype, view.offset, *view.shape, *view.strides)


def known_ints(views: Iterable[View]) -> list[Size]:
    def known_int(view: View) -> Size:
        flat: object = view.memory.elements
        if isinstance(flat, Term) and flat.function is boxed:
            return cast(Size, flat.operands[0])
        if flat is None:
            raise NeedsHost("a size in it changes from step to step")
        return derived(int, known(view))

    return list(map(known_int, views))
