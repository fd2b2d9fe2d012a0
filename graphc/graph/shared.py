"""Variables whose value persists between calls and is shared between functions."""

from __future__ import annotations

import copy
from typing import Any

from graphc.forking import new_lock
from graphc.graph.stable import Rebuilt
from graphc.graph.trace import describe, user_trace
from graphc.graph.variable import TypeT, Variable


class Container(Rebuilt):
    """Holds a shared value on the host, on a device, or in step on both.

    ``resident`` is a device array with a ``to_host()`` method. Whichever of ``host`` and
    ``resident`` is out of date is ``None``. Functions hold ``lock`` for the whole of a call.
    """

    def __init__(self, value: Any) -> None:
        self.host: Any = value
        self.resident: Any = None
        self.lock = new_lock()
        self.lent = True
        """Whether the user may hold ``host`` too, so that it must be copied before a write."""

    @property
    def value(self) -> Any:
        """The value on the host, fetched from the device if that has the only copy."""
        with self.lock:
            if self.host is None and self.resident is not None:
                self.host = self.resident.to_host()
            return self.host

    @value.setter
    def value(self, value: Any) -> None:
        with self.lock:
            self.host, self.resident, self.lent = value, None, True

    @property
    def storage(self) -> tuple[object]:
        """Where Theano's libraries read the value."""
        return (self.value,)


class SharedVariable(Variable[TypeT]):
    """An implicit input of every function that uses it, which ``updates`` can change."""

    default_update: Any
    """If set, the update applied by each function that does not name one itself."""

    def __init__(
        self,
        name: str | None,
        type: TypeT,
        value: Any = None,
        strict: bool = False,
        allow_downcast: bool | None = None,
        container: Container | None = None,
    ) -> None:
        super().__init__(type, name=name)
        self.tag.trace = user_trace()
        self.strict = strict
        self.allow_downcast = allow_downcast
        self.container = container or Container(type.filter(value, strict, allow_downcast))

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        """Return a copy of the value, or with ``borrow`` possibly the value itself."""
        with self.container.lock:
            value = self.container.value
            if not borrow:
                return copy.deepcopy(value)
            self.container.value = value  # the caller may write to what it borrowed
            return value

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        """Store a copy of the value, or with ``borrow`` possibly the value itself."""
        try:
            value = self.type.filter(new_value, self.strict, self.allow_downcast)
        except (TypeError, ValueError) as error:
            error.add_note(f"while setting the shared variable {describe(self)}")
            raise
        with self.container.lock:
            self.container.value = value if borrow else copy.deepcopy(value)
            self.container.lent = borrow

    def zero(self, borrow: bool = False) -> None:
        """Set every element to zero."""
        value = self.get_value()
        value[...] = 0
        self.set_value(value, borrow=True)

    def clone(self) -> Any:
        """Return another variable for the same stored value."""
        twin = object.__new__(type(self))
        vars(twin).update(self.__getstate__())
        twin.tag = copy.copy(self.tag)
        return twin
