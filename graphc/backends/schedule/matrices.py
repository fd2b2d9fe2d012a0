"""How a kernel that is written for stacks of matrices reaches them."""

from __future__ import annotations

from dataclasses import dataclass

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import load
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size


def _strides(name: str) -> list[ir.Var]:
    return [ir.Var(f"{name}_{axis}") for axis in ("each", "down", "across")]


def strides_of(views: dict[str, View]) -> dict[ir.Var, Size]:
    """Give the parameters of each named stack their values."""
    return {var: step for name, x in views.items() for var, step in zip(_strides(name), x.steps)}


@dataclass(frozen=True)
class Matrices:
    """A parameter with strides of its own. Elements are those of the matrix ``which``."""

    name: str
    dtype: DType
    which: ir.Expression

    @property
    def pointer(self) -> ir.Pointer:
        return ir.Pointer(self.name, self.dtype)

    @property
    def strides(self) -> list[ir.Var]:
        return _strides(self.name)

    @property
    def across(self) -> ir.Var:
        return self.strides[2]

    def at(self, row: ir.Operand, column: ir.Operand) -> ir.Load:
        each, down, across = self.strides
        return load(self.pointer, self.which * each + row * down + column * across)

    def in_row(self, row: ir.Operand, column: ir.Operand) -> ir.Load:
        """The same, where rows are dense."""
        return load(self.pointer, self.at(row, 0).index + column)

    def in_column(self, row: ir.Operand, column: ir.Operand) -> ir.Load:
        return load(self.pointer, self.at(0, column).index + row)
