"""``pyopencl.array.Array`` at graphc's boundary, where it serves only as a handle to memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphc.backends.opencl.arrays import DeviceArray, DeviceMemory

if TYPE_CHECKING:
    from pyopencl.array import Array

    from graphc.backends.opencl.device import Device


def to_handle(array: DeviceArray) -> Array:
    import pyopencl.array

    device, item = array.memory.device, array.dtype.itemsize
    queue = device.queue_for()
    # The buffer leaves the pool for good: views of the handle keep only the buffer alive.
    device.pool.disown(array.memory)
    strides = tuple(stride * item for stride in array.strides)
    handle = pyopencl.array.Array(
        queue,
        array.shape,
        array.dtype,
        data=array.memory.buffer,
        offset=array.offset * item,
        strides=strides,
    )
    handle.add_event(device.cl.enqueue_marker(queue))
    return handle


def from_handle(handle: Array, device: Device) -> DeviceArray:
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
    buffer = handle.base_data if handle.base_data is not None else device.placeholder
    strides = tuple(stride // item for stride in handle.strides)
    return DeviceArray(
        DeviceMemory(device, buffer),
        handle.dtype,
        tuple(handle.shape),
        strides,
        handle.offset // item,
    )


def device_of(handles: list[Array]) -> Device:
    """Return the one device that holds all the arrays."""
    from graphc.backends.opencl import discovery

    found = list(dict.fromkeys(discovery.holder_of(handle) for handle in handles))
    if len(found) > 1:
        raise ValueError(
            f"the operands are on different devices, {found[0].info} and {found[1].info}; move one with to_device"
        )
    return found[0]
