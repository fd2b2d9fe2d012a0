"""A program's values: strided views of storages that will exist when it runs."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from graphc.backends.ir.program.counters import Moving, Phase
from graphc.backends.ir.program.failures import NeedsHost
from graphc.backends.ir.sizes import Size, fixed, identity
from graphc.backends.ir.strided import Strided
from graphc.backends.machine import Place


class Kind(enum.Enum):
    ARGUMENT = "comes with each call"
    CONSTANT = "is known before the program runs"
    TEMPORARY = "is made by the program"
    POSITIONS = "holds, at each position, that position; kernels compute it"


class Symbolic(NamedTuple):
    """The elements of a small constant that follows from sizes."""

    dtype: np.dtype
    values: tuple[Size, ...]


@dataclass(frozen=True, eq=False)
class Storage:
    kind: Kind
    nbytes: Size
    place: Place = Place.HOST
    """A constant is wherever it is read, and positions are nowhere."""
    elements: np.ndarray | Symbolic | None = None
    """A constant's, flat."""
    is_aligned: bool = True
    """Only an argument on a device may start in the middle of a vector."""
    is_pinned: bool = False
    """Whether it is host memory that a device's driver has made."""

    @property
    def is_placed(self) -> bool:
        """Whether it has memory of its own, which steps may write."""
        return self.kind in (Kind.ARGUMENT, Kind.TEMPORARY)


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


def known(view: View) -> np.ndarray | None:
    """Return a constant's array. One that follows from sizes is an array of terms."""
    if (flat := view.memory.elements) is None:
        return None
    shape, strides = (tuple(map(fixed, x)) for x in (view.shape, view.strides))
    layout = Strided(None, view.dtype, shape, strides, fixed(view.offset))
    if not isinstance(flat, Symbolic):
        return layout.array_in(flat)
    positions = np.indices(shape).T @ np.array(strides, int) + layout.offset
    return np.fromiter(flat.values, object)[positions.T, ...]


def known_ints(views: Iterable[View]) -> list[Size]:
    """Return the integers that some scalars are, or raise ``NeedsHost`` if one is not a constant."""

    def known_int(view: View) -> Size:
        if isinstance(flat := view.memory.elements, Symbolic):
            return flat.values[view.offset]
        if (array := known(view)) is None:
            raise NeedsHost("a size in it changes from step to step")
        return int(array)

    return list(map(known_int, views))
