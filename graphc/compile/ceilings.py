"""The best rates that graphc reaches where a function runs, to hold its kernels against."""

from __future__ import annotations

import functools
import timeit
from collections.abc import Callable

import numpy as np

from graphc.graph import Variable
from graphc.tensor import dot
from graphc.tensor.variable import shared

_BEYOND_CACHES, _ORDER, _TRIES = 1 << 25, 960, 4
Compiler = Callable[[Variable], Callable[[], object]]


class Ceilings:
    """Each is measured when it is first asked for."""

    def __init__(self, compiler: Compiler) -> None:
        self.compiler, self.peaks = compiler, dict[str, float]()

    def _rate(self, amount: int, work: Variable) -> float:
        return amount / min(timeit.repeat(self.compiler(work), number=1, repeat=_TRIES))

    @functools.cached_property
    def bandwidth(self) -> float:
        """The bytes a second of reading a long vector."""
        vector = np.ones(_BEYOND_CACHES, "int32")
        return self._rate(vector.nbytes, (shared(vector, borrow=True) ^ 1).max())

    def peak(self, dtype: str) -> float:
        """The operations a second of a large product."""
        wide = "float64" if dtype == "float64" else "float32"
        if wide not in self.peaks:
            matrix = shared(np.ones((_ORDER, _ORDER), wide))
            self.peaks[wide] = self._rate(2 * _ORDER**3, dot(matrix, matrix).max())
        return self.peaks[wide]
