"""A function's shared values as one block of bytes: a tag, and then each array on a cache line."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np

from graphc.exporting.signatures import Parameter, tensor_type
from graphc.graph import SharedVariable
from graphc.graph.trace import describe

_CACHE_LINE = 64


class StateLayout:
    def __init__(self, variables: Sequence[SharedVariable]) -> None:
        self.variables, self.starts, self.nbytes = variables, list[int](), _CACHE_LINE
        self.parameters = list[Parameter]()
        for x in variables:
            dtype, value = tensor_type(x).numpy_dtype, np.asarray(x.container.value)
            self.parameters.append(Parameter(x.name, dtype, value.shape))
            self.starts.append(self.nbytes)
            self.nbytes += value.nbytes + -value.nbytes % _CACHE_LINE
        layout = repr([(x.name, x.dtype.str, x.shape) for x in self.parameters])
        digest = hashlib.sha256(layout.encode()).digest()
        self.tag = (int.from_bytes(digest[:7]) | 1) * bool(variables)
        """It tells a block of this layout from any other."""

    def arrays_in(self, block: np.ndarray) -> list[np.ndarray]:
        if block.nbytes != self.nbytes or block[:8].view("int64")[0] != self.tag:
            raise ValueError("this state is not one of this function's")
        pairs = zip(self.parameters, self.starts)
        return [np.ndarray(x.shape, x.dtype, block, start) for x, start in pairs]  # type: ignore[arg-type]

    def block(self) -> np.ndarray:
        """Return a new block with the values that the shared variables have now."""
        block = np.zeros(self.nbytes, "uint8")
        block[:8].view("int64")[0] = self.tag
        for x, array in zip(self.variables, self.arrays_in(block)):
            with x.container.lock:
                if (value := np.asarray(x.container.value)).shape != array.shape:
                    raise ValueError(f"{describe(x)} no longer has the shape {array.shape}")
                array[...] = value
        return block

    def store(self, block: np.ndarray) -> None:
        for x, array in zip(self.variables, self.arrays_in(block)):
            x.set_value(array)
