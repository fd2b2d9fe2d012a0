"""A function behind a plain C function pointer, in this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc.backends import registry
from graphc.compile import Function
from graphc.exporting.routines import Compiled
from graphc.exporting.signatures import FreeAxes, Sizes, signature_of

if TYPE_CHECKING:
    from scipy import LowLevelCallable

_ADDRESS, _DOUBLE, _DOUBLES = ctypes.c_void_p, ctypes.c_double, ctypes.POINTER(ctypes.c_double)
_OF_SCALAR, _OF_VECTOR = "double (double, void *)", "double (int, double *, void *)"
_SCIPY_SIGNATURES = {
    _OF_SCALAR: ("of_scalar", _DOUBLE, _DOUBLE),
    _OF_VECTOR: ("of_vector", _DOUBLE, ctypes.c_int, _DOUBLES),
    "int (double *, intptr_t, double *, void *)": (
        "of_window", ctypes.c_int, _DOUBLES, ctypes.c_ssize_t, _DOUBLES
    ),
}  # fmt: skip


class EntryPoint:
    """The C function ``int run(workspace, state, sizes..., inputs..., outputs...)``.

    It returns 0, or else a status that ``message`` explains. Each size is an ``int64_t``, and all
    else is a pointer. Arrays are dense and in C's order, and no output may overlap another array.
    The code stays in memory for as long as this object, or its ``ctypes``, is referred to.
    """

    def __init__(self, compiled: Compiled) -> None:
        self.compiled, self.loaded = compiled, compiled.linker.load(compiled.routine)

    @property
    def address(self) -> int:
        """The function pointer, as a number."""
        return self.loaded.address()

    @property
    def ctypes(self) -> Callable[..., int]:
        """The function pointer, as an object that Python and Numba can call."""
        routine = self.compiled.routine
        parameters = [ctypes.c_int64] * len(routine.bounds), [_ADDRESS] * routine.pointers
        kind = ctypes.CFUNCTYPE(ctypes.c_int, _ADDRESS, _ADDRESS, *itertools.chain(*parameters))
        vars(pointer := kind(self.address))["entry_point"] = self
        return pointer

    def workspace(self) -> np.ndarray:
        """Return a workspace, for one call at a time. It grows as needed, and is freed with the array."""
        return self.loaded.workspace()

    def state(self) -> np.ndarray:
        """Return a block of bytes with a copy of the shared values, which calls read and update."""
        return self.compiled.state.block()

    def store(self, state: np.ndarray) -> None:
        """Give the shared variables the values in a block of state."""
        self.compiled.state.store(state)

    def shapes(self, *sizes: int) -> list[tuple[int, ...]]:
        """Return the shape of each output, at these values of the free sizes."""
        if len(sizes) != len(names := list(self.compiled.signature.sizes)):
            raise TypeError(f"expected a number for each of the free sizes {names}, got {sizes}")
        status, lengths = self.loaded.shapes(sizes, self.compiled.routine.result_axes)
        if status:
            raise ValueError(f"{self.message(status)}: {dict(zip(names, sizes))}")
        return [tuple(lengths.pop(0) for _ in y.shape) for y in self.compiled.outputs]

    @functools.cached_property
    def _messages(self) -> list[str]:
        return self.compiled.messages()

    def message(self, status: int) -> str:
        """Say what a status means."""
        return self._messages[status if 0 <= status < len(self._messages) else -1]

    def low_level_callable(self, signature: str | None = None) -> LowLevelCallable:
        """Return a ``scipy.LowLevelCallable``, with the values that the shared variables have now.

        The function must map float64 inputs to one float64 number. They are read one after another
        from the callback's vector. By default the ``signature`` is one that ``scipy.integrate``
        takes; ``scipy.ndimage.generic_filter`` takes ``"int (double *, intptr_t, double *, void *)"``.
        """
        from scipy import LowLevelCallable

        compiled, inputs = self.compiled, self.compiled.signature.examples
        outputs = [(y.dtype, y.shape) for y in compiled.outputs]
        if outputs != [(np.dtype(float), ())] or any(x.dtype != float for x in inputs):
            raise TypeError("SciPy calls only functions from float64 inputs to one float64 number")
        if compiled.routine.bounds or compiled.fgraph.updates:
            raise TypeError("SciPy calls no function with free axes or updates")
        *starts, length = itertools.accumulate((x.size for x in inputs), initial=0)
        signature = signature or (_OF_SCALAR if length == 1 else _OF_VECTOR)
        if signature not in _SCIPY_SIGNATURES:
            raise ValueError(f"the signature must be one of {list(_SCIPY_SIGNATURES)}")
        name, *types = _SCIPY_SIGNATURES[signature]
        places, state = [*((1, 8 * start) for start in starts), (2, 0)], self.state()
        data = _ADDRESS(self.loaded.closure(state.ctypes.data, places, length))
        pointer = ctypes.CFUNCTYPE(*types, _ADDRESS)(self.loaded.callback(name))  # type: ignore[arg-type]
        vars(pointer).update(entry_point=self, state=state)
        return LowLevelCallable(pointer, data, signature)  # type: ignore[call-overload]


def entry_point(
    function: Function,
    examples: Sequence[object],
    *,
    free_axes: FreeAxes | None = None,
    sizes: Sizes | None = None,
) -> EntryPoint:
    """Compile a function into a C function that never takes the GIL.

    Any number of threads may call it at once, each with a workspace of its own. A call runs on its
    caller's thread alone. If a part of the function needs Python, this raises ``NeedsPythonError``.

    Args:
        function: What ``graphc.function`` returned.
        examples: A value for each input. Calls must bring arrays of the same shapes.
        free_axes: The axes whose lengths a call chooses, such as ``{"x": {0: "batch"}}``. An input
            is given by its name, position or variable. Axes of one name have one length.
        sizes: The lengths that each name may have, such as ``{"batch": range(1, 257)}``. By default
            they go from 1 to 65,536, or to 1,024 if there are two names.
    """
    signature = signature_of(function, examples, free_axes or {}, sizes or {})
    return EntryPoint(Compiled(function, signature, registry.linker()))
