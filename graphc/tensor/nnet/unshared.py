"""Correlation with other filters at each place, and its two gradients: products with windows.

They are called like the ops in ``correlation``. Filters are
(filters, *places, channels / groups, *offsets).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphc import scalar
from graphc.tensor.creation.filled import zeros
from graphc.tensor.flow.checks import Assert
from graphc.tensor.indexing.keys import set_subtensor
from graphc.tensor.products.contraction import einsum
from graphc.tensor.shaping.shapes import reshape, sizes_of
from graphc.tensor.shaping.windows import OverlapAdd, Windows
from graphc.tensor.variable import TensorVariable


def _requiring(x: Any, sizes: Sequence[Any], expected: Sequence[Any]) -> Any:
    message = (
        "unshared filters must have the shape (filters, *the result's size, channels / groups, "
        "*their own size), and fit in the padded images"
    )
    return Assert(message, "ValueError")(x, *map(scalar.eq, sizes, expected))


def merged(x: Any, axis: int) -> Any:
    sizes = sizes_of(x)
    return reshape(x, [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]])


@dataclass(frozen=True)
class Windowed:
    """The geometry of a correlation, as views of windows."""

    steps: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int

    @property
    def rank(self) -> int:
        return len(self.steps)

    @property
    def taps(self) -> tuple[Any, ...]:
        """The key of the pixels in a window that meet a filter."""
        return (..., *[slice(None, None, gap) for gap in self.dilation])

    def spans(self, offsets: Sequence[Any]) -> list[Any]:
        return [(size - 1) * gap + 1 for size, gap in zip(offsets, self.dilation)]

    def windows(self, images: Any, offsets: Sequence[Any]) -> Any:
        """View the images as (batch, channels, *places, *offsets)."""
        return Windows(self.rank)(images, *self.spans(offsets), *self.steps)[self.taps]

    def overlapped(
        self, windows: TensorVariable, space: Sequence[TensorVariable]
    ) -> TensorVariable:
        """Add windows back into images of the given sizes."""
        spans = self.spans(sizes_of(windows)[-self.rank :])
        if max(self.dilation) > 1:
            blank = zeros([*sizes_of(windows)[: -self.rank], *spans], windows.dtype)
            windows = set_subtensor(blank[self.taps], windows)
        return OverlapAdd(self.rank)(windows, *spans, *self.steps, *space)

    def grouped(self, x: Any, axis: int) -> Any:
        sizes = sizes_of(x)
        return reshape(
            x, [*sizes[:axis], self.groups, sizes[axis] // self.groups, *sizes[axis + 1 :]]
        )

    def product(self, formula: str, first: Any, second: Any) -> Any:
        """Multiply two of the grouped windows, filters and maps to give the third."""
        places, offsets = "pqr"[: self.rank], "uvw"[: self.rank]
        axes = {
            "windows": f"bgc{places}{offsets}",
            "filters": f"gf{places}c{offsets}",
            "maps": f"bgf{places}",
        }
        return einsum(formula.format(**axes), first, second)


class UnsharedCorrelate(Windowed):
    def __call__(self, images: Any, filters: Any) -> Any:
        sizes = sizes_of(filters)
        windows = self.windows(images, sizes[-self.rank :])
        expected = [sizes[1 + self.rank] * self.groups, *sizes[1 : 1 + self.rank]]
        windows = _requiring(windows, sizes_of(windows)[1 : 2 + self.rank], expected)
        factors = self.grouped(windows, 1), self.grouped(filters, 0)
        return merged(self.product("{windows},{filters}->{maps}", *factors), 1)


class UnsharedToImages(Windowed):
    def __call__(self, filters: Any, maps: Any, *space: Any) -> Any:
        maps = _requiring(maps, sizes_of(maps)[1:], sizes_of(filters)[: 1 + self.rank])
        factors = self.grouped(filters, 0), self.grouped(maps, 1)
        windows = merged(self.product("{filters},{maps}->{windows}", *factors), 1)
        return self.overlapped(windows, space)


class UnsharedToFilters(Windowed):
    def __call__(self, images: Any, maps: Any, *offsets: Any) -> Any:
        windows = self.windows(images, offsets)
        maps = _requiring(maps, sizes_of(maps)[2:], sizes_of(windows)[2 : 2 + self.rank])
        factors = self.grouped(windows, 1), self.grouped(maps, 1)
        return merged(self.product("{windows},{maps}->{filters}", *factors), 0)
