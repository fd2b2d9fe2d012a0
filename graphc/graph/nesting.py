"""Values that are nested in lists, tuples, dicts, named tuples and dataclasses."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from graphc.graph.stable import NAMES, Rebuilt, Refilled, rebuild

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Leaf = TypeVar("Leaf")
Nested: TypeAlias = "Leaf | Sequence[Nested[Leaf]] | Mapping[Any, Nested[Leaf]] | DataclassInstance"
Parts = Mapping[Hashable, object]


def _field_names(value: object) -> tuple[str, ...] | None:
    """Name the fields of a named tuple or a dataclass. An op, a type or an ``In`` has none."""
    if isinstance(value, tuple):
        return getattr(value, "_fields", None)
    if dataclasses.is_dataclass(value) and not isinstance(value, (type, Rebuilt, Refilled)):
        return tuple(field.name for field in dataclasses.fields(value))
    return None


def is_record(value: object) -> bool:
    """Say whether a value is a named tuple or a dataclass."""
    return _field_names(value) is not None


def parts_of(nest: object) -> Parts | None:
    """Return what is directly inside, by key, field or position, or ``None`` for a leaf."""
    if type(nest) is dict:
        return nest
    if (names := _field_names(nest)) is not None:
        return {name: getattr(nest, name) for name in names}
    if isinstance(nest, (list, tuple)):
        return dict(enumerate(nest))
    return nest if isinstance(nest, Mapping) else None


def with_parts(nest: object, parts: Sequence[object]) -> object:
    """Make a container like ``nest``. A dataclass's ``__post_init__`` does not run again."""
    if isinstance(nest, Mapping):
        kind = type(nest) if isinstance(nest, collections.OrderedDict) else dict
        return kind(zip(nest, parts))
    if isinstance(nest, (list, tuple)):
        return list(parts) if isinstance(nest, list) else getattr(nest, "_make", tuple)(parts)
    made = object.__new__(type(nest))
    for name, part in zip(_field_names(nest) or (), parts):
        object.__setattr__(made, name, part)
    return made


def _summary(nest: object) -> str:
    name, parts = type(nest).__name__, parts_of(nest)
    if parts is None:
        return f"a single {name}"
    if is_record(nest) or isinstance(nest, Mapping):
        return f"a {name} with the {'fields' if is_record(nest) else 'keys'} {list(parts)}"
    return f"a {name} of {len(parts)} items"


def _step(nest: object, key: Hashable) -> str:
    return f".{key}" if is_record(nest) else f"[{key!r}]"


def matching_parts(nest: object, like: object, where: str = "") -> list[tuple[object, object]]:
    """Pair each part of ``like`` with that of ``nest``, which must have the same keys or length."""
    given, wanted = parts_of(nest), parts_of(like) or {}
    if given is not None and given.keys() == wanted.keys():
        return [(given[key], part) for key, part in wanted.items()]
    are_sequences = isinstance(nest, (list, tuple)) and isinstance(like, (list, tuple))
    if given and are_sequences and len(given) == len(wanted) and is_record(nest) != is_record(like):
        return list(zip(given.values(), wanted.values()))
    raise ValueError(f"{where}{': ' * bool(where)}expected {_summary(like)}, got {_summary(nest)}")


def leaves(nest: object, like: object = None, where: str = "") -> list[Any]:
    """List the values that are nested in lists, tuples, dicts and dataclasses, depth first.

    With ``like``, go down only to the leaves of that, and in its order. If the two are nested
    differently, the error calls ``nest`` by the name ``where``.
    """
    parts = parts_of(nest if like is None else like)
    if parts is None:
        return [nest]
    if like is None:
        return [leaf for part in parts.values() for leaf in leaves(part)]
    found: list[object] = []
    for key, (part, model) in zip(parts, matching_parts(nest, like, where)):
        is_leaf = type(model) is int or parts_of(model) is None
        found += [part] if is_leaf else leaves(part, model, where + _step(like, key))
    return found


def paths(nest: object, start: str = "") -> list[str]:
    """Say how each leaf is reached, such as ``['layers'][0].bias``."""
    if (parts := parts_of(nest)) is None:
        return [start]
    return [path for key, part in parts.items() for path in paths(part, start + _step(nest, key))]


def with_leaves(nest: object, items: Iterable[object]) -> Any:
    """Nest the items as ``nest`` is nested."""
    supply = iter(items)
    if (parts := parts_of(nest)) is None:
        return next(supply)
    made = with_parts(nest, [with_leaves(part, supply) for part in parts.values()])
    # A dataclass may have more attributes than fields, so an unchanged one is kept.
    is_same = dataclasses.is_dataclass(nest) and all(map(operator.is_, leaves(made), leaves(nest)))
    return nest if is_same else made


def tree_map(fn: Callable[..., object], nest: object, *others: object) -> Any:
    """Apply ``fn`` to each leaf of a nested value, and nest the results in the same way.

    With ``others``, which are nested alike, ``fn`` gets one leaf of each.

    >>> tree_map(lambda a, b: a + b, {"w": 1, "more": (2, 3)}, {"w": 10, "more": (20, 30)})
    {'w': 11, 'more': (22, 33)}
    """
    return with_leaves(nest, map(fn, leaves(nest), *[leaves(other, nest) for other in others]))


def record_parameters(record: object) -> dict[str, object]:
    """Describe a named tuple or a dataclass without its class, which a saved file cannot hold."""
    name, fields = type(record).__name__, parts_of(record)
    return {"name": name, "is_tuple": isinstance(record, tuple), "fields": fields}


@functools.lru_cache(maxsize=256)
def _record_class(name: str, is_tuple: bool, fields: tuple[str, ...]) -> type:
    make: Callable[..., type] = collections.namedtuple if is_tuple else dataclasses.make_dataclass
    methods = {"__reduce_ex__": lambda self, _: (rebuild, ("Record", record_parameters(self)))}
    return type(name, (make(name, fields),), methods)


def _record(name: str, is_tuple: bool, fields: dict[str, object]) -> object:
    return _record_class(name, is_tuple, tuple(fields))(*fields.values())


NAMES["Record"] = _record
