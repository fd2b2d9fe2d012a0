"""``matrix``, ``fmatrix``, ``fmatrices`` and their kin: new input variables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphc.tensor.type import TensorType

_PREFIXES = {
    "b": "int8", "w": "int16", "i": "int32", "l": "int64",
    "f": "float32", "d": "float64", "c": "complex64", "z": "complex128",
}  # fmt: skip

_KINDS = {
    "scalar": (),
    "vector": (False,),
    "matrix": (False, False),
    "row": (True, False),
    "col": (False, True),
    **{f"tensor{ndim}": (False,) * ndim for ndim in range(3, 8)},
}


def tensor(
    dtype: Any = None, broadcastable: Any = None, name: str | None = None, *, shape: Any = None
) -> Any:
    """Make a variable. Give either which axes are ``broadcastable``, or a static ``shape``."""
    return TensorType(dtype, broadcastable, shape=shape)(name)


def _of_any_dtype(kind: str) -> Callable[..., Any]:
    def make(name: str | None = None, dtype: Any = None, *, shape: Any = None) -> Any:
        if shape is None:
            return tensor(dtype, _KINDS[kind], name)
        if len(shape) != len(_KINDS[kind]):
            raise ValueError(f"a {kind} has {len(_KINDS[kind])} axes, got shape={shape}")
        return tensor(dtype, name=name, shape=shape)

    make.__name__, make.__doc__ = kind, f"Make a {kind}, by default of dtype ``config.floatX``."
    return make


def _several(single: Callable[..., Any]) -> Callable[..., Any]:
    def make(*names: Any) -> Any:
        """Make one variable for each name, for each letter of one name, or as many as a count."""
        if len(names) == 1 and isinstance(names[0], int):
            return [single() for _ in range(names[0])]
        made = [single(name) for name in (names[0] if len(names) == 1 else names)]
        return made[0] if len(made) == 1 else made

    return make


def _all_constructors() -> dict[str, Any]:
    table: dict[str, Any] = {}
    for kind, pattern in _KINDS.items():
        table[kind] = _of_any_dtype(kind)
        table.update({p + kind: TensorType(dtype, pattern) for p, dtype in _PREFIXES.items()})
    plurals = {f"{name}s".replace("matrixs", "matrices"): _several(f) for name, f in table.items()}
    return table | plurals


CONSTRUCTORS = _all_constructors()
