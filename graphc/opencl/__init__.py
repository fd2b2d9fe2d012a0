"""OpenCL devices, arrays in their memory, and the user's own kernels."""

from typing import Any

from graphc.backends.cache import cache
from graphc.backends.opencl.discovery import devices
from graphc.opencl.arrays import elementwise_kernel, get_array_module, to_device, to_host
from graphc.opencl.kernel_op import KernelOp
from graphc.opencl.runtime import current_device, is_available, runtime_info, use_device


def __getattr__(name: str) -> Any:
    if name != "available":
        raise AttributeError(f"module 'graphc.opencl' has no attribute {name!r}")
    return is_available()
