"""Keeping a long kernel's code short."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass

from graphc.backends.ir.kernel.nodes import Block, Call, Expression, Subroutine
from graphc.backends.ir.kernel.walk import rewrite_expressions
from graphc.backends.schedule.transforms.base import Transform


@functools.cache
def _outlined(called: Subroutine) -> Subroutine:
    return dataclasses.replace(called, name=f"shared_{called.name}", is_inlined=False)


def _calling(x: Expression) -> Expression:
    if isinstance(x, Call) and x.subroutine.is_inlined:
        return Call(_outlined(x.subroutine), x.arguments, x.type)
    return x


@dataclass(frozen=True)
class Outline(Transform):
    """Call one copy of each subroutine, which builds far sooner than many, and runs a little slower."""

    def rewritten(self, body: Block) -> Block:
        return tuple(rewrite_expressions(statement, _calling) for statement in body)
