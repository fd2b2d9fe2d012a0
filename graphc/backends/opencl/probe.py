"""Lists OpenCL devices, or tries one. Run as a script, so that a broken runtime kills only that.

It imports nothing of graphc's, and prints one line of JSON.
"""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyopencl as cl

_SETTINGS = {"POCL_DEVICES": "basic pthread", "POCL_SIGFPE_HANDLER": "0"}
_CPU, _GPU = 2, 4
# Like a kernel, it passes vectors of 512 bits between its own functions.
_TRIAL = """
#define ROOTS(x) sqrt(x.s0), sqrt(x.s1), sqrt(x.s2), sqrt(x.s3)
__attribute__((noinline)) float16 formula(float16 x) {
    return (float16)(ROOTS(x.lo.lo), ROOTS(x.lo.hi), ROOTS(x.hi.lo), ROOTS(x.hi.hi)) / (x + 1) - x;
}
kernel void trial(global float *numbers) {
    global float *own = numbers + 16 * get_global_id(0);
    union { float16 v; float lane[16]; } x;
    for (int k = 0; k < 16; k++) x.lane[k] = own[k];
    x.v = get_global_size(0) == NEVER ? (float16)(0) : formula(x.v);
    for (int k = 0; k < 16; k++) own[k] = x.lane[k];
}
"""


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, and for good from the threads and programs it starts.

    PoCL aborts the process if its linker is killed. It also puts in handlers of its own, which
    delete the files that it is writing; Python's are put back.
    """
    names = [name for name in ("SIGUSR1", "SIGUSR2", "SIGINT") if hasattr(signal, name)]
    handlers = {signal.Signals[name]: signal.getsignal(signal.Signals[name]) for name in names}
    with contextlib.ExitStack() as undo:
        if hasattr(signal, "pthread_sigmask"):
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        for number, handler in handlers.items():
            is_pythons = handler not in (None, signal.SIG_DFL)
            if is_pythons and threading.current_thread() is threading.main_thread():
                undo.callback(signal.signal, number, handler)
        yield


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    """Ask PoCL for its single-threaded device too."""
    added = {name: value for name, value in _SETTINGS.items() if name not in os.environ}
    os.environ.update(added)
    try:
        with uninterrupted():
            yield
    finally:
        for name in added:
            del os.environ[name]


def is_serial_twin(device: cl.Device) -> bool:
    return "Portable" in device.platform.name and device.name.startswith(("basic", "cpu-minimal"))


def load_platforms() -> list[tuple[list[cl.Device], cl.Device | None]]:
    """Return each platform's devices, and apart from them any that runs on the calling thread."""
    with _loading():
        import pyopencl as cl

        found, platforms = [], []
        with contextlib.suppress(cl.Error):  # having none is reported as an error
            platforms = cl.get_platforms()
        for platform in platforms:
            devices = []
            with contextlib.suppress(cl.Error):
                devices = platform.get_devices()
            twins = [device for device in devices if is_serial_twin(device)]
            found.append(([d for d in devices if d not in twins] or twins, next(iter(twins), None)))
        return found


def _kind(device: cl.Device) -> str:
    """A simulator may claim to be of every kind; it then counts as a CPU."""
    if device.type & _CPU:
        return "cpu"
    return "gpu" if device.type & _GPU else "other"


def describe(device: cl.Device) -> dict[str, Any]:
    return {
        "name": device.name.strip(),
        "platform": f"{device.platform.name}, {' '.join(device.platform.version.split())}",
        "driver": device.driver_version,
        "kind": _kind(device),
        "fp64": "cl_khr_fp64" in device.extensions,
    }


def listing(
    platforms: list[tuple[list[cl.Device], cl.Device | None]],
) -> list[list[dict[str, Any]]]:
    return [[describe(device) for device in devices] for devices, _ in platforms]


def _works(device: cl.Device) -> bool:
    """Build and run a kernel. Return whether it worked on the host's own memory, with no mapping."""
    import numpy as np
    import pyopencl as cl

    context = cl.Context([device])
    queue, flags = cl.CommandQueue(context), cl.mem_flags
    # With a number of its own in it, no cache of the runtime's holds this program.
    program = cl._cl._Program(context, _TRIAL.replace("NEVER", str(secrets.randbits(60) + 1000)))
    program._build(b"", [device])
    kernel = cl.Kernel(program, "trial")
    first, second = np.linspace(1.1, 2.9, 128, dtype="float32").reshape(2, 64)

    def run(buffer: cl.Buffer) -> None:
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, (4,), (1,)).wait()

    def is_right(result: np.ndarray, x: np.ndarray) -> bool:
        return np.allclose(result, np.sqrt(x) / (x + 1) - x, 1e-4)

    copy = first.copy()
    run(own := cl.Buffer(context, flags.READ_WRITE | flags.COPY_HOST_PTR, hostbuf=copy))
    cl.enqueue_copy(queue, copy, own)
    if not is_right(copy, first):
        raise RuntimeError("a trial kernel gave a wrong result")
    # A runtime may work on a copy of memory that is not aligned, and take that copy only once.
    room = np.zeros(2048, "float32")
    data = room[-room.ctypes.data % 4096 // 4 + 1 :][:64]
    with contextlib.suppress(cl.Error):
        shared = cl.Buffer(context, flags.READ_WRITE | flags.USE_HOST_PTR, hostbuf=data)
        outcomes = []
        for x in (first, second):
            data[:] = x
            run(shared)
            outcomes.append(is_right(data, x))
        return all(outcomes)
    return False


def main(arguments: list[str]) -> None:
    """With no arguments, list; with a platform's and a device's number and its description, try."""
    platforms = load_platforms()
    answer: Any = listing(platforms)
    if arguments:
        number, position, facts = map(json.loads, arguments)
        if number >= len(answer) or answer[number][position : position + 1] != [facts]:
            sys.exit("it is no longer there")
        answer = _works(platforms[number][0][position])
    print("\n" + json.dumps(answer))


if __name__ == "__main__":
    main(sys.argv[1:])
