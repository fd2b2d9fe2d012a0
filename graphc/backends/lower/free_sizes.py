"""A program's terms as scalar functions of a few free sizes, which NumPy or a kernel evaluates."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from graphc import scalar
from graphc.backends.ir import sizes
from graphc.backends.ir.commands import WORD
from graphc.backends.ir.dtypes import BOOL, INT64, DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import count_up, load
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.ir.program.steps import Program
from graphc.backends.ir.program.storage import Symbolic
from graphc.backends.ir.routine import BLANK_WORDS, SIZES
from graphc.backends.ir.sizes import Size, Term
from graphc.backends.maths import scalar_ops
from graphc.scalar import Composite
from graphc.scalar.type import ScalarType, ScalarVariable

Shape = Sequence[int | str]
"""A string names a free size."""

_POINTS_AT_ONCE = 1 << 13


def _divided(a: ScalarVariable, b: ScalarVariable) -> ScalarVariable:
    return scalar.true_div(scalar.cast(a, "float64"), b)


_SCALAR_OPS: dict[object, Callable[..., ScalarVariable]] = {
    sizes.ADD: scalar.add, sizes.SUB: scalar.sub, sizes.MUL: scalar.mul, sizes.DIV: _divided,
    sizes.FLOOR_DIV: scalar.int_div, sizes.MOD: scalar.mod, sizes.EQUAL: scalar.eq,
    sizes.LESS: scalar.lt, sizes.LESS_EQUAL: scalar.le, sizes.SELECT: scalar.switch,
    sizes.MIN: scalar.minimum, sizes.MAX: scalar.maximum, sizes.TRUNCATE: scalar.Cast("int64"),
}  # fmt: skip


def _constant(number: object) -> ScalarVariable:
    value = np.asarray(number)
    return ScalarType("int64" if value.dtype.kind in "bi" else "float64").make_constant(value)


def _widened(x: ScalarVariable) -> ScalarVariable:
    return scalar.cast(x, "int64" if DType.of(x.dtype).is_exact else "float64")


class FreeSizes:
    """The guards of a program whose arguments are dense and have these shapes, and some terms."""

    def __init__(
        self,
        program: Program,
        shapes: Sequence[Shape],
        names: Sequence[str],
        wanted: Sequence[object],
    ) -> None:
        self.program, self.shapes = program, shapes
        self.free = {name: ScalarType("int64").make_variable() for name in names}
        self.varying: dict[int, ScalarVariable] = {}
        """By each term's number. The others keep their hints."""
        self.holds = ScalarType("bool").make_constant(True)
        for term in program.sizes.needed(x for x in wanted if isinstance(x, Term)):
            if (value := self._translated(term)) is not None:
                self.varying[term.number] = _widened(value)
                if term.is_guard:
                    self.holds &= scalar.eq(self.value(term), _constant(term.hint))

    def varies(self, x: object) -> bool:
        return isinstance(x, Term) and x.number in self.varying

    def value(self, x: object) -> ScalarVariable:
        if isinstance(x, Term):
            return self.varying[x.number] if self.varies(x) else _constant(x.hint)
        return _constant(x)

    def _translated(self, term: Term) -> ScalarVariable | None:
        how = term.operator
        if how is sizes.SHAPE or how is sizes.STRIDE:
            position, axis = map(int, np.array(term.operands))
            shape, item = self.shapes[position], self.program.arguments[position].dtype.itemsize
            factors = [shape[axis]] if how is sizes.SHAPE else [item, *shape[axis + 1 :]]
            free = [self.free[n] for n in factors if isinstance(n, str)]
            known = _constant(math.prod(n for n in factors if not isinstance(n, str)))
            return functools.reduce(scalar.mul, free, known) if free else None
        if not any(map(self.varies, term.operands)):
            return None
        operands = map(self.value, term.operands)
        if isinstance(how, sizes.ScalarFunction):
            return how.op(*map(scalar.cast, operands, how.operand_dtypes))
        return _SCALAR_OPS[how](*operands)

    @np.errstate(all="ignore")
    def evaluate(self, points: np.ndarray, terms: Sequence[Size]) -> np.ndarray:
        """Return a row for each row of free sizes: whether it passes the guards, and the terms."""
        body = Composite([*self.free.values()], [self.holds, *map(self.value, terms)])
        found = np.empty((len(points), body.nout), "int64")
        for start in range(0, len(points), _POINTS_AT_ONCE):
            part = slice(start, start + _POINTS_AT_ONCE)
            for column, values in zip(found[part].T, body.evaluate([*points[part].T], ())):
                column[:] = values
        return found

    def kernel(self, words: Sequence[Size], symbolic: Mapping[int, Symbolic]) -> ir.Kernel:
        """Return the ``sizing`` of a ``Case``."""
        stores = [(INT64, k, self.value(x)) for k, x in enumerate(words) if self.varies(x)]
        for start, (dtype, values) in symbolic.items():
            stores += [
                (
                    DType.of(dtype),
                    start // dtype.itemsize + k,
                    scalar.cast(self.value(x), dtype.name),
                )
                for k, x in enumerate(values)
                if self.varies(x)
            ]
        given = ir.Pointer(SIZES, INT64)
        known: dict[ScalarVariable, ir.Expression] = {
            x: load(given, k) for k, x in enumerate(self.free.values())
        }

        def expression(x: ScalarVariable) -> ir.Expression:
            return known[x] if x in known else scalar_ops.constant(x.data, DType.of(x.dtype))  # type: ignore[attr-defined]

        def compute(outputs: Sequence[ScalarVariable]) -> None:
            for node in Composite([*known], outputs).nodes:
                value = scalar_ops.expression_for(node, [*map(expression, node.inputs)])
                known[node.out] = var = ir.Var(f"term{len(known)}", value.type)
                body.append(ir.Let(var, value))

        body: list[ir.Statement] = []
        compute([self.holds])
        body.append(ir.If(~expression(self.holds), (ir.Abort(1),)))
        blank, at = ir.Pointer(BLANK_WORDS, INT64), ir.Var("at")
        copy = ir.Store(load(ir.Pointer("words_int64", INT64), at), load(blank, at))
        body.append(count_up(at, len(words), (copy,)))
        compute([x for _, _, x in stores])
        for kind, index, x in stores:
            value = expression(x)
            value = scalar_ops.cast(value, BOOL, kind.stored) if kind is BOOL else value
            target = ir.Pointer(f"words_{kind.stored}", kind.stored)
            body.append(ir.Store(load(target, index), value))
        return with_parameters(ir.Kernel((), (), tuple(body)))


def blank_words(words: Sequence[Size], symbolic: Mapping[int, Symbolic]) -> np.ndarray:
    """Return the words, with the constants among them, at the sizes that they were planned for."""
    filled = np.array([*map(sizes.hint, words)], "int64")
    for start, (dtype, values) in symbolic.items():
        filled[start // WORD :].view(dtype)[: len(values)] = [*map(sizes.hint, values)]
    return filled
