"""Lists OpenCL devices, or tries one. Run as a script, so that a broken runtime kills only that.

It imports nothing of graphc's, and prints one line of JSON.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

_SETTINGS = {"POCL_DEVICES": "basic pthread", "POCL_SIGFPE_HANDLER": "0"}
_CPU, _GPU = 2, 4
_TEST = (
    "kernel void k(global float8 *x) { x[get_global_id(0)] = x[get_global_id(0)] * 2.0f + 1.0f; }"
)


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    """Ask PoCL for its single-threaded device too, and undo its changes to signal handlers."""
    added = {name: value for name, value in _SETTINGS.items() if name not in os.environ}
    numbers = [
        getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2", "SIGINT") if hasattr(signal, name)
    ]
    handlers = {number: signal.getsignal(number) for number in numbers}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
        for number, handler in handlers.items():
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)


def is_serial_twin(device: Any) -> bool:
    return "Portable" in device.platform.name and device.name.startswith(("basic", "cpu-minimal"))


def load_platforms() -> list[tuple[list[Any], Any]]:
    """Return each platform's devices, and apart from them any that runs on the calling thread."""
    with _loading():
        import pyopencl as cl

        found = []
        for platform in cl.get_platforms():
            devices = []
            with contextlib.suppress(cl.Error):
                devices = platform.get_devices()
            twins = [device for device in devices if is_serial_twin(device)]
            found.append(([d for d in devices if d not in twins] or twins, next(iter(twins), None)))
        return found


def _kind(device: Any) -> str:
    """A simulator may claim to be of every kind; it then counts as a CPU."""
    if device.type & _CPU:
        return "cpu"
    return "gpu" if device.type & _GPU else "other"


def describe(device: Any) -> dict[str, Any]:
    return {
        "name": device.name.strip(),
        "platform": f"{device.platform.name}, {' '.join(device.platform.version.split())}",
        "driver": device.driver_version,
        "kind": _kind(device),
        "fp64": "cl_khr_fp64" in device.extensions,
    }


def _works(device: Any) -> bool:
    """Run a kernel. Return whether it ran on the host's own memory, with no copy or mapping."""
    import numpy as np
    import pyopencl as cl

    context = cl.Context([device])
    queue, flags = cl.CommandQueue(context), cl.mem_flags
    program = cl._cl._Program(context, _TEST)
    program._build(b"", [device])
    room = np.zeros(2048, "float32")
    start = -room.ctypes.data % 4096 // 4
    data = room[start : start + 64]
    buffer = cl.Buffer(context, flags.READ_WRITE | flags.USE_HOST_PTR, hostbuf=data)
    kernel = cl.Kernel(program, "k")
    kernel.set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(queue, kernel, (8,), (1,)).wait()
    shares, copy = bool((data == 1).all()), np.empty_like(data)
    cl.enqueue_copy(queue, copy, buffer)
    if not (copy == 1).all():
        raise RuntimeError("a test kernel gave a wrong result")
    return shares


def main(arguments: list[str]) -> None:
    platforms = load_platforms()
    if arguments:
        answer: Any = _works(platforms[int(arguments[0])][0][int(arguments[1])])
    else:
        answer = [[describe(device) for device in devices] for devices, _ in platforms]
    print("\n" + json.dumps(answer))


if __name__ == "__main__":
    main(sys.argv[1:])
