"""Buffers in an OpenCL device's memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from graphc.backends.device import Buffer

if TYPE_CHECKING:
    import pyopencl as cl

    from graphc.backends.opencl.device import OpenCLDevice


class OpenCLBuffer(Buffer):
    device: OpenCLDevice

    def __init__(self, device: OpenCLDevice, buffer: cl.Buffer) -> None:
        self.device, self.buffer, self.handle = device, buffer, buffer.int_ptr


class PooledBuffer(NamedTuple):
    token: OpenCLBuffer
