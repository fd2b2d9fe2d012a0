"""Names that Python, NumPy and SciPy have dropped since Theano's day."""

from __future__ import annotations

import collections
import collections.abc
import functools
import importlib.abc
import importlib.util
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from scipy import special

from graphc.compat import libraries

_NUMPY = {
    "float": float, "int": int, "complex": complex, "object": object, "str": str, "unicode": str,
    "float_": np.float64, "complex_": np.complex128, "string_": np.bytes_, "unicode_": np.str_,
    "Inf": np.inf, "Infinity": np.inf, "infty": np.inf, "PINF": np.inf, "NINF": -np.inf, "NaN": np.nan, "NAN": np.nan,
    "product": np.prod, "cumproduct": np.cumprod, "alltrue": np.all, "sometrue": np.any, "round_": np.round,
    "rank": np.ndim, "in1d": np.isin, "trapz": np.trapezoid, "asscalar": lambda a: a.item(),
    "asfarray": lambda a, dtype=float: np.asarray(a, dtype), "MachAr": lambda: np.finfo(float),
}  # fmt: skip

ArgSpec = collections.namedtuple("ArgSpec", "args varargs keywords defaults")


class _Casts:
    def __getitem__(self, dtype: Any) -> Callable[[Any], np.ndarray]:
        return lambda value: np.array(value).astype(dtype)


class _Tester:
    """NumPy's runner of nose tests, which packages made at import and seldom called."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def test(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("NumPy no longer runs tests; use pytest -p graphc.compat")

    bench = test


def _add(module: Any, **names: Any) -> None:
    vars(module).update({name: value for name, value in names.items() if name not in vars(module)})


_ON_IMPORT: dict[str, Callable[[Any], None]] = {
    "h5py": libraries.patch_h5py,
    "pandas": libraries.patch_pandas,
    "pymc3.backends.ndarray": libraries.patch_pymc3_traces,
    "pymc3.data": libraries.patch_pymc3_minibatch,
    "keras.utils.conv_utils": libraries.patch_keras_kernels,
    "scipy.misc": lambda module: _add(
        module, comb=special.comb, factorial=special.factorial, logsumexp=special.logsumexp
    ),
    "numpy.testing": lambda module: _add(module, Tester=_Tester),
    "scipy.signal": lambda module: _add(module, gaussian=module.windows.gaussian),
}


class _Patcher(importlib.abc.MetaPathFinder):
    """Patches each of the heavier modules when it is imported, so that none is imported in vain."""

    def __init__(self) -> None:
        self.waiting = dict(_ON_IMPORT)

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        patch = self.waiting.pop(fullname, None)
        spec: Any = patch and importlib.util.find_spec(fullname)
        if patch and spec:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                patch(module)

            spec.loader.exec_module, self.waiting[fullname] = execute_and_patch, patch
        return spec


def is_restored() -> bool:
    return any(isinstance(finder, _Patcher) for finder in sys.meta_path)


def restore() -> None:
    if is_restored():
        return
    _add(np, **_NUMPY, cast=_Casts())
    _add(collections, **{name: getattr(collections.abc, name) for name in collections.abc.__all__})
    _add(
        inspect,
        ArgSpec=ArgSpec,
        getargspec=lambda function: ArgSpec(*inspect.getfullargspec(function)[:4]),
    )
    sys.meta_path.insert(0, _Patcher())
    for name, patch in _ON_IMPORT.items():
        if name in sys.modules:
            patch(sys.modules[name])
