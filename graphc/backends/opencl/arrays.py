"""Arrays in a device's own memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.backends.strided import Strided, dense_strides


class Allocation:
    """A buffer, and the device that it is on. A pooled one is free when nothing refers to this."""

    def __init__(self, device: Any, buffer: Any) -> None:
        self.device, self.buffer = device, buffer


class DeviceBlock:
    """Device memory, as a pool or a plan holds it."""

    def __init__(self, device: Any, buffer: Any) -> None:
        self.buffer, self.token = buffer, Allocation(device, buffer)

    def buffer_for(self, device: Any) -> Any:
        return self.buffer


class DeviceArray(Strided[Allocation]):
    __slots__ = ()

    @classmethod
    def from_host(cls, device: Any, array: np.ndarray) -> DeviceArray:
        _, allocation = device.pool.take(array.nbytes)
        if array.size:
            device.upload(allocation.buffer, 0, np.ascontiguousarray(array))
        return cls(allocation, array.dtype, array.shape, dense_strides(array.shape))

    def to_host(self) -> np.ndarray:
        low, high = self.span()
        flat = np.empty(high - low, self.dtype)
        if self.size:
            self.memory.device.download(self.memory.buffer, low, flat)
        array = self.view(self.shape, self.strides, -low).array_in(flat)
        return array if self.is_dense(self.order()) else array.copy()

    def __deepcopy__(self, memo: Any) -> DeviceArray:
        low, high = self.span()
        device, item = self.memory.device, self.dtype.itemsize
        _, allocation = device.pool.take((high - low) * item)
        if self.size:
            device.copy(allocation.buffer, self.memory.buffer, low * item, (high - low) * item)
        return DeviceArray(allocation, self.dtype, self.shape, self.strides, self.offset - low)
