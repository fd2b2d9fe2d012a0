"""Distinct elements and membership."""

from __future__ import annotations

from typing import NamedTuple

from graphc import scalar
from graphc.scalar.dtypes import discrete_dtypes, upcast
from graphc.tensor.creation.filled import zeros
from graphc.tensor.elemwise import cast
from graphc.tensor.extra_ops import Unique, searchsorted
from graphc.tensor.flow.branching import ifelse
from graphc.tensor.indexing.keys import set_subtensor
from graphc.tensor.indexing.sorting import sort
from graphc.tensor.shaping.axes import flatten
from graphc.tensor.shaping.joining import join
from graphc.tensor.shaping.shapes import reshape_like
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

_MARKS_PER_ELEMENT = 6


class UniqueAll(NamedTuple):
    values: TensorVariable
    indices: TensorVariable
    inverse_indices: TensorVariable
    counts: TensorVariable


class UniqueCounts(NamedTuple):
    values: TensorVariable
    counts: TensorVariable


class UniqueInverse(NamedTuple):
    values: TensorVariable
    inverse_indices: TensorVariable


def unique(
    ar: TensorLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> TensorVariable | list[TensorVariable]:
    """The sorted distinct elements, and optionally their first places, inverse and counts.

    All nans count as one, unless ``equal_nan`` is false, as it is for ``unique_all`` and its kin.
    """
    found = Unique(return_index, return_inverse, return_counts, axis, equal_nan)(ar)
    if return_inverse and axis is None:
        found[1 + return_index] = reshape_like(found[1 + return_index], as_tensor_variable(ar))
    return found


def unique_all(x: TensorLike) -> UniqueAll:
    """The distinct elements, with their first places, inverse and counts."""
    return UniqueAll(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: TensorLike) -> UniqueCounts:
    """The distinct elements, and how often each occurs."""
    return UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: TensorLike) -> UniqueInverse:
    """The distinct elements, and each element's place among them."""
    return UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: TensorLike) -> TensorVariable:
    """The distinct elements, sorted."""
    return Unique(equal_nan=False)(x)


def _searched(x: TensorVariable, table: TensorVariable) -> TensorVariable:
    rising = sort(table)
    place = searchsorted(rising, x)
    return scalar.eq(join(0, rising, zeros([1], table.dtype))[place], x) & (place < table.size)


def _marked(x: TensorVariable, table: TensorVariable) -> TensorVariable:
    """Integers that all lie near the first one are marked in an array, and need no search."""
    reach = cast(_MARKS_PER_ELEMENT // 2 * (x.size + table.size), "uint64")
    start, outside = cast(table[:1], "uint64").sum() - reach, reach + reach

    def place(y: TensorVariable) -> TensorVariable:
        return cast(scalar.minimum(cast(y, "uint64") - start, outside), "int64")

    count = _MARKS_PER_ELEMENT * (x.size + table.size)
    marks = set_subtensor(zeros([count + 1], "bool")[place(table)], True)
    return ifelse((place(table) < count).all(), marks[place(x)], _searched(x, table))


def isin(element: TensorLike, test_elements: TensorLike, invert: bool = False) -> TensorVariable:
    """Where an element is among the ``test_elements``."""
    x, table = as_tensor_variable(element), flatten(test_elements)
    if x.dtype in discrete_dtypes and table.dtype in discrete_dtypes:
        # No dtype holds both int64 and uint64, but an element that the table's cannot hold is absent.
        held = cast(x, table.dtype)
        found = _marked(held, table) & scalar.eq(held, x)
    else:
        common = upcast(x.dtype, table.dtype)
        found = _searched(cast(x, common), cast(table, common))
    return ~found if invert else found
