"""Kernels that factor a large matrix, or solve with it, a block of rows at a time.

The product's kernel takes from each block all that earlier ones contribute, which is most of the
work. The rest runs along rows, which are dense.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import any_lane, at_most, between, count_up, equal, scoped
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.maths.floats import sqrt
from graphc.backends.maths.sums import add_product
from graphc.backends.schedule import transforms as do
from graphc.backends.schedule.cpu_products import (
    SIZES as PRODUCT_SIZES,
    ProductSchedule,
    product_kernel,
)
from graphc.backends.schedule.factorizations import COLUMNS, COUNT, ORDER, checked_factor
from graphc.backends.schedule.matrices import Matrices

THREADS = ir.Var("threads")
FACTORS = "factors"
"""The pointer to -1 and 1."""
_BLOCK = 30
_VECTORS = 4
_WHICH, _TOP, _BOTTOM, _I, _J, _K = map(ir.Var, ("which", "top", "bottom", "i", "j", "k"))
_COLUMN = ir.Var("column")

Algorithm = Callable[[ProductSchedule, Matrices, Matrices], Iterator[ir.Statement]]


def _by_blocks(
    product: ProductSchedule,
    a: Matrices,
    b: Matrices,
    columns: tuple[ir.Operand, ir.Operand],
    *one_row: ir.Statement,
) -> ir.Statement:
    """Subtract ``a[top:bottom, :top] @ b[:top]`` from those rows of ``b``, and then take each."""
    first, end = ir.alike(*columns)
    factors, zero, one = ir.Pointer(FACTORS, a.dtype), ir.Literal(0), ir.Literal(1)
    places = {"a": a.at(_TOP, 0), "b": b.in_row(0, first), "c": b.in_row(_TOP, first)}
    addresses = {name: ir.Address(x.pointer, x.index) for name, x in places.items()}
    addresses |= {
        "z": addresses["c"],
        "alpha": ir.Address(factors, zero),
        "beta": ir.Address(factors, one),
    }
    sizes = ir.alike(one, _BOTTOM - _TOP, _TOP, end - first, _BLOCK, product.most_depth, 1)
    scalars = dict(zip(PRODUCT_SIZES, sizes))
    for name, x in {"a": a, "b": b, "c": b, "z": b}.items():
        scalars.update(zip(product.matrix(name).strides, x.strides))
    kernel, tasks = product_kernel(product), (end - first + (product.width - 1)) / product.width
    given = (
        tuple(addresses[x.name] for x in kernel.pointers),
        tuple(map(scalars.__getitem__, kernel.scalars)),
    )
    block = (
        ir.Let(_BOTTOM, at_most(_TOP + _BLOCK, ORDER)),
        ir.If(_TOP > 0, (ir.Invoke(kernel, *given, tasks, at_most(tasks, THREADS), 0),)),
        between(_I, _TOP, _BOTTOM, *one_row),
    )
    return ir.For(_TOP, zero, ORDER, ir.Literal(_BLOCK), block)


def _rest(a: Matrices, b: Matrices, column: ir.Var) -> tuple[ir.Var, ir.Block]:
    """Return what the block's earlier rows leave of an element."""
    rest = ir.Var("rest", ir.ValueType(a.dtype))
    subtract = ir.Assign(rest, add_product(rest, -a.at(_I, _K), b.in_row(_K, column)))
    return rest, (ir.Declare(rest, b.in_row(_I, column)), between(_K, _TOP, _I, subtract))


def _divide_row(a: Matrices, b: Matrices, first: ir.Operand, end: ir.Operand) -> ir.Block:
    pivot, (rest, work) = ir.Var("pivot", ir.ValueType(a.dtype)), _rest(a, b, _COLUMN)
    divide = ir.Store(b.in_row(_I, _COLUMN), rest / pivot)
    return ir.Let(pivot, a.at(_I, _I)), between(_COLUMN, first, end, *work, divide)


def solve_lower(product: ProductSchedule, a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """Leave the solution in ``b``, and fault if there is none."""
    check = ir.If(any_lane(equal(a.at(_I, _I), 0)), (ir.Fault(),))
    yield _by_blocks(product, a, b, (0, COLUMNS), check, *_divide_row(a, b, 0, COLUMNS))


def _factor(
    product: ProductSchedule, a: Matrices, b: Matrices, raises: bool
) -> Iterator[ir.Statement]:
    def work(is_sound: ir.Var) -> ir.Statement:
        rest, reduce = _rest(a, b, _I)
        check = ir.Assign(is_sound, is_sound & (rest > 0))
        diagonal = scoped((*reduce, check, ir.Store(b.in_row(_I, _I), sqrt(rest))))
        clear = between(_J, 0, _I, ir.Store(b.in_row(_I, _J), ir.literal(0, rest.type)))
        row = diagonal, *_divide_row(a, b, _I + 1, ORDER), clear
        return _by_blocks(product, a, b, (_TOP, ORDER), *row)

    return checked_factor(b, work, raises)


def cholesky(product: ProductSchedule, a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """``b`` is the transpose of ``a``, in which it leaves the lower factor."""
    return _factor(product, a, b, raises=True)


def cholesky_or_nan(product: ProductSchedule, a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    return _factor(product, a, b, raises=False)


@functools.cache
def blocked_kernel(algorithm: Algorithm, product: ProductSchedule, lane_limit: int) -> ir.Kernel:
    work = tuple(algorithm(product, *(Matrices(name, product.dtype, _WHICH) for name in "ab")))
    nest = with_parameters(ir.Kernel((), (), (count_up(_WHICH, COUNT, work),)))
    return do.apply_all(nest, [do.Vectorize(_COLUMN, min(_VECTORS * product.lanes, lane_limit))])
