"""Transforms that state what is known of a kernel's indices, so that they cost less."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from graphc.backends.ir.dtypes import INDEX, INT64
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import at_least, at_most, convert
from graphc.backends.ir.kernel.walk import rewrite_expressions
from graphc.backends.schedule.transforms.base import Transform

_LARGEST = 2**31 - 1


def _saturated(x: ir.Expression) -> ir.Expression:
    match x:
        case ir.Operation("convert", (number,), ir.INDEX) if number.type.dtype is INT64:
            return convert(at_least(at_most(number, _LARGEST), -_LARGEST), INDEX)
    return x


@dataclass(frozen=True)
class Narrow(Transform):
    """Index with 32 bits. A user's index that is too large for those stays out of range."""

    def __call__(self, kernel: ir.Kernel) -> ir.Kernel:
        return dataclasses.replace(super().__call__(kernel), index_bits=32)

    def rewritten(self, body: ir.Block) -> ir.Block:
        return tuple(rewrite_expressions(statement, _saturated) for statement in body)


@dataclass(frozen=True)
class Align(Transform):
    """Move each dense vector in one access. It must start at a multiple of its size."""

    def __call__(self, kernel: ir.Kernel) -> ir.Kernel:
        return dataclasses.replace(super().__call__(kernel), is_aligned=True)

    def rewritten(self, body: ir.Block) -> ir.Block:
        return body
