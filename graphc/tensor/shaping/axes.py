"""Adding, removing, reordering and merging axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc import scalar
from graphc.tensor.flow.checks import Assert
from graphc.tensor.reductions.reduction import normalize_axes, restore_axes, without_axes
from graphc.tensor.shaping.shapes import as_sizes, normalize_axis, product_of, reshape, sizes_of
from graphc.tensor.shaping.views import patternbroadcast
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable


def transpose(x: Any, axes: Sequence[int] | None = None) -> Any:
    """Permute the axes, by default into reverse order."""
    x = as_tensor_variable(x)
    if axes is None:
        return x.T
    if len(axes) != x.ndim:
        raise ValueError(f"transposing {x.ndim} dimensions needs as many axes, got {axes}")
    return x.dimshuffle([normalize_axis(axis, x.ndim) for axis in axes])


def swapaxes(y: Any, axis1: int, axis2: int) -> Any:
    """Exchange two axes."""
    y = as_tensor_variable(y)
    order = list(range(y.ndim))
    first, second = normalize_axis(axis1, y.ndim), normalize_axis(axis2, y.ndim)
    order[first], order[second] = second, first
    return y.dimshuffle(order)


def moveaxis(x: Any, source: int | Sequence[int], destination: int | Sequence[int]) -> Any:
    """Move axes to new positions; the others keep their order."""
    x = as_tensor_variable(x)
    moved, places = (
        [normalize_axis(axis, x.ndim) for axis in (axes if isinstance(axes, Sequence) else [axes])]
        for axes in (source, destination)
    )
    if not len(moved) == len(places) == len(set(places)):
        raise ValueError(f"each of the axes {source} needs a place of its own, got {destination}")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved)):
        order.insert(place, axis)
    return x if order == list(range(x.ndim)) else x.dimshuffle(order)


def flatten(x: Any, ndim: int | None = None, outdim: int | None = None) -> Any:
    """Merge the trailing axes, so that ``ndim`` (by default 1) remain."""
    x = as_tensor_variable(x)
    ndim = next(n for n in (ndim, outdim, 1) if n is not None)
    if not 1 <= ndim <= max(x.ndim, 1):
        raise ValueError(f"cannot flatten {x.ndim} dimensions into {ndim}")
    if ndim == x.ndim:
        return x
    sizes = sizes_of(x)
    return reshape(x, [*sizes[: ndim - 1], product_of(sizes[ndim - 1 :])])


def ravel(x: Any) -> Any:
    """All elements as a vector, the last axis running fastest."""
    return flatten(x)


def along(x: Any, axis: Any) -> tuple[Any, int]:
    """Return a tensor and an axis counted from the start; ``None`` flattens the tensor."""
    x = as_tensor_variable(x)
    return (flatten(x), 0) if axis is None else (x, normalize_axis(axis, x.ndim))


def squeeze(x: Any, axis: int | Sequence[int] | None = None) -> Any:
    """Remove the given axes, which must have size 1, or else the broadcastable ones."""
    x = as_tensor_variable(x)
    if axis is None:
        axis = [k for k in range(x.ndim) if x.broadcastable[k]]
    axes = normalize_axes(axis, x.ndim)
    return addbroadcast(x, *axes).dimshuffle(without_axes(range(x.ndim), axes))


def expand_dims(x: TensorLike, axis: int | Sequence[int] = 0) -> TensorVariable:
    """Insert broadcastable axes, which become the given axes of the result."""
    tensor, count = as_tensor_variable(x), len(axis) if isinstance(axis, Sequence) else 1
    return restore_axes(tensor, normalize_axes(axis, tensor.ndim + count))


def flip(x: TensorLike, axis: int | Sequence[int] | None = None) -> TensorVariable:
    """Reverse the order along the axes, by default all."""
    tensor = as_tensor_variable(x)
    axes = normalize_axes(axis, tensor.ndim)
    return tensor[tuple(slice(None, None, -1 if k in axes else None) for k in range(tensor.ndim))]


def flipud(m: TensorLike) -> TensorVariable:
    """Reverse the first axis."""
    return flip(m, 0)


def fliplr(m: TensorLike) -> TensorVariable:
    """Reverse the second axis."""
    return flip(m, 1)


def rot90(m: TensorLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> TensorVariable:
    """Turn ``k`` quarters, from the first of two axes towards the second."""
    flipped = flip(m, [[], axes[1:], axes, axes[:1]][k % 4])
    return swapaxes(flipped, *axes) if k % 2 else flipped


def shape_padleft(t: Any, n_ones: int = 1) -> Any:
    """Add broadcastable axes before the first."""
    t = as_tensor_variable(t)
    return t.dimshuffle(["x"] * n_ones + list(range(t.ndim)))


def shape_padright(t: Any, n_ones: int = 1) -> Any:
    """Add broadcastable axes after the last."""
    t = as_tensor_variable(t)
    return t.dimshuffle(list(range(t.ndim)) + ["x"] * n_ones)


def shape_padaxis(t: Any, axis: int) -> Any:
    """Insert a broadcastable axis, which becomes axis ``axis``."""
    t = as_tensor_variable(t)
    if not -t.ndim - 1 <= axis <= t.ndim:
        raise IndexError(f"axis {axis} is out of range for a result of {t.ndim + 1} dimensions")
    order: list[Any] = list(range(t.ndim))
    order.insert(axis % (t.ndim + 1), "x")
    return t.dimshuffle(order)


def _with_flag(x: Any, axes: Sequence[int], flag: bool) -> Any:
    x = as_tensor_variable(x)
    chosen = normalize_axes(list(set(axes)), x.ndim)
    return patternbroadcast(x, [flag if k in chosen else b for k, b in enumerate(x.broadcastable)])


def addbroadcast(x: Any, *axes: int) -> Any:
    """Make the axes broadcastable; they must have size 1."""
    return _with_flag(x, axes, True)


def unbroadcast(x: Any, *axes: int) -> Any:
    """Make the axes not broadcastable."""
    return _with_flag(x, axes, False)


def specify_shape(x: Any, shape: Any) -> Any:
    """Return ``x``, and raise ``AssertionError`` when the function runs if its shape differs.

    A size of ``None`` is left open, and so are all those that one ``...`` stands for.
    """
    x, wanted = as_tensor_variable(x), shape
    if isinstance(shape, (list, tuple)):
        gap = [None] * (x.ndim - len(shape) + 1)
        listed = [n for entry in shape for n in (gap if entry is ... else [entry])]
        if len(listed) != x.ndim:
            raise ValueError(f"expected {x.ndim} sizes, got {len(listed)}")
        wanted = [own if n is None else n for own, n in zip(sizes_of(x), listed)]
    conditions = map(scalar.eq, sizes_of(x), as_sizes(wanted, x.ndim))
    return Assert(f"the shape is not the specified {shape}")(x, *conditions)
