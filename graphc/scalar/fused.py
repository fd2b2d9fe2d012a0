"""Steps of a fused body that look beyond one element. Their operands span a whole domain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph import Apply, Op, Variable
from graphc.graph.op import parametrized
from graphc.graph.size import Size
from graphc.scalar.indexing import check_indices
from graphc.scalar.op import Dtypes, Primitive, ScalarOp
from graphc.scalar.type import ScalarVariable


def check_not_empty(what: object, shape: Sequence[Size], axes: Sequence[int]) -> None:
    if any(shape[axis] == 0 for axis in axes):
        raise ValueError(f"cannot take the {what} over an empty axis of shape {tuple(shape)}")


def identity_of(op: Primitive, dtype: str) -> Any:
    """Return the number that leaves a fold by ``op`` unchanged."""
    kind = np.dtype(dtype)
    if op.name in ("add", "or_", "xor", "mul"):
        return kind.type(op.name == "mul")
    if op.name == "and_":
        return ~kind.type(0)
    if kind.kind in "iu":
        return kind.type(np.iinfo(kind).min if op.name == "maximum" else np.iinfo(kind).max)
    low, high = (False, True) if kind.kind == "b" else (-np.inf, np.inf)
    return kind.type(low if op.name == "maximum" else high)


@parametrized
class Reduce(ScalarOp):
    """Folds its operand over the domain's ``axes``, which remain with size 1."""

    scalar_op: Primitive
    axes: tuple[int, ...]
    dtype: str
    acc_dtype: str
    allow_empty: bool = False
    nin = 1

    def __post_init__(self) -> None:
        verb = {"add": "sum", "mul": "prod", "maximum": "max", "minimum": "min"}
        self.name = f"{verb.get(self.scalar_op.name, self.scalar_op)}{list(self.axes)}"

    def output_dtypes(self, *dtypes: str) -> Dtypes:
        return (self.dtype,)

    def check(self, shape: Sequence[Size]) -> None:
        if self.scalar_op.name in ("maximum", "minimum") and not self.allow_empty:
            check_not_empty(self.scalar_op, shape, self.axes)

    def evaluate(self, operands: Sequence[Any], dtypes: Dtypes) -> list[Any]:
        self.check(operands[0].shape)
        ufunc: Any = self.scalar_op.function
        start = identity_of(self.scalar_op, self.acc_dtype)
        folded = ufunc.reduce(operands[0], self.axes, self.acc_dtype, None, True, start)
        return [np.asarray(folded, self.dtype)]

    def fails_on_values(self, node: Apply[Op, Variable]) -> bool:
        return False


ReduceNode = Apply[Reduce, ScalarVariable]


def _places(table: np.ndarray, indices: Sequence[Any]) -> tuple[Any, ...]:
    check_indices(table.shape, indices)
    return (*indices, *np.indices(table.shape[len(indices) :], sparse=True))


class Lookup(ScalarOp):
    """``table[i, j, ...]``. The table has an axis for each index, and then the domain's axes."""

    __props__ = ()
    name = "lookup"
    cost = 6

    def output_dtypes(self, *dtypes: str) -> Dtypes:
        return dtypes[:1]

    def evaluate(self, operands: Sequence[Any], dtypes: Dtypes) -> list[Any]:
        table, *indices = operands
        return [np.asarray(table[_places(table, indices)])]


@parametrized
class Put(ScalarOp):
    """From ``(table, value, i, j, ...)``: adds the value where ``Lookup`` reads, or stores it."""

    overwrite: bool
    name = "put"
    cost = 6

    def output_dtypes(self, *dtypes: str) -> Dtypes:
        return dtypes[:1]

    def evaluate(self, operands: Sequence[Any], dtypes: Dtypes) -> list[Any]:
        table, value, *indices = operands
        if self.overwrite:
            table[_places(table, indices)] = value
        else:
            np.add.at(table, _places(table, indices), value)
        return [table]
