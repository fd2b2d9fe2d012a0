"""The form in which graphc's objects are pickled and saved: a name, never a module path.

Pickles refer to ``rebuild`` and ``blank`` here, so those two never move. When a class is renamed or
removed, ``graphc.upgrades`` converts it; when it gains a parameter, that has a default.
"""

from __future__ import annotations

import copyreg
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphc.graph import Op, Variable

NAMES: dict[str, Callable[..., Any]] = {}
"""Each of graphc's own classes that can be saved, by name."""


def rebuild(name: str, parameters: dict[str, Any]) -> Any:
    return NAMES[name](**parameters)


def blank(name: str) -> Any:
    kind: Any = NAMES[name]
    if not issubclass(kind, Refilled):
        raise TypeError(f"{name} is not restored from its attributes")
    return kind.__new__(kind)


class _Named:
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("graphc."):
            NAMES[cls.__name__] = cls


@functools.cache
def _parameter_names(cls: type) -> tuple[str, ...]:
    return tuple(inspect.signature(cls).parameters)


class Rebuilt(_Named):
    """Restored by calling its class with the attributes that the constructor names."""

    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _parameter_names(type(self))}  # type: ignore[arg-type]

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not type(self).__module__.startswith("graphc."):
            return super().__reduce_ex__(protocol)
        return rebuild, (type(self).__name__, self.parameters())


class Refilled(_Named):
    """Restored by filling in the attributes of a blank object, so it may be part of a cycle."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not type(self).__module__.startswith("graphc."):
            return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]
        return blank, (type(self).__name__,), self.__getstate__()


class Superseded(Rebuilt):
    """An op that only the files of earlier releases hold. Loading puts another in its place."""

    def successor(self, inputs: Sequence[Variable]) -> Op:
        """Return an op that computes the same from these inputs."""
        raise NotImplementedError


class Pass(Rebuilt):
    """The nodes that one pickler has been handed. Its memo keeps this alive for that long."""

    def __init__(self) -> None:
        self.seen: set[Any] = set()


_local = threading.local()


def current_pass() -> Pass:
    visit = _local.reference() if hasattr(_local, "reference") else None
    if visit is None:
        visit = Pass()
        _local.reference = weakref.ref(visit)
    return visit
