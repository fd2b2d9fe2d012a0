"""The addresses of the OpenCL library's functions, which command lists call themselves."""

from __future__ import annotations

import ctypes
import functools
import sys


@functools.cache
def address_of(name: str) -> int:
    """Find a function as the dynamic linker did for PyOpenCL: a preloaded library comes first."""
    import pyopencl

    if sys.platform == "win32":
        libraries = [ctypes.WinDLL("OpenCL")]
    else:
        libraries = [ctypes.CDLL(None), ctypes.CDLL(pyopencl._cl.__file__)]
    function = next(getattr(library, name) for library in libraries if hasattr(library, name))
    return ctypes.cast(function, ctypes.c_void_p).value or 0
