"""Kernels that factor a large matrix, or solve with it, a block of rows at a time.

The product's kernel takes from each block all that earlier ones contribute, which is most of the
work. The rest runs along rows, which are dense.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from graphc.backends.ir.contraction import itself
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import any_lane, at_most, between, count_up, equal, scoped
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.ir.loop import body_of
from graphc.backends.maths.floats import sqrt
from graphc.backends.maths.sums import add_product
from graphc.backends.schedule.cpu_products import (
    BLOCKS,
    SHARING,
    ProductSignature,
    product_kernel,
)
from graphc.backends.schedule.factorizations import COLUMNS, COUNT, ORDER, checked_factor
from graphc.backends.schedule.matrices import Matrices
from graphc.backends.schedule.product_accesses import ProductAccesses, Traced
from graphc.backends.schedule.product_axes import Roles
from graphc.backends.schedule.product_blocks import MOST_DEPTH
from graphc.backends.schedule.register_tiles import RegisterTiles
from graphc.backends.schedule.signature import Access, extent_along
from graphc.backends.schedule.transforms.base import apply_all
from graphc.backends.schedule.transforms.vectors import Vectorize
from graphc.scalar.type import ScalarVariable

THREADS = ir.Var("threads")
_BLOCK = 30
_VECTORS = 4
_WHICH, _TOP, _BOTTOM, _I, _J, _K = map(ir.Var, ("which", "top", "bottom", "i", "j", "k"))
_COLUMN = ir.Var("column")

Algorithm = Callable[[RegisterTiles, Matrices, Matrices], Iterator[ir.Statement]]


def _taken_from(total: ScalarVariable, rest: ScalarVariable) -> ScalarVariable:
    return rest - total


def _subtracting(tiles: RegisterTiles) -> ProductSignature:
    """Describe ``c -= a @ b``, where the rows of ``b`` and of ``c`` are dense."""
    strides = (None, None, 0), (0, None, 1), (None, 0, 1), (None, 0, 1)
    a, b, old, new = (Access(k, tiles.dtype, own) for k, own in enumerate(strides))
    left, right = (Traced(body_of(itself, tiles.dtype.name), (x,)) for x in (a, b))
    epilogue = Traced(body_of(_taken_from, tiles.dtype.name, tiles.dtype.name), (old,))
    product = ProductAccesses(Roles((), (0,), (1,), (2,)), left, right, epilogue, (new,))
    return ProductSignature(tiles, product, False, tiles.lanes)


def _by_blocks(*block: ir.Statement) -> ir.Statement:
    measure = ir.Let(_BOTTOM, at_most(_TOP + _BLOCK, ORDER))
    return between(_TOP, 0, ORDER, measure, *block, by=_BLOCK)


def _by_rows(
    product: RegisterTiles,
    a: Matrices,
    b: Matrices,
    columns: tuple[ir.Operand, ir.Operand],
    *one_row: ir.Statement,
) -> ir.Block:
    """Subtract ``a[top:bottom, :top] @ b[:top]`` from those rows of ``b``, and then take each."""
    first, end = ir.alike(*columns)
    zero = ir.Literal(0)
    signature, target = _subtracting(product), b.in_row(_TOP, first)
    places = a.at(_TOP, 0), b.in_row(0, first), target, target
    (_, a_down, a_across), (_, b_down, _) = a.strides, b.strides
    strides = (a_down, a_across), (zero, b_down), (b_down,), (b_down,)
    sizes = ir.alike(
        _BOTTOM - _TOP, _TOP, end - first, _BLOCK, MOST_DEPTH, product.width, 1, _TOP, 0
    )
    scalars = dict(zip((*map(extent_along, range(3)), *BLOCKS, *SHARING), sizes))
    for access, own in zip(signature.product.every, strides):
        scalars |= {access.parameter("s", axis): x for axis, x in enumerate(own)}
    kernel, tasks = product_kernel(signature), (end - first + (product.width - 1)) / product.width
    given = (
        tuple(ir.Address(x.pointer, x.index) for x in places),
        tuple(map(scalars.__getitem__, kernel.scalars)),
    )
    return (
        ir.If(_TOP > 0, (ir.Invoke(kernel, *given, tasks, at_most(tasks, THREADS), 0),)),
        between(_I, _TOP, _BOTTOM, *one_row),
    )


def _rest(a: Matrices, b: Matrices, column: ir.Var) -> tuple[ir.Var, ir.Block]:
    """Return what the block's earlier rows leave of an element."""
    rest = ir.Var("rest", ir.ValueType(a.dtype))
    subtract = ir.Assign(rest, add_product(rest, -a.at(_I, _K), b.in_row(_K, column)))
    return rest, (ir.Declare(rest, b.in_row(_I, column)), between(_K, _TOP, _I, subtract))


def _divide_row(a: Matrices, b: Matrices, first: ir.Operand, end: ir.Operand) -> ir.Block:
    pivot, (rest, work) = ir.Var("pivot", ir.ValueType(a.dtype)), _rest(a, b, _COLUMN)
    divide = ir.Store(b.in_row(_I, _COLUMN), rest / pivot)
    return ir.Let(pivot, a.at(_I, _I)), between(_COLUMN, first, end, *work, divide)


def solve_lower(product: RegisterTiles, a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """Leave the solution in ``b``, and fault if there is none."""
    check = ir.If(any_lane(equal(a.at(_I, _I), 0)), (ir.Fault(),))
    yield _by_blocks(*_by_rows(product, a, b, (0, COLUMNS), check, *_divide_row(a, b, 0, COLUMNS)))


def solve_symmetric(product: RegisterTiles, a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """Each element up to the diagonal is solved for, and is then known on the other side too."""

    def mirror(first: ir.Operand, end: ir.Operand) -> ir.Statement:
        return between(_J, first, end, ir.Store(b.in_row(_J, _I), b.in_row(_I, _J)))

    before = _by_rows(product, a, b, (0, _TOP), *_divide_row(a, b, 0, _TOP), mirror(0, _TOP))
    rest, reduce = _rest(a, b, _I)
    left_of_diagonal = scoped(_divide_row(a, b, _TOP, _I)), mirror(_TOP, _I)
    diagonal = ir.Store(b.in_row(_I, _I), rest / a.at(_I, _I))
    within = _by_rows(
        product, a, b, (_TOP, _BOTTOM), *left_of_diagonal, scoped((*reduce, diagonal))
    )
    yield _by_blocks(*before, *within)


def _factor(
    product: RegisterTiles, a: Matrices, b: Matrices, raises: bool
) -> Iterator[ir.Statement]:
    def work(is_sound: ir.Var) -> ir.Statement:
        rest, reduce = _rest(a, b, _I)
        check = ir.Assign(is_sound, is_sound & (rest > 0))
        diagonal = scoped((*reduce, check, ir.Store(b.in_row(_I, _I), sqrt(rest))))
        clear = between(_J, 0, _I, ir.Store(b.in_row(_I, _J), ir.literal(0, rest.type)))
        row = diagonal, *_divide_row(a, b, _I + 1, ORDER), clear
        return _by_blocks(*_by_rows(product, a, b, (_TOP, ORDER), *row))

    return checked_factor(a, work, raises)


def cholesky(product: RegisterTiles, a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """``b`` is the transpose of ``a``, in which it leaves the lower factor."""
    return _factor(product, a, b, raises=True)


def cholesky_or_nan(product: RegisterTiles, a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    return _factor(product, a, b, raises=False)


@functools.cache
def blocked_kernel(algorithm: Algorithm, product: RegisterTiles, lane_limit: int) -> ir.Kernel:
    work = tuple(algorithm(product, *(Matrices(name, product.dtype, _WHICH) for name in "ab")))
    nest = with_parameters(ir.Kernel((), (), (count_up(_WHICH, COUNT, work),)))
    return apply_all(nest, [Vectorize(_COLUMN, min(_VECTORS * product.lanes, lane_limit))])
