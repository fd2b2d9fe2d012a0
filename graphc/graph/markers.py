"""What an op's ``grad`` returns in place of a gradient."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from graphc.graph.type import Type


@dataclass(frozen=True)
class DisconnectedType(Type):
    """The type of the gradient for an input whose values do not affect the outputs."""


@dataclass(frozen=True)
class NullType(Type):
    """The type of a gradient that does not exist; using one raises with ``why_null``."""

    why_null: str = "no reason was given"


def disconnected() -> Any:
    """The gradient for an input whose values do not affect the outputs."""
    return DisconnectedType().make_variable()


def is_disconnected(gradient: Any) -> bool:
    return isinstance(gradient.type, DisconnectedType)


def grad_undefined(op: Any, x_pos: int, x: Any, comment: str = "") -> Any:
    """Mark a gradient that is mathematically undefined."""
    why = f"the gradient of {op} is undefined for its input {x_pos} ({x}). {comment}"
    return NullType(why.strip()).make_variable()


def grad_not_implemented(op: Any, x_pos: int, x: Any, comment: str = "") -> Any:
    """Mark a gradient that exists but that the op does not compute."""
    why = f"the gradient of {op} is not implemented for its input {x_pos} ({x}). {comment}"
    return NullType(why.strip()).make_variable()
