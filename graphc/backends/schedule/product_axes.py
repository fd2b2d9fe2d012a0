"""A contraction as a stack of matrix products, in which several axes may share each role."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphc.backends.ir.contraction import Contraction
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size

Axes = tuple[int, ...]


class Roles(NamedTuple):
    """The axes of each role, from the slowest. Those of size 1 have none."""

    batch: Axes
    rows: Axes
    depth: Axes
    columns: Axes

    @classmethod
    def of(cls, product: Contraction) -> Roles:
        def role(axis: int) -> str:
            if axis in product.depth:
                return "depth"
            if not product.right.varies_along(axis):
                return "rows"
            return "batch" if product.left.varies_along(axis) else "columns"

        roles = {axis: role(axis) for axis, size in enumerate(product.shape) if size != 1}
        return cls(*[tuple(k for k in roles if roles[k] == name) for name in cls._fields])

    @property
    def is_thin(self) -> bool:
        """Whether it is a product with a vector, or an outer product."""
        return not (self.rows and self.depth and self.columns)

    def sizes(self, shape: Sequence[Size]) -> list[Size]:
        return [math.prod(shape[axis] for axis in axes) for axes in self]


def dense_run(view: View, axes: Axes) -> Size:
    """Return the size of the axis among these along which a view is dense, or else 0."""
    return next((view.shape[axis] for axis in axes if view.steps[axis] == 1), 0)


@dataclass(frozen=True)
class Stack:
    """The product's axes are in the order of their roles, and are merged where all views allow."""

    product: Contraction
    roles: Roles

    @classmethod
    def of(cls, product: Contraction) -> Stack:
        roles, result = Roles.of(product), product.results[0]
        left, right = product.left.fullest, product.right.fullest
        models = [result], [result, left], [right, left], [result, right]
        groups = [_runs(product, axes, own) for axes, own in zip(roles, models)]
        runs, numbers = [*itertools.chain(*groups)], itertools.count()
        shape = [math.prod(product.shape[axis] for axis in run) for run in runs]

        def merged(view: View) -> View:
            steps = [view.steps[run[-1]] for run in runs]
            return view.view([size if step else 1 for size, step in zip(shape, steps)], steps)

        roles = Roles(*[tuple(next(numbers) for _ in group) for group in groups])
        return cls(product.over(shape, roles.depth, merged), roles)

    @property
    def sizes(self) -> list[Size]:
        return self.roles.sizes(self.product.shape)


def _runs(product: Contraction, axes: Axes, models: Sequence[View]) -> list[list[int]]:
    """Order the axes as the first model that is dense along one of them, and group neighbours."""
    if len(axes) < 2:
        return [[axis] for axis in axes]
    model = next((x for x in models if dense_run(x, axes)), models[-1])
    steps, runs = [x.steps for x in product.views], list[list[int]]()
    for axis in sorted(axes, key=lambda axis: -abs(model.steps[axis])):
        if runs and all(own[runs[-1][-1]] == own[axis] * product.shape[axis] for own in steps):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs
