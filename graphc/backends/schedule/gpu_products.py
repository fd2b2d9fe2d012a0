"""The GPU's matrix product: tiles in local memory, and a square block of sums in each work-item."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import count_up, load
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size
from graphc.backends.machine import Machine
from graphc.backends.maths.sums import add_product
from graphc.backends.schedule import transforms as do
from graphc.backends.schedule.matrices import Matrices, strides_of
from graphc.backends.schedule.tiling import pieces

_DEPTH = 16
"""How much of the inner axis a pair of tiles holds."""
_BLOCK = 4
_SIDES = (16, 8, 4, 2, 1)
_THIN = 4
"""Up to this size along any axis, a plain loop does better."""
_GROUPS_PER_UNIT = 2
"""So many work-groups should fit in a unit's local memory."""

_COUNT, _ROWS, _INNER, _COLUMNS = map(ir.Var, ("count", "rows", "inner", "columns"))
_WHICH, _DOWN, _ACROSS, _START = map(ir.Var, ("which", "down", "across", "start"))
_X, _Y, _K = map(ir.Var, "xyk")


@dataclass(frozen=True)
class ProductSchedule:
    """A group of ``side`` by ``side`` work-items computes ``block`` times as many of each."""

    dtype: str
    side: int
    block: int
    along_inner: tuple[bool, bool]
    """For each factor, whether neighbouring work-items read along the inner axis."""

    @property
    def width(self) -> int:
        return self.side * self.block

    def element(self, name: str, row: ir.Expression, column: ir.Expression) -> ir.Load:
        return Matrices(name, self.dtype, _WHICH).at(row, column)

    def tile(self, name: str, depth: ir.Expression, place: ir.Expression) -> ir.Load:
        """The gap after each line spreads a column over the banks of local memory."""
        shared = ir.Pointer(f"{name}_tile", self.dtype, ir.Space.LOCAL, _DEPTH * (self.width + 1))
        return load(shared, depth * (self.width + 1) + place)

    def fetch(self, name: str, first: ir.Expression, size: ir.Var, along_inner: bool) -> ir.For:
        """Copy a factor's tile, with zeros beyond its edges."""
        turn, number, place = map(ir.Var, (f"{name}_turn", "number", "place"))
        line = _DEPTH if along_inner else self.width
        near, far = (_K, place) if along_inner else (place, _K)
        outer, inner, tile = first + place, _START + _K, self.tile(name, _K, place)
        element = self.element(name, *((outer, inner) if name == "a" else (inner, outer)))
        body = (
            ir.Let(number, turn * self.side**2 + ir.MEMBER),
            ir.Let(near, number & (line - 1)),
            ir.Let(far, number >> (line.bit_length() - 1)),
            ir.If(
                (outer < size) & (inner < _INNER),
                (ir.Store(tile, element),),
                (ir.Store(tile, ir.literal(0, tile.type)),),
            ),
        )
        return count_up(turn, _DEPTH * self.block // self.side, body)

    def work(self) -> Iterator[ir.Statement]:
        kind, block = ir.ValueType(self.dtype), range(self.block)
        top, left = _DOWN * self.width, _ACROSS * self.width
        sums = {(i, j): ir.Var(f"sum{i}_{j}", kind) for i, j in itertools.product(block, block)}
        a, b = ([ir.Var(f"{name}{i}", kind) for i in block] for name in "ab")
        products = (
            *[ir.Let(a[i], self.tile("a", _K, _Y + i * self.side)) for i in block],
            *[ir.Let(b[j], self.tile("b", _K, _X + j * self.side)) for j in block],
            *[ir.Assign(total, add_product(total, a[i], b[j])) for (i, j), total in sums.items()],
        )
        one_depth = (
            self.fetch("a", top, _ROWS, self.along_inner[0]),
            self.fetch("b", left, _COLUMNS, self.along_inner[1]),
            ir.Barrier(),
            count_up(_K, _DEPTH, products),
            ir.Barrier(),
        )
        yield ir.Let(_X, ir.MEMBER & (self.side - 1))
        yield ir.Let(_Y, ir.MEMBER >> (self.side.bit_length() - 1))
        yield from (ir.Declare(total, ir.literal(0, kind)) for total in sums.values())
        yield ir.For(_START, ir.Literal(0), _INNER, ir.Literal(_DEPTH), one_depth)
        for (i, j), total in sums.items():
            row, column = top + _Y + i * self.side, left + _X + j * self.side
            store = ir.Store(self.element("c", row, column), total)
            yield ir.If((row < _ROWS) & (column < _COLUMNS), (store,))


@functools.cache
def product_kernel(schedule: ProductSchedule) -> ir.Kernel:
    """Return the kernel of ``c = a @ b`` for stacks of matrices."""
    body, width = tuple(schedule.work()), schedule.width
    for var, size in ((_ACROSS, _COLUMNS), (_DOWN, _ROWS)):
        body = (count_up(var, (size + (width - 1)) / width, body),)
    nest = with_parameters(ir.Kernel((), (), (count_up(_WHICH, _COUNT, body),)))
    return do.apply_all(
        nest, [do.Parallelize((_WHICH, _DOWN, _ACROSS), ir.LoopKind.GROUP), do.Unroll(_K)]
    )


def schedule_product(a: View, b: View, machine: Machine) -> ProductSchedule | None:
    """Return ``None`` if a plain loop suits these stacks of matrices better."""
    is_thin = any(size <= _THIN for size in (*a.shape[1:], b.shape[2]))
    if not machine.is_gpu or is_thin or a.dtype.name not in ("float32", "float64"):
        return None
    for side in _SIDES:
        tiles = 2 * _DEPTH * (_BLOCK * side + 1) * a.dtype.itemsize
        if side**2 <= machine.group_limit and _GROUPS_PER_UNIT * tiles <= machine.local_bytes:
            return ProductSchedule(a.dtype.name, side, _BLOCK, (a.steps[2] == 1, b.steps[1] == 1))
    return None


def product_scalars(a: View, b: View, c: View) -> dict[ir.Var, Size]:
    scalars = dict(zip((_COUNT, _ROWS, _INNER, _COLUMNS), (*a.shape, b.shape[2])))
    return scalars | strides_of({"a": a, "b": b, "c": c})


def product_groups(c: View, schedule: ProductSchedule) -> Size:
    count, rows, columns = c.shape
    return count * pieces(rows, schedule.width) * pieces(columns, schedule.width)
