"""Cross-correlation without padding, and its two gradients. Each is a gradient of the others.

Images are (batch, channels, *space). Filters are (filters, channels / groups, *space).
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.graph import Apply, Op, disconnected
from graphc.graph.op import Cells, Shapes, parametrized
from graphc.graph.size import Size
from graphc.scalar.holomorphic import holomorphic
from graphc.tensor.nnet.unshared import Windowed, merged
from graphc.tensor.products.contraction import einsum
from graphc.tensor.shaping.shapes import as_size, sizes_of
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable
from graphc.tensor.weak import in_common_dtype

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

Shape = tuple[Size, ...]


@parametrized
class CorrelationOp(Op):
    """Computes one of the images, the filters and the maps from the other two."""

    steps: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int = 1

    def make_node(self, first: Any, second: Any, *space: Any) -> Apply:
        first, second = in_common_dtype([first, second], sums=True)
        pattern = self.leading(first.broadcastable, second.broadcastable)
        output = TensorType(first.dtype, [*pattern, *[False] * len(self.steps)]).make_variable()
        return Apply(self, [first, second, *map(as_size, space)], [output])

    def leading(self, first: Sequence[bool], second: Sequence[bool]) -> tuple[bool, bool]:
        """Say whether each of the output's first two axes is broadcastable."""
        raise NotImplementedError

    def shapes(self, first: Any, second: Any, space: Any) -> tuple[Any, Any, Any]:
        """Return the shapes of the images, filters and maps, from the inputs' shapes and sizes."""
        raise NotImplementedError

    def map_shape(self, images: Sequence[Any], filters: Sequence[Any]) -> tuple[Any, ...]:
        axes = zip(images[2:], filters[2:], self.steps, self.dilation)
        return images[0], filters[0], *[(n - (k - 1) * d - 1) // s + 1 for n, k, s, d in axes]

    def checked_shapes(
        self, first: Shape, second: Shape, space: Shape
    ) -> tuple[Shape, Shape, Shape]:
        images, filters, maps = self.shapes(first, second, space)
        if images[1] != filters[1] * self.groups or filters[0] % self.groups:
            raise ValueError(
                f"the images have {images[1]} channels, but {filters[0]} filters in "
                f"{self.groups} group(s) take {filters[1]} channels each"
            )
        expected = self.map_shape(images, filters)
        if min(*expected[2:], *filters[2:]) < 1:
            raise ValueError(
                f"a filter of {filters[2:]}, dilated by {self.dilation}, is empty or larger "
                f"than the padded image of {images[2:]}"
            )
        if maps != expected:
            raise ValueError(f"images {images} and filters {filters} give {expected}, not {maps}")
        return images, filters, maps

    def reach(self, offset: Sequence[Size], maps: Shape) -> tuple[Any, ...]:
        """Return the key of the pixels that one element of a filter meets."""
        axes = zip(offset, maps[2:], self.steps, self.dilation)
        return (..., *[slice(k * d, k * d + (n - 1) * s + 1, s) for k, n, s, d in axes])

    def _grouped(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(len(x), self.groups, x.shape[1] // self.groups, math.prod(x.shape[2:]))

    def _taps(self, filters: Any, offset: Sequence[int]) -> np.ndarray:
        taps = filters[(..., *offset)]
        return taps.reshape(self.groups, len(taps) // self.groups, taps.shape[1])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [True]] + [[False]] * (node.nin - 2)

    def fails_on_values(self, node: Apply) -> bool:
        return False

    @property
    def _local(self) -> Windowed:
        return Windowed(self.steps, self.dilation, self.groups)

    def _product(self, formula: str, *factors: TensorVariable) -> TensorVariable:
        """From batches of two of the windows, filters and maps, compute a batch of the third."""
        places, offsets = "pqr"[: len(self.steps)], "uvw"[: len(self.steps)]
        subscripts = formula.format(
            windows=f"ebgc{places}{offsets}", filters=f"egfc{offsets}", maps=f"ebgf{places}"
        )
        *axes, last = (letters.index("g") for letters in re.split(",|->", subscripts))
        return merged(einsum(subscripts, *map(self._local.grouped, factors, axes)), last)

    def _sibling(self, kind: type[CorrelationOp]) -> CorrelationOp:
        return kind(self.steps, self.dilation, self.groups)

    def _for_images(self, filters: Any, maps: Any, images: Any) -> Any:
        return self._sibling(CorrelateToImages)(filters, maps, *sizes_of(images)[2:])

    def _for_filters(self, images: Any, maps: Any, filters: Any) -> Any:
        return self._sibling(CorrelateToFilters)(images, maps, *sizes_of(filters)[2:])


class Correlate(CorrelationOp):
    """The maps, from ``(images, filters)``."""

    def leading(self, first: Sequence[bool], second: Sequence[bool]) -> tuple[bool, bool]:
        return first[0], second[0]

    def shapes(self, first: Any, second: Any, space: Any) -> tuple[Any, Any, Any]:
        return first, second, self.map_shape(first, second)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        images, filters = inputs
        maps = np.zeros(self.checked_shapes(images.shape, filters.shape, ())[2], images.dtype)
        for offset in np.ndindex(filters.shape[2:]):
            pixels = self._grouped(images[self.reach(offset, maps.shape)])
            maps += (self._taps(filters, offset) @ pixels).reshape(maps.shape)
        outputs[0][0] = maps

    @holomorphic
    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (images, filters), (g,) = inputs, output_grads
        return [self._for_images(filters, g, images), self._for_filters(images, g, filters)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        images, filters = batch.inputs
        if batch.shares(1):
            return [batch.parted(self(batch.merged(0), filters), 0)]
        images, filters = batch.aligned()
        windows = self._local.windows(images, sizes_of(filters)[3:])
        return [self._product("{windows},{filters}->{maps}", windows, filters)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [self.map_shape(*shapes)]


class CorrelateToImages(CorrelationOp):
    """The gradient for the images, from ``(filters, maps, *image sizes)``."""

    def leading(self, first: Sequence[bool], second: Sequence[bool]) -> tuple[bool, bool]:
        return second[0], first[1] and self.groups == 1

    def shapes(self, first: Any, second: Any, space: Any) -> tuple[Any, Any, Any]:
        return (second[0], first[1] * self.groups, *space), first, second

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        filters, maps, space = inputs[0], inputs[1], tuple(map(int, inputs[2:]))
        images = np.zeros(self.checked_shapes(filters.shape, maps.shape, space)[0], maps.dtype)
        for offset in np.ndindex(filters.shape[2:]):
            part = images[self.reach(offset, maps.shape)]
            part += (self._taps(filters, offset).mT @ self._grouped(maps)).reshape(part.shape)
        outputs[0][0] = images

    @holomorphic
    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (filters, maps, *space), (g,) = inputs, output_grads
        for_maps = self._sibling(Correlate)(g, filters)
        return [self._for_filters(g, maps, filters), for_maps, *(disconnected() for _ in space)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        filters, _, *space = batch.inputs
        if not batch.shares(2):
            return None
        if batch.shares(0, 1):
            return [batch.parted(self(filters, batch.merged(1), *space), 1)]
        windows = self._product("{filters},{maps}->{windows}", *batch.aligned()[:2])
        return [self._local.overlapped(windows, space)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [self.shapes(shapes[0], shapes[1], node.inputs[2:])[0]]


class CorrelateToFilters(CorrelationOp):
    """The gradient for the filters, from ``(images, maps, *filter sizes)``."""

    def leading(self, first: Sequence[bool], second: Sequence[bool]) -> tuple[bool, bool]:
        return second[1], first[1]

    def shapes(self, first: Any, second: Any, space: Any) -> tuple[Any, Any, Any]:
        return first, (second[1], first[1] // self.groups, *space), second

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        images, maps, space = inputs[0], inputs[1], tuple(map(int, inputs[2:]))
        filters = np.zeros(self.checked_shapes(images.shape, maps.shape, space)[1], maps.dtype)
        for offset in np.ndindex(space):
            pixels = self._grouped(images[self.reach(offset, maps.shape)])
            taps = (self._grouped(maps) @ pixels.mT).sum(0)
            filters[(..., *offset)] = taps.reshape(filters.shape[:2])
        outputs[0][0] = filters

    @holomorphic
    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (images, maps, *space), (g,) = inputs, output_grads
        for_maps = self._sibling(Correlate)(images, g)
        return [self._for_images(g, maps, images), for_maps, *(disconnected() for _ in space)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        if not batch.shares(2):
            return None
        images, maps = batch.aligned()[:2]
        windows = self._local.windows(images, batch.inputs[2:])
        return [self._product("{windows},{maps}->{filters}", windows, maps)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [self.shapes(shapes[0], shapes[1], node.inputs[2:])[1]]
