"""Distinct elements and membership."""

from __future__ import annotations

from typing import NamedTuple

from graphc import scalar
from graphc.tensor.extra_ops import Unique, searchsorted
from graphc.tensor.indexing.sorting import sort
from graphc.tensor.shaping.axes import flatten
from graphc.tensor.shaping.shapes import reshape_like
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable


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


def isin(element: TensorLike, test_elements: TensorLike, invert: bool = False) -> TensorVariable:
    """Where an element is among the ``test_elements``."""
    x, table = as_tensor_variable(element), sort(flatten(test_elements))
    found = (searchsorted(table, x, "right") > searchsorted(table, x)) & ~scalar.isnan(x)
    return ~found if invert else found
