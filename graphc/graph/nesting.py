"""Values that are nested in lists, tuples and dicts."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

Leaf = TypeVar("Leaf")
Nested: TypeAlias = "Leaf | Sequence[Nested[Leaf]] | Mapping[Any, Nested[Leaf]]"


def leaves(nest: object, like: object = None) -> list[Any]:
    """List what is nested, depth first: down to the leaves, and in the order, of ``like``."""
    model = nest if like is None else like
    if isinstance(model, Mapping):
        if not isinstance(nest, Mapping) or nest.keys() != model.keys():
            raise ValueError(f"expected a dict with the keys {list(model)}, got {nest!r}")
        return [leaf for key in model for leaf in leaves(nest[key], model[key])]
    if isinstance(model, (list, tuple)):
        if not isinstance(nest, (list, tuple)) or len(nest) != len(model):
            raise ValueError(f"expected a list of {len(model)} items, got {nest!r}")
        return [leaf for pair in zip(nest, model) for leaf in leaves(*pair)]
    return [nest]


def with_leaves(nest: object, items: Iterable[object]) -> Any:
    """Nest the items as ``nest`` is nested."""
    supply: Iterator[object] = iter(items)
    if isinstance(nest, Mapping):
        pairs = [(key, with_leaves(part, supply)) for key, part in nest.items()]
        return type(nest)(pairs) if isinstance(nest, OrderedDict) else dict(pairs)
    if isinstance(nest, (list, tuple)):
        parts = [with_leaves(part, supply) for part in nest]
        return parts if isinstance(nest, list) else getattr(nest, "_make", tuple)(parts)
    return next(supply)
