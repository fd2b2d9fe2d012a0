"""The shapes that a function is to take: those of its examples, but for some free axes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphc.compile import Function
from graphc.errors import NeedsPythonError
from graphc.graph import Variable
from graphc.graph.trace import describe
from graphc.tensor import TensorType

FreeAxes = Mapping[int | str | Variable, Mapping[int, str]]
Sizes = Mapping[str, Iterable[int]]

_MOST_POINTS, _LARGEST_SIZE = 1 << 20, 1 << 16


class Parameter(NamedTuple):
    """An array that a call reads or writes. In its shape, a string names a free size."""

    name: str | None
    dtype: np.dtype
    shape: tuple[int | str, ...]


@dataclass(frozen=True)
class Signature:
    examples: list[np.ndarray]
    inputs: list[Parameter]
    sizes: dict[str, list[int]]
    """The values that each free size may have, in rising order."""

    def points(self) -> np.ndarray:
        """Return a row for each combination of the free sizes, the examples' own first."""
        pairs = zip(self.inputs, self.examples)
        own = {n: length for x, example in pairs for n, length in zip(x.shape, example.shape)}
        first = [[own[x] if own[x] in values else values[-1] for x, values in self.sizes.items()]]
        return np.array([*first, *itertools.product(*self.sizes.values())], "int64")


def tensor_type(x: Variable) -> TensorType:
    if not isinstance(x.type, TensorType):
        raise NeedsPythonError(f"C can be given only dense arrays, which {describe(x)} is not")
    return x.type


def _free_shapes(
    function: Function, examples: Sequence[np.ndarray], free_axes: FreeAxes
) -> list[list[int | str]]:
    shapes = [list[int | str](x.shape) for x in examples]
    for key, axes in free_axes.items():
        x = function.definition.inputs[position := function.position_of(key)].variable
        for axis, name in axes.items():
            axis = np.lib.array_utils.normalize_axis_index(axis, x.type.ndim, describe(x))
            if not isinstance(name, str):
                raise TypeError(f"a free axis needs a name, such as 'batch', not {name!r}")
            if (declared := x.type.shape[axis]) is not None:
                raise ValueError(f"axis {axis} of {describe(x)} is declared to be {declared} long")
            shapes[position][axis] = name
    return shapes


def _allowed(names: Sequence[str], sizes: Sizes) -> dict[str, list[int]]:
    if unknown := sorted(set(sizes) - set(names)):
        raise ValueError(f"no free axis is named {unknown[0]!r}; the names are {list(names)}")
    given = {
        name: sorted(set(map(operator.index, itertools.islice(values, _MOST_POINTS + 1))))
        for name, values in sizes.items()
    }
    for name, values in given.items():
        if not values or values[0] < 0:
            raise ValueError(f"{name!r} needs at least one size, and none may be negative")
    if not (room := _MOST_POINTS // math.prod(map(len, given.values()))):
        raise ValueError(f"the free sizes may have up to {_MOST_POINTS:,} combinations")
    largest = min(int(room ** (1 / max(len(names) - len(given), 1))), _LARGEST_SIZE)
    return {name: given.get(name) or list(range(1, largest + 1)) for name in names}


def signature_of(
    function: Function, examples: Sequence[object], free_axes: FreeAxes, sizes: Sizes
) -> Signature:
    specs = function.definition.inputs
    if not isinstance(examples, (list, tuple)):
        raise TypeError("the examples must be a list, with a value for each input")
    if len(examples := function.definition.flattened(examples)) != len(specs):
        raise TypeError(f"got {len(examples)} examples for {len(specs)} inputs")
    arrays = []
    for position, (spec, example) in enumerate(zip(specs, examples)):
        if spec.update is not None:
            raise NeedsPythonError(f"make {describe(spec.variable)} shared, as it has an update")
        try:
            kind = tensor_type(spec.variable)
            arrays.append(np.asarray(kind.filter(example, False, spec.allow_downcast), order="C"))
        except (TypeError, ValueError) as error:
            error.add_note(f"in example {position}, for {describe(spec.variable)}")
            raise
    shapes = _free_shapes(function, arrays, free_axes)
    names = list(dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, str)))
    inputs = [Parameter(x.name, a.dtype, tuple(n)) for x, a, n in zip(specs, arrays, shapes)]
    return Signature(arrays, inputs, _allowed(names, sizes))
