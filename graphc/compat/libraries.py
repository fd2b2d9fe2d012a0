"""Patches for libraries that count on behaviour which NumPy, pandas and h5py have dropped."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


class _Text(str):
    """What h5py 2 returned as bytes and h5py 3 returns as text; it serves as either."""

    __slots__ = ()

    def decode(self, *_: Any) -> str:
        return str(self)


def _decodable(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.shape == (0,):
        return []  # NumPy no longer lets an empty array be tested for truth
    if (
        isinstance(value, np.ndarray)
        and value.dtype == object
        and all(type(x) is str for x in value.flat)
    ):
        return np.char.encode(value.astype(str), "utf-8")
    return _Text(value) if type(value) is str else value


def patch_h5py(h5py: Any) -> None:
    read = h5py.AttributeManager.__getitem__
    h5py.AttributeManager.__getitem__ = lambda self, name: _decodable(read(self, name))


def patch_pandas(pandas: ModuleType) -> None:
    """pandas 2 dropped ``iteritems``, which PyMC3's formulas call."""
    for kind in (pandas.Series, pandas.DataFrame):
        kind.iteritems = kind.items


def patch_pymc3_traces(module: ModuleType) -> None:
    """Metropolis reports arrays of one element, which NumPy no longer stores as a number."""
    record = module.NDArray.record

    def record_numbers(
        self: object, point: object, sampler_stats: Sequence[Mapping[str, object]] | None = None
    ) -> None:
        numbers = sampler_stats and [
            {
                name: x.item() if isinstance(x, np.ndarray) and x.size == 1 else x
                for name, x in stats.items()
            }
            for stats in sampler_stats
        ]
        record(self, point, numbers)

    module.NDArray.record = record_numbers


def patch_pymc3_minibatch(module: ModuleType) -> None:
    """It indexes with a list of slices, where NumPy now needs a tuple."""
    make_slices = module.Minibatch.make_static_slices

    def make_key(user_size: object) -> object:
        key = make_slices(user_size)
        return tuple(key) if isinstance(key, list) else key

    module.Minibatch.make_static_slices = staticmethod(make_key)


def patch_keras_kernels(module: ModuleType) -> None:
    """Keras flips the weights that another backend saved by a list of slices too."""

    def convert_kernel(kernel: ArrayLike) -> np.ndarray:
        weights = np.asarray(kernel)
        if not 3 <= weights.ndim <= 5:
            raise ValueError(f"a kernel has 3 to 5 dimensions, got the shape {weights.shape}")
        return np.flip(weights, tuple(range(weights.ndim - 2))).copy()

    vars(module)["convert_kernel"] = convert_kernel
