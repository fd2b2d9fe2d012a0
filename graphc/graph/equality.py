"""``==`` and ``!=`` on variables: elementwise in a formula, and identity in a condition."""

from __future__ import annotations

import copy
import numbers
from typing import TYPE_CHECKING

import numpy as np

from graphc.graph.op import Op
from graphc.graph.variable import Apply, TypeT, Variable

_ARRAYS = np.ndarray, np.generic, list, tuple, numbers.Number


class Comparable:
    """Gives a kind of variable ``==`` and ``!=``."""

    _comparison_class: type[Comparison]

    def _comparison_with(self, other: object) -> type[Comparison] | None:
        """Return the class of a comparison with ``other``, or ``None`` to leave it to that."""
        if isinstance(other, Comparable):
            return (
                self._comparison_class
                if other._comparison_class is self._comparison_class
                else None
            )
        return self._comparison_class if isinstance(other, _ARRAYS) else None

    def _compared(self, other: object, is_equality: bool) -> Comparison:
        if (kind := self._comparison_with(other)) is None:
            return NotImplemented
        made = object.__new__(kind)
        made.truth, made.birth = (self is other) == is_equality, next(Variable.births)
        # The caller may refill an array or a list before the node is built.
        made.pending = self, other if isinstance(other, Variable) else copy.copy(other), is_equality
        return made

    def __eq__(self, other: object) -> Comparison:  # type: ignore[override]
        return self._compared(other, True)

    def __ne__(self, other: object) -> Comparison:  # type: ignore[override]
        return self._compared(other, False)

    __hash__ = object.__hash__


class Comparison(Variable[TypeT]):
    """The variable ``a == b`` or ``a != b``, whose truth value is ``a is b`` or ``a is not b``.

    Lists and old programs compare variables that do not fit each other, and want only that truth
    value. So the node is built when something first reads the variable.
    """

    truth: bool
    pending: tuple[object, object, bool] | None = None

    @staticmethod
    def compare(a: object, b: object, is_equality: bool) -> Variable:
        """Build the elementwise comparison."""
        raise NotImplementedError

    def _build(self) -> None:
        if self.pending:
            result = self.compare(*self.pending)
            assert result.owner is not None
            del self.pending
            vars(self).update(vars(result) | vars(self))
            node: Apply[Op, Variable] = result.owner
            node.outputs[0] = self

    def __bool__(self) -> bool:
        return self.truth

    def __getstate__(self) -> dict[str, object]:
        self._build()
        return super().__getstate__()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if not name.startswith("__"):
                self._build()
            return object.__getattribute__(self, name)
