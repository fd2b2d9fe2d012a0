"""Sharing arrays with other libraries through DLPack, bfloat16 among them.

NumPy does all the work. It takes no bfloat16, so that passes through it as uint16.
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from graphc.bfloat import bfloat16, is_bfloat16

_UNSIGNED, _BFLOAT = 1, 4
_TENSOR_STARTS = {b"dltensor": 0, b"dltensor_versioned": 32}
"""For the name of each kind of capsule, the bytes before its tensor."""


class SupportsDLPack(Protocol):
    def __dlpack__(self, **options: object) -> object: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...


class _Tensor(ctypes.Structure):
    """The start of a ``DLTensor``."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def _tensor_in(capsule: object) -> _Tensor:
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    return _Tensor.from_address(address + _TENSOR_STARTS[name])


@dataclass
class _Relabelled:
    """Hands an array on, and changes the code of its dtype if that has 16 bits and the ``old`` one."""

    array: SupportsDLPack
    old: int
    new: int
    is_changed: bool = False

    def __dlpack__(self, **options: object) -> object:
        tensor = _tensor_in(capsule := self.array.__dlpack__(**options))
        if (tensor.code, tensor.bits) == (self.old, 16):
            tensor.code, self.is_changed = self.new, True
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.array.__dlpack_device__()


def from_dlpack(tensor: SupportsDLPack) -> np.ndarray:
    """Return a NumPy array that shares the memory of another library's tensor on the host."""
    array = np.from_dlpack(given := _Relabelled(tensor, _BFLOAT, _UNSIGNED))  # type: ignore[arg-type]
    return array.view(bfloat16()) if given.is_changed else array


def to_dlpack(array: np.ndarray) -> SupportsDLPack:
    """Return what another library's ``from_dlpack`` takes for an array, which may be of bfloat16."""
    if not is_bfloat16(array.dtype):
        return array  # type: ignore[return-value]
    return _Relabelled(array.view("uint16"), _UNSIGNED, _BFLOAT)  # type: ignore[arg-type]
