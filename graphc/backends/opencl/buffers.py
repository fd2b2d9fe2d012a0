"""Buffers in an OpenCL device's memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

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


class PinnedBlock(NamedTuple):
    token: np.ndarray
    """A buffer's bytes, which stay mapped for as long as this array lives."""
