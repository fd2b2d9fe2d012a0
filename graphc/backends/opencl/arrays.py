"""Arrays in a device's own memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphc.backends.ir.strided import Strided, dense_strides

if TYPE_CHECKING:
    import pyopencl as cl

    from graphc.backends.opencl.device import Device


class DeviceMemory:
    """A buffer, and the device that it is on. A pooled one is free when nothing refers to this."""

    def __init__(self, device: Device, buffer: cl.Buffer) -> None:
        self.device, self.buffer = device, buffer


class DeviceBlock:
    """Device memory, as a pool or a program holds it."""

    def __init__(self, device: Device, buffer: cl.Buffer) -> None:
        self.buffer, self.token = buffer, DeviceMemory(device, buffer)

    def buffer_for(self, device: Device) -> cl.Buffer:
        return self.buffer


class DeviceArray(Strided[DeviceMemory]):
    __slots__ = ()

    @classmethod
    def from_host(cls, device: Device, array: np.ndarray) -> DeviceArray:
        _, memory = device.pool.take(array.nbytes)
        if array.size:
            device.upload(memory.buffer, 0, np.ascontiguousarray(array))
        return cls(memory, array.dtype, array.shape, dense_strides(array.shape))

    def to_host(self) -> np.ndarray:
        low, high = self.span()
        flat = np.empty(high - low, self.dtype)
        if self.size:
            self.memory.device.download(self.memory.buffer, low, flat)
        array = self.view(self.shape, self.strides, -low).array_in(flat)
        return array if self.is_dense(self.order()) else array.copy()

    def __deepcopy__(self, memo: object) -> DeviceArray:
        low, high = self.span()
        device, item = self.memory.device, self.dtype.itemsize
        _, memory = device.pool.take((high - low) * item)
        if self.size:
            device.copy(memory.buffer, self.memory.buffer, low * item, (high - low) * item)
        return DeviceArray(memory, self.dtype, self.shape, self.strides, self.offset - low)
