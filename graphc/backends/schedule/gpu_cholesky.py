"""The kernel in which a work-group factors one small matrix in its local memory."""

from __future__ import annotations

import functools
import math

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import between, count_up, load, select
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.maths.floats import sqrt
from graphc.backends.schedule.factorizations import COUNT, ORDER
from graphc.backends.schedule.matrices import Matrices
from graphc.backends.schedule.transforms.accesses import Narrow
from graphc.backends.schedule.transforms.base import apply_all

_WHICH, _ELEMENT, _I, _J, _K = map(ir.Var, ("which", "element", "i", "j", "k"))


@functools.cache
def cholesky_kernel(dtype: DType, side: int, size: int, raises: bool, is_narrow: bool) -> ir.Kernel:
    """Return the kernel for orders up to ``side``, a power of two, and groups of ``size``.

    It replaces the lower triangle of ``a`` by the factor. A pivot that is not positive and finite
    leaves nan on the diagonal, and faults if it ``raises``. Columns are scaled only at the end, so
    that each takes one barrier.
    """
    a, tile = (
        Matrices("a", dtype, _WHICH),
        ir.Pointer("tile", dtype, ir.Space.LOCAL, side * (side + 1)),
    )

    def at(row: ir.Expression, column: ir.Expression) -> ir.Load:
        return load(tile, row * (side + 1) + column)

    def in_triangle(first: ir.Operand, *body: ir.Statement) -> ir.Statement:
        place = ir.Let(_I, _ELEMENT >> (side.bit_length() - 1)), ir.Let(_J, _ELEMENT & (side - 1))
        inside = ir.If((_J <= _I) & (first <= _J), body)
        return between(_ELEMENT, ir.LOCAL_ID, ORDER * side, *place, inside, by=size)

    eliminate = ir.Store(at(_I, _J), at(_I, _J) - at(_I, _K) / at(_K, _K) * at(_J, _K))
    pivot = ir.Var("pivot", ir.ValueType(dtype))
    is_sound = (pivot > 0) & (pivot < math.inf)
    root = select(is_sound, sqrt(pivot), math.nan)
    scale = ir.Store(a.at(_I, _J), select(_J < _I, at(_I, _J) / root, root))
    work = (
        in_triangle(0, ir.Store(at(_I, _J), a.at(_I, _J))),
        ir.Barrier(),
        count_up(_K, ORDER, (in_triangle(_K + 1, eliminate), ir.Barrier())),
        in_triangle(
            0, ir.Let(pivot, at(_J, _J)), scale, *[ir.If(~is_sound, (ir.Fault(),))] * raises
        ),
    )
    nest = ir.Kernel((), (), (count_up(_WHICH, COUNT, work, ir.LoopKind.GROUP),))
    return apply_all(with_parameters(nest), [Narrow()] * is_narrow)
