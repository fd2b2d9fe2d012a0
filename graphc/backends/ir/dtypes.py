"""The element types of kernels, and what the back half needs to know of each."""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass

import numpy as np

from graphc.bfloat import bfloat16


class DTypeKind(enum.IntEnum):  # a plain Enum hashes in Python
    BOOL, SIGNED, UNSIGNED, FLOAT, COMPLEX = range(1, 6)


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """There is one object for each, so compare with ``is``. Get it from a constant or from ``of``."""

    name: str
    kind: DTypeKind
    bits: int
    _stored: DType | None = None
    _loaded: DType | None = None

    def __post_init__(self) -> None:
        _KNOWN[self.name] = self
        if self.name != "bfloat16":  # which NumPy does not know yet
            _KNOWN.setdefault(self.numpy, self)
        _KNOWN.setdefault((self.kind, self.bits), self)

    @staticmethod
    def of(dtype: str | np.dtype) -> DType:
        return _KNOWN.get(dtype) or _KNOWN[str(dtype)]

    @staticmethod
    def sized(kind: DTypeKind, bits: int) -> DType:
        return _KNOWN[kind, bits]

    @property
    def itemsize(self) -> int:
        return self.bits // 8

    @property
    def stored(self) -> DType:
        """What memory holds it as."""
        return self._stored or self

    @property
    def loaded(self) -> DType:
        """What a kernel computes it as."""
        return self._loaded or self

    @functools.cached_property
    def numpy(self) -> np.dtype:
        if self.name == "bfloat16":
            return bfloat16()
        return np.dtype("int64" if self.name == "index" else self.name)

    @property
    def is_float(self) -> bool:
        return self.kind is DTypeKind.FLOAT

    @property
    def is_half(self) -> bool:
        return self.is_float and self.bits == 16

    @property
    def is_signed(self) -> bool:
        """Whether it is a signed integer."""
        return self.kind is DTypeKind.SIGNED

    @property
    def is_complex(self) -> bool:
        return self.kind is DTypeKind.COMPLEX

    @property
    def is_exact(self) -> bool:
        return not (self.is_float or self.is_complex)

    @property
    def wraps(self) -> bool:
        """Whether it is an integer whose overflow wraps around."""
        return self.is_exact and self is not BOOL and self is not INDEX

    @property
    def needs_fp64(self) -> bool:
        return self is FLOAT64 or self is COMPLEX128

    def __reduce__(self) -> tuple[object, ...]:
        return DType.of, (self.name,)

    def __repr__(self) -> str:
        return self.name


_KNOWN: dict[object, DType] = {}
_WIDTHS = 8, 16, 32, 64

INT8, INT16, INT32, INT64 = (DType(f"int{n}", DTypeKind.SIGNED, n) for n in _WIDTHS)
UINT8, UINT16, UINT32, UINT64 = (DType(f"uint{n}", DTypeKind.UNSIGNED, n) for n in _WIDTHS)
FLOAT32, FLOAT64 = (DType(f"float{n}", DTypeKind.FLOAT, n) for n in (32, 64))
COMPLEX64, COMPLEX128 = (DType(f"complex{n}", DTypeKind.COMPLEX, n) for n in (64, 128))
FLOAT16 = DType("float16", DTypeKind.FLOAT, 16, _loaded=FLOAT32)
BFLOAT16 = DType("bfloat16", DTypeKind.FLOAT, 16, _loaded=FLOAT32)
BOOL = DType("bool", DTypeKind.BOOL, 8, _stored=INT8)
INDEX = DType("index", DTypeKind.SIGNED, 64)
"""A signed integer that never overflows, so a kernel may hold it in fewer bits."""
