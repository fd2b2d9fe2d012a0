"""A loop that sums products, taken apart: two factors, and what becomes of each sum."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphc import scalar
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.loop import Loop, body_of, reductions
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size
from graphc.backends.ir.strided import Shape
from graphc.graph.cloning import substitute
from graphc.graph.traversal import ancestors
from graphc.scalar import Composite
from graphc.scalar.fused import Reduce
from graphc.scalar.type import ScalarType, ScalarVariable


def itself(x: ScalarVariable) -> ScalarVariable:
    return x


def applied(body: Composite, inputs: Sequence[ScalarVariable]) -> list[ScalarVariable]:
    return substitute(body.outputs, dict(zip(body.inputs, inputs)))


def inputs_like(inputs: Sequence[ScalarVariable]) -> list[ScalarVariable]:
    return [x.type.make_variable() for x in inputs]


@dataclass(frozen=True)
class Formula:
    """An elementwise function. Its last inputs are the operands."""

    body: Composite
    operands: tuple[View, ...] = ()

    @classmethod
    def reading(cls, view: View) -> Formula:
        return cls(body_of(itself, view.dtype), (view,))

    @property
    def is_identity(self) -> bool:
        return self.body.outputs == self.body.inputs[:1]

    @property
    def fullest(self) -> View:
        """The operand that varies along the most axes."""
        return max(self.operands, key=lambda x: sum(map(bool, x.steps)))

    def varies_along(self, axis: int) -> bool:
        return any(x.steps[axis] for x in self.operands)


@dataclass(frozen=True)
class Contraction:
    """``results = epilogue(sum of left * right along depth, ...)``, with views as in a ``Loop``.

    Both factors and the sum have one dtype, but see ``lower/bfloat_pairs.py``. No result shares memory with a factor.
    """

    shape: Shape
    depth: tuple[int, ...]
    left: Formula
    right: Formula
    epilogue: Formula
    results: tuple[View, ...]

    @classmethod
    def plain(cls, left: View, right: View, result: View, depth: Sequence[int]) -> Contraction:
        shape = tuple(b if a == 1 else a for a, b in zip(left.shape, right.shape))
        factors, kept = map(Formula.reading, (left, right)), Formula(body_of(itself, result.dtype))
        return cls(shape, tuple(depth), next(factors), next(factors), kept, (result,))

    @classmethod
    def of(cls, loop: Loop) -> Contraction:
        """Split a sum-of-products loop into its operands and its epilogue."""
        depth, parts = _split(loop.body)
        left, right, epilogue = (
            Formula(body, tuple(loop.operands[k] for k in positions)) for body, positions in parts
        )
        return cls(loop.shape, depth, left, right, epilogue, loop.results)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.epilogue.body.inputs[0].dtype)

    @property
    def factor_dtype(self) -> np.dtype:
        return np.dtype(self.left.body.outputs[0].dtype)

    @property
    def views(self) -> tuple[View, ...]:
        return *self.left.operands, *self.right.operands, *self.epilogue.operands, *self.results

    def loop(self, acc_dtype: str | None = None) -> Loop:
        """Join the formulas into one loop, whose sums accumulate in ``acc_dtype``."""
        wide = acc_dtype or DType.of(self.dtype).loaded.name
        body = _joined(self.left.body, self.right.body, self.epilogue.body, self.depth, wide)
        return Loop(self.shape, body, self.views[: body.nin], self.results, contracts=True)

    def widened(self) -> Contraction:
        """Return the same product, with factors of half precision converted as they are read."""
        if not DType.of(self.dtype).is_half:
            return self
        left, right = (Formula(_then_widened(x.body), x.operands) for x in (self.left, self.right))
        epilogue = Formula(_from_float32(self.epilogue.body), self.epilogue.operands)
        return dataclasses.replace(self, left=left, right=right, epilogue=epilogue)

    def swap_operands(self) -> Contraction:
        """Return the same product with its factors exchanged, so that rows become columns."""
        return dataclasses.replace(self, left=self.right, right=self.left)

    def over(
        self, shape: Sequence[Size], depth: Sequence[int], change: Callable[[View], View]
    ) -> Contraction:
        """Return the same formulas on another domain, with each view changed to suit."""
        left, right, epilogue = (
            Formula(x.body, tuple(map(change, x.operands)))
            for x in (self.left, self.right, self.epilogue)
        )
        results = tuple(map(change, self.results))
        return Contraction(tuple(shape), tuple(depth), left, right, epilogue, results)

    def bare(self, result: View) -> Contraction:
        """Return the one that only stores the sums."""
        epilogue = Formula(body_of(itself, self.dtype))
        return dataclasses.replace(self, epilogue=epilogue, results=(result,))

    @property
    def result_shape(self) -> Shape:
        return tuple(1 if axis in self.depth else size for axis, size in enumerate(self.shape))

    def summing(self, parts: View) -> Loop:
        """Return the loop that makes the results from partial sums, along a new first axis."""
        operands, results = (
            [x[None] for x in views] for views in (self.epilogue.operands, self.results)
        )
        return Loop(parts.shape, _summed(self.epilogue.body), (parts, *operands), tuple(results))


@functools.lru_cache(maxsize=1024)
def _then_widened(factor: Composite) -> Composite:
    return Composite(factor.inputs, [scalar.cast(factor.outputs[0], "float32")])


@functools.lru_cache(maxsize=1024)
def _from_float32(epilogue: Composite) -> Composite:
    total, others = ScalarType("float32").make_variable(), inputs_like(epilogue.inputs[1:])
    rounded = scalar.cast(total, epilogue.inputs[0].dtype)
    return Composite([total, *others], applied(epilogue, [rounded, *others]))


@functools.lru_cache(maxsize=1024)
def _summed(epilogue: Composite) -> Composite:
    part, *others = inputs = inputs_like(epilogue.inputs)
    total = Reduce(scalar.add, (0,), part.dtype, part.dtype)(part)
    return Composite(inputs, applied(epilogue, [total, *others]))


@functools.lru_cache(maxsize=1024)
def _joined(
    left: Composite, right: Composite, epilogue: Composite, depth: tuple[int, ...], wide: str
) -> Composite:
    inputs = [inputs_like(x) for x in (left.inputs, right.inputs, epilogue.inputs[1:])]
    (a,), (b,) = applied(left, inputs[0]), applied(right, inputs[1])
    total = Reduce(scalar.add, depth, a.dtype, wide)(scalar.cast(a, wide) * b)
    return Composite([*itertools.chain(*inputs)], applied(epilogue, [total, *inputs[2]]))


_Part = tuple[Composite, list[int]]


@functools.lru_cache(maxsize=1024)
def _split(body: Composite) -> tuple[tuple[int, ...], list[_Part]]:
    def part(outputs: Sequence[ScalarVariable], *given: ScalarVariable) -> _Part:
        read = set(ancestors(outputs, given))
        positions = [k for k, x in enumerate(body.inputs) if x in read]
        old = [*given, *[body.inputs[k] for k in positions]]
        new = inputs_like(old)
        return Composite(new, substitute(outputs, dict(zip(old, new)))), positions

    (fold,) = reductions(body)
    assert fold.inputs[0].owner is not None
    a, b = fold.inputs[0].owner.inputs
    a = a.owner.inputs[0] if a.owner and a.dtype != b.dtype else a
    return fold.op.axes, [part([a]), part([b]), part(body.outputs, fold.out)]
