"""Kernels that walk the compressed rows of a sparse matrix, beside dense ones with dense rows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

from graphc.backends.ir.dtypes import INDEX, DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import at_least, at_most, between, convert, load
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.schedule.transforms.base import Transform, apply_all
from graphc.backends.schedule.transforms.expansion import Expand
from graphc.backends.schedule.transforms.loops import Parallelize, Split
from graphc.backends.schedule.transforms.vectors import Vectorize

SIZES = _ROWS, _WIDTH, _STORED, _COLUMNS, _SPAN = tuple(
    map(ir.Var, ("rows", "width", "stored", "columns", "span"))
)
"""The sparse matrix is ``rows`` by ``width``. A CPU's task takes ``span`` of the rows."""
_I, _J, _K, _PLACE, _TILE = map(ir.Var, ("i", "j", "k", "place", "tile"))


def row_stride(name: str) -> ir.Var:
    return ir.Var(f"{name}_down")


@dataclass(frozen=True)
class Operands:
    dtype: DType
    indices: DType
    indptr: DType
    is_vector: bool
    """Whether the dense operands have one column, and are contiguous."""

    def element(self, name: str) -> ir.Load:
        return load(ir.Pointer(name, self.dtype), _K)

    def at(self, name: str, row: ir.Var) -> ir.Load:
        index = row if self.is_vector else row * row_stride(name) + _J
        return load(ir.Pointer(name, self.dtype), index)

    def columns(self, *body: ir.Statement) -> ir.For:
        return between(_J, 0, 1 if self.is_vector else _COLUMNS, *body)

    def stored(self, *body: ir.Statement) -> ir.For:
        """Loop over the elements of a row. No index makes it reach outside of an array."""
        start, stop = (
            convert(load(ir.Pointer("indptr", self.indptr), i), INDEX) for i in (_I, _I + 1)
        )
        index = convert(load(ir.Pointer("indices", self.indices), _K), INDEX)
        place = ir.Let(_PLACE, ir.Operation("checked", (index, _WIDTH), ir.INDEX))
        return between(_K, at_least(start, 0), at_most(stop, _STORED), place, *body)

    @property
    def total(self) -> ir.Var:
        return ir.Var("total", ir.ValueType(self.dtype))

    @property
    def zero(self) -> ir.Declare:
        return ir.Declare(self.total, ir.literal(0, self.total.type))


def gather(v: Operands) -> ir.For:
    """``y = matrix @ x``."""
    add = ir.Assign(v.total, v.total + v.element("data") * v.at("x", _PLACE))
    return v.columns(v.zero, v.stored(add), ir.Store(v.at("y", _I), v.total))


def scatter(v: Operands) -> ir.For:
    """``y += matrix.T @ x``, which must be one task."""
    target = v.at("y", _PLACE)
    return v.stored(v.columns(ir.Store(target, target + v.element("data") * v.at("x", _I))))


def terms(v: Operands) -> ir.For:
    """Leave in ``y`` a row for each element: what ``scatter`` would add for it."""
    return v.stored(v.columns(ir.Store(v.at("y", _K), v.element("data") * v.at("x", _I))))


def sample(v: Operands) -> ir.For:
    """``data = (x @ y.T)[pattern]``."""
    add = ir.Accumulate(v.total, "add", v.at("x", _I) * v.at("y", _PLACE))
    fold = ir.Let(
        whole := ir.Var("whole", v.total.type), ir.ReduceLanes("add", v.total, whole.type)
    )
    return v.stored(v.zero, v.columns(add), fold, ir.Store(v.element("data"), whole))


Walk = Callable[[Operands], ir.For]
"""Gives the work on one row."""


def is_by_element(walk: Walk, is_gpu: bool) -> bool:
    """Say whether each task makes one element of the result, and not whole rows."""
    return is_gpu and walk is gather


@functools.cache
def sparse_kernel(walk: Walk, operands: Operands, lanes: int, is_gpu: bool) -> ir.Kernel:
    nest = with_parameters(ir.Kernel((), (), (between(_I, 0, _ROWS, walk(operands)),)))
    steps: list[Transform] = [Split(_I, _TILE, _SPAN), Parallelize((_TILE,))]
    if is_gpu:
        steps = [Parallelize((_I, _J) if is_by_element(walk, is_gpu) else (_I,))]
    return apply_all(nest, [*steps, *[Vectorize(_J, lanes)] * (lanes > 1), Expand()])
