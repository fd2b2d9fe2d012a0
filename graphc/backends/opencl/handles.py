"""``pyopencl.array.Array`` at graphc's boundary, where it serves only as a handle to memory."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, TypeGuard

from graphc.backends.device import DeviceArray
from graphc.backends.opencl import discovery
from graphc.backends.opencl.buffers import OpenCLBuffer

if TYPE_CHECKING:
    from pyopencl.array import Array

    from graphc.backends.opencl.device import OpenCLDevice


def is_device_array(value: object) -> TypeGuard[Array]:
    """Nothing can be one before PyOpenCL's arrays are imported, which is slow."""
    return isinstance(value, getattr(sys.modules.get("pyopencl.array"), "Array", ()))


def to_handle(array: DeviceArray) -> Array:
    import pyopencl.array

    memory = array.memory
    assert isinstance(memory, OpenCLBuffer)
    device, item = memory.device, array.dtype.itemsize
    queue = device.queue
    # The buffer leaves the pool for good: views of the handle keep only the buffer alive.
    device.pool.disown(memory)
    strides = tuple(stride * item for stride in array.strides)
    handle = pyopencl.array.Array(
        queue,
        array.shape,
        array.dtype,
        data=memory.buffer,
        offset=array.offset * item,
        strides=strides,
    )
    handle.add_event(device.cl.enqueue_marker(queue))
    return handle


def from_handle(handle: Array, device: OpenCLDevice) -> DeviceArray:
    """View a handle's memory, once the work that writes it has finished."""
    item = handle.dtype.itemsize
    if (
        any(distance % item for distance in (handle.offset, *handle.strides))
        or not handle.dtype.isnative
    ):
        raise TypeError("a device array must have native byte order, and offsets of whole elements")
    handle.finish()
    for queue in (handle.queue, device.unordered_queue):
        if queue is not None and queue != device.queue:
            queue.finish()
    data = handle.base_data
    strides = tuple(stride // item for stride in handle.strides)
    return DeviceArray(
        device.allocate(0) if data is None else OpenCLBuffer(device, data),
        handle.dtype,
        tuple(handle.shape),
        strides,
        handle.offset // item,
    )


def device_of(handles: list[Array]) -> OpenCLDevice:
    """Return the one device that holds all the arrays."""
    found = list(dict.fromkeys(discovery.holder_of(handle) for handle in handles))
    if len(found) > 1:
        raise ValueError(
            f"the operands are on different devices, {found[0].info} and {found[1].info}; move one with to_device"
        )
    return found[0]
