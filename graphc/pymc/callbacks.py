"""A model's functions behind the two C signatures that nutpie calls."""

from __future__ import annotations

import ctypes
import itertools
import math
import threading
from collections.abc import Callable, Sequence

import numpy as np
import pytensor

from graphc.errors import NeedsPythonError
from graphc.exporting import EntryPoint, entry_point
from graphc.pytensor import compiled

Shapes = Sequence[tuple[int, ...]]

_ADDRESS, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_ACCEPTED, _REJECTED = 0, 1
_NOWHERE, _POSITION, _RESULTS, _VALUE = range(4)
"""The arrays of a callback, as ``Loaded.closure`` numbers them."""


def _starts(shapes: Shapes) -> list[int]:
    """Return where each array starts in a flat vector of them all, and last its length."""
    return list(itertools.accumulate(map(math.prod, shapes), initial=0))


def _places(array: int, shapes: Shapes) -> list[tuple[int, int]]:
    return [(array, 8 * start) for start in _starts(shapes)[:-1]]


def _vector_at(address: int, length: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_double * length).from_address(address)))


class Callback:
    """One function, with the data that the model has now. nutpie calls its ``address``.

    That is native code where the function has an entry point, and else ``reason`` says why not.
    """

    def __init__(self, function: pytensor.compile.Function, point: Sequence[np.ndarray]) -> None:
        self.function, self.point = function, point
        self.starts = _starts([x.shape for x in point])
        self.data = [x.storage[0] for x in function.input_storage[len(point) :]]
        self.has_updates = any(x.update is not None for x in function.maker.expanded_inputs)
        self.lock, self.errors = threading.Lock(), list[BaseException]()
        self.entry: EntryPoint | None = None
        self.reason, self.address, self.closure = "", 0, 0
        try:
            entry = entry_point(compiled(function), [*point, *self.data])
        except NeedsPythonError as refusal:
            self.reason = str(refusal)
        else:
            if any(position < len(point) for position in entry.compiled.pinned):
                self.reason = "a size in the model follows from a free variable"
            else:
                self.entry = entry

    def evaluate(self, values: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        if not self.has_updates:
            return self.function.vm.jit_fn(*values, *self.data)
        with self.lock:
            return self.function(*values)

    def _results_at(self, position: int) -> list[np.ndarray]:
        vector, bounds = _vector_at(position, self.starts[-1]), itertools.pairwise(self.starts)
        values = [vector[a:b].reshape(x.shape) for x, (a, b) in zip(self.point, bounds)]
        return [np.ravel(y) for y in self.evaluate(values)]

    def _bind_native(self, name: str, results: Sequence[tuple[int, int]]) -> None:
        assert self.entry is not None
        data = self.entry.compiled.signature.examples[len(self.point) :]
        places = _places(_POSITION, [x.shape for x in self.point])
        places += [*((_NOWHERE, x.ctypes.data) for x in data), *results]
        self.closure = self.entry.loaded.closure(0, places, self.starts[-1])
        self.address = self.entry.loaded.callback(name)

    def _bind_python(self, body: Callable[..., int], on_error: int, *parameters: type) -> None:
        """An error is kept until the sampler ends, which it then soon does. Told of one, it panics."""

        def guarded(*arguments: int) -> int:
            try:
                return on_error if self.errors else body(*arguments)
            except BaseException as error:
                self.errors.append(error)
                return on_error

        self.pointer = ctypes.CFUNCTYPE(ctypes.c_int64, *parameters)(guarded)
        self.address = ctypes.cast(self.pointer, _ADDRESS).value or 0


class Density(Callback):
    def __init__(self, function: pytensor.compile.Function, point: Sequence[np.ndarray]) -> None:
        super().__init__(function, point)
        if self.entry:
            self._bind_native(
                "density", [(_VALUE, 0), *_places(_RESULTS, [x.shape for x in point])]
            )
        else:
            self._bind_python(self._write, _REJECTED, _SIZE, *[_ADDRESS] * 4)

    def _write(self, length: int, position: int, gradient: int, value: int, _: int) -> int:
        _vector_at(value, 1)[:], *parts = results = self._results_at(position)
        np.concatenate(parts, out=_vector_at(gradient, length))
        return _ACCEPTED if all(np.isfinite(y).all() for y in results) else _REJECTED


class Expansion(Callback):
    def __init__(self, function: pytensor.compile.Function, point: Sequence[np.ndarray]) -> None:
        super().__init__(function, point)
        if self.entry:
            self.shapes = self.entry.shapes()
            self._bind_native("expansion", _places(_RESULTS, self.shapes))
        else:
            self.shapes = [np.shape(y) for y in self.evaluate(point)]
            self._bind_python(self._write, _ACCEPTED, _SIZE, _SIZE, *[_ADDRESS] * 3)
        self.length = _starts(self.shapes)[-1]

    def _write(self, _: int, count: int, position: int, values: int, data: int) -> int:
        np.concatenate(self._results_at(position), out=_vector_at(values, count))
        return _ACCEPTED
