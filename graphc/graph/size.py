"""The type of a size in the ops' rules for shapes, which planners call too."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias, TypeVar, Union

if TYPE_CHECKING:
    from graphc.backends.ir.sizes import Term

Size: TypeAlias = Union[int, "Term"]
"""An integer, or while a program is planned, a ``Term`` that stands for one."""
AnySize = TypeVar("AnySize", int, Size)
"""For a rule that gives plain integers if it is given only those."""
