"""All that a kernel's code depends on in a loop, and the numbers that a launch passes for the rest."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.kernel.nodes import Pointer, Var
from graphc.backends.ir.loop import reductions
from graphc.backends.ir.program.storage import Kind, View
from graphc.backends.ir.sizes import Size
from graphc.backends.schedule.nest import Nest
from graphc.scalar import Composite
from graphc.scalar.fused import ReduceNode
from graphc.scalar.type import ScalarVariable


def index_along(axis: int) -> Var:
    return Var(f"i{axis}")


def extent_along(axis: int) -> Var:
    return Var(f"n{axis}")


@dataclass(frozen=True)
class Access:
    """How a kernel reaches one operand or result."""

    number: int
    dtype: DType
    strides: tuple[int | None, ...]
    """Along each axis: 0, 1, or ``None`` for a stride that is a parameter."""
    jumps: tuple[int | None, ...] = ()
    """The same along the leading axes of a table, which are indexed."""
    is_positions: bool = False
    overwrites: bool = False

    @property
    def axes(self) -> frozenset[int]:
        return frozenset(axis for axis, stride in enumerate(self.strides) if stride != 0)

    @property
    def pointer(self) -> Pointer:
        return Pointer(f"p{self.number}", self.dtype.stored)

    def parameter(self, what: str, axis: int = 0) -> Var:
        return Var(f"{what}{self.number}_{axis}")


@dataclass(frozen=True)
class Signature:
    body: Composite
    rank: int
    row: frozenset[int]
    """The axes that passes run over, at each point of the others."""
    folds: tuple[frozenset[int], ...]
    carries: tuple[int, ...]
    accesses: tuple[Access, ...]
    """The operands, and then the results."""
    pairs: tuple[tuple[int, int], ...] = ()
    """Each access that alternates in memory with the next along an axis, and that axis."""

    @property
    def axes_of(self) -> dict[ReduceNode, frozenset[int]]:
        return dict(zip(reductions(self.body), self.folds))

    @property
    def stores(self) -> list[tuple[ScalarVariable, Access]]:
        return list(zip(self.body.outputs[len(self.carries) :], self.accesses[self.body.nin :]))

    @property
    def partial(self) -> dict[ScalarVariable, frozenset[int]]:
        """The reductions over other axes than the row's, which are added into their results."""
        return {node.out: axes for node, axes in self.axes_of.items() if axes != self.row}

    @property
    def overwrites(self) -> bool:
        return any(access.overwrites for access in self.accesses)


def _fixed(stride: Size) -> int | None:
    return 0 if stride == 0 else 1 if stride == 1 else None


def signature_of(nest: Nest, row: frozenset[int]) -> Signature:
    loop = nest.loop
    axes_of = {node.out: axes for node, axes in zip(reductions(loop.body), nest.folds)}

    def access(number: int, view: View, copied_along: Collection[int]) -> Access:
        # Having just one copy of a partial total must not make another kernel.
        strides = [None if k in copied_along else _fixed(s) for k, s in enumerate(loop.steps(view))]
        jumps = [_fixed(jump) or None for jump in view.strides[: view.ndim - len(loop.shape)]]
        overwrites = number >= len(loop.operands) and loop.overwrites(view)
        is_positions = view.memory.kind is Kind.POSITIONS
        return Access(
            number, DType.of(view.dtype), tuple(strides), tuple(jumps), is_positions, overwrites
        )

    copied = [axes_of[y] if axes_of.get(y, row) != row else () for y in loop.stored]
    accesses = map(access, range(len(nest.views)), nest.views, [()] * loop.body.nin + copied)
    return Signature(
        loop.body, len(loop.shape), row, nest.folds, loop.carries, tuple(accesses), nest.pairs
    )


def scalars_of(nest: Nest, signature: Signature) -> dict[Var, Size]:
    """Give a value to each parameter that the nest's kernel may have."""
    scalars = {extent_along(axis): size for axis, size in enumerate(nest.shape)}
    for view, access in zip(nest.views, signature.accesses):
        for axis, step in enumerate(nest.loop.steps(view)):
            scalars[access.parameter("s", axis)] = step
        for axis in range(len(access.jumps)):
            scalars[access.parameter("size", axis)] = view.shape[axis]
            scalars[access.parameter("jump", axis)] = view.strides[axis]
        if access.is_positions:
            scalars[access.parameter("start")] = view.offset
    return scalars
