"""The methods through which NumPy hands a call over to a variable."""

from __future__ import annotations

import dis
import importlib
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from types import FrameType

import numpy as np
from numpy.typing import DTypeLike

from graphc.graph import Variable


def boxed(item: object) -> np.ndarray:
    """Return an array of no axes whose element is the object."""
    box = np.empty((), object)
    box[()] = item
    return box


def _is_at_an_operator(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"


class FunctionProtocol:
    """Lets ``np.dot(x, y)`` build a graph."""

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Collection[type],
        arguments: Sequence[object],
        options: Mapping[str, object],
    ) -> object:
        if not all(issubclass(kind, (Variable, np.ndarray)) for kind in types):
            return NotImplemented
        # The tables are built on tensor variables, so they are looked up when called.
        functions = importlib.import_module("graphc.tensor.dispatch.functions")
        return functions.call(function, arguments, options)


class ArrayProtocols(FunctionProtocol):
    """Also lets ``np.exp(x)`` and ``array * x`` build graphs, and refuses to become an array."""

    __array_priority__ = 1000

    @property
    def ndim(self) -> int:
        raise NotImplementedError

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> object:
        # `array += x` rebinds the name to a graph. NumPy presents it just as it does
        # `np.add(array, x, out=array)`, whose caller would go on with the old numbers.
        if "out" in options and _is_at_an_operator(sys._getframe(1)):
            del options["out"]
        ufuncs = importlib.import_module("graphc.tensor.dispatch.ufuncs")
        return ufuncs.call(ufunc, method, inputs, options)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        """NumPy takes any object for one element, which is true only of a scalar.

        With ``dtype=object``, an array is asked for as a mere container.
        """
        is_element = self.ndim == 0 if dtype is None else np.dtype(dtype) == object
        if is_element:
            return boxed(self)
        raise TypeError(
            f"{self} is symbolic, and cannot become a NumPy array. Use the functions in "
            "graphc.tensor on it, T.stack on a list of variables, or .eval() for its numbers"
        )
