"""Moving the two parts of complex numbers in whole vectors, and sorting their lanes by shuffles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from graphc.backends.ir.dtypes import INDEX, INT32
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import convert, equal, load, select
from graphc.backends.ir.kernel.walk import map_blocks, rewrite, rewrite_expressions
from graphc.backends.schedule.transforms.base import Transform

Vectors = Sequence[ir.Expression]
Let = Callable[[ir.Expression], ir.Var]
"""Adds a statement that names a value."""


def lane_bits(lanes: int) -> list[int]:
    return [1 << k for k in range(lanes.bit_length() - 1)]


def exchanged(pair: Vectors, bits: Sequence[int], let: Let) -> list[ir.Expression]:
    """Exchange each of some bits of the lanes' numbers with the choice between two vectors.

    All bits in rising order interleave the vectors, and in falling order undo that.
    """
    a, b = pair
    lane = convert(ir.Ramp(ir.Literal(1), None, a.type.of(INDEX)), INT32)
    for bit in bits:
        is_low = equal(lane & bit, 0)
        other_a, other_b = (ir.ShuffleXor(x, bit, x.type) for x in (a, b))
        a, b = let(select(is_low, a, other_b)), let(select(is_low, other_a, b))
    return [a, b]


@dataclass(frozen=True)
class Interleave(Transform):
    """Access two arrays in dense vectors, where each element of ``odd`` follows one of ``even``.

    Each has one place in a step of the vector loop, which moves by two elements from lane to lane.
    """

    even: ir.Pointer
    odd: ir.Pointer

    def __call__(self, kernel: ir.Kernel) -> ir.Kernel:
        """A kernel that has read only one of the two now reads both."""
        pointers = tuple(dict.fromkeys((*kernel.pointers, self.even, self.odd)))
        return replace(super().__call__(kernel), pointers=pointers)

    def rewritten(self, body: ir.Block) -> ir.Block:
        def rule(x: ir.Statement) -> Iterator[ir.Statement]:
            is_vector = isinstance(x, ir.For) and x.kind is ir.LoopKind.VECTOR
            yield map_blocks(x, self._step) if is_vector else x

        return rewrite(body, rule)

    def _part(self, x: ir.Expression) -> int | None:
        """Say which of the two a whole vector is of, if either."""
        if not (isinstance(x, ir.Load) and isinstance(x.offsets, ir.Ramp)) or x.offsets.count:
            return None
        return {self.even: 0, self.odd: 1}.get(x.pointer)

    def _dense(self, x: ir.Load) -> list[ir.Load]:
        ramp = ir.Ramp(ir.Literal(1), None, x.type.of(INDEX))
        return [load(self.even, x.index, ramp), load(self.odd, x.index + (x.type.lanes - 1), ramp)]

    def _step(self, body: ir.Block) -> ir.Block:
        block, loaded, stored = (
            list[ir.Statement](),
            list[ir.Expression](),
            dict[int, ir.Expression](),
        )

        def let(value: ir.Expression) -> ir.Var:
            block.append(ir.Let(var := ir.Var(f"{self.even.name}_{len(block)}", value.type), value))
            return var

        def read(x: ir.Expression) -> ir.Expression:
            if not isinstance(x, ir.Load) or (part := self._part(x)) is None:
                return x
            if not loaded:
                loaded.extend(
                    exchanged([*map(let, self._dense(x))], lane_bits(x.type.lanes)[::-1], let)
                )
            return loaded[part]

        for statement in body:
            if isinstance(statement, ir.Let):
                block.append(rewrite_expressions(statement, read))
            elif (
                isinstance(statement, ir.Store)
                and (part := self._part(statement.target)) is not None
            ):
                stored[part] = let(rewrite_expressions(statement.value, read))
                if len(stored) == 2:
                    vectors = exchanged(
                        [stored[0], stored[1]], lane_bits(statement.value.type.lanes), let
                    )
                    block += map(ir.Store, self._dense(statement.target), vectors)
            else:
                block.append(statement)
        assert len(stored) != 1, "only one part is stored"
        return tuple(block)
