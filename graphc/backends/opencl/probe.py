"""Lists OpenCL devices, or tries one. Run as a script, so that a broken runtime kills only that.

It imports nothing of graphc's, and prints its reply as one line of JSON after ``MARK``.
"""

from __future__ import annotations

import contextlib
import json
import os
import runpy
import secrets
import signal
import site
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyopencl as cl

MARK = "graphc-probe-reply:"
"""Tells the reply from whatever a driver prints."""
_SETTINGS = {"POCL_SIGFPE_HANDLER": "0"}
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
SUB_GROUPS = """\
#if defined(cl_nv_pragma_unroll) || defined(__NV_CL_C_VERSION)
#define SUB_GROUP_SIZE 32
#define USES_SUB_GROUPS
int shuffle_int(int x, int lane) {
    int y;
    __asm__ volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=r"(y) : "r"(x), "r"(lane));
    return y;
}
#elif defined(cl_intel_subgroups) && defined(cl_intel_required_subgroup_size)
#define SUB_GROUP_SIZE 16
#define USES_SUB_GROUPS __attribute__((intel_reqd_sub_group_size(SUB_GROUP_SIZE)))
#define shuffle_int(x, lane) intel_sub_group_shuffle((int)(x), (uint)(lane))
#else
#define SUB_GROUP_SIZE 32
#define USES_SUB_GROUPS
#define shuffle_int(x, lane) sub_group_shuffle((int)(x), (get_sub_group_local_id() & ~31) + (lane))
#endif
"""
"""Defines ``shuffle_int``, which reads from a lane among ``SUB_GROUP_SIZE`` neighbouring work-items."""
_SHUFFLE_TRIAL = """
USES_SUB_GROUPS kernel void trial(global int *numbers) {
    const int own = get_global_id(0);
    numbers[own] = shuffle_int(numbers[own], (own * 5 + 3) % SUB_GROUP_SIZE);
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


def intel_runtime() -> str | None:
    """Return the library of Intel's runtime, if pip has put one into this environment."""
    for prefix in filter(None, (sys.prefix, site.USER_BASE if site.ENABLE_USER_SITE else None)):
        if os.path.exists(library := os.path.join(prefix, "lib", "libintelocl.so")):
            return library
    return None


def _settings() -> dict[str, str]:
    """Return what to change in the environment while the runtimes load."""
    settings = {name: value for name, value in _SETTINGS.items() if name not in os.environ}
    # The ICD file in Intel's wheel names a folder that does not exist.
    named = [*filter(None, os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep))]
    if (library := intel_runtime()) and library not in named:
        settings["OCL_ICD_FILENAMES"] = os.pathsep.join([*named, library])
    return settings


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    """Keep PoCL from handling SIGFPE, and name Intel's runtime to the loader."""
    settings = _settings()
    earlier = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        with uninterrupted():
            yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(earlier)


def load_platforms() -> list[list[cl.Device]]:
    """Return each platform's devices."""
    with _loading():
        import pyopencl as cl

        found, platforms = [], []
        with contextlib.suppress(cl.Error):  # having none is reported as an error
            platforms = cl.get_platforms()
        for platform in platforms:
            devices = []
            with contextlib.suppress(cl.Error):
                devices = platform.get_devices()
            found.append(devices)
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


def listing(platforms: list[list[cl.Device]]) -> list[list[dict[str, Any]]]:
    return [[describe(device) for device in devices] for devices in platforms]


def _build(context: cl.Context, source: str, options: str = "") -> cl.Program:
    """Build for a context's one device, past PyOpenCL's cache. A failure gives the build log."""
    import pyopencl as cl

    program = cl._cl._Program(context, source)
    try:
        program._build(options.encode(), context.devices)
    except cl.Error as error:
        log = program.get_build_info(context.devices[0], cl.program_build_info.LOG)
        raise RuntimeError(f"{error}: {log}") from None
    return program


def _works(device: cl.Device) -> bool:
    """Build and run a kernel. Return whether it worked on the host's own memory, with no mapping."""
    import numpy as np
    import pyopencl as cl

    context = cl.Context([device])
    queue, flags = cl.CommandQueue(context), cl.mem_flags
    # With a number of its own in it, no cache of the runtime's holds this program.
    program = _build(context, _TRIAL.replace("NEVER", str(secrets.randbits(60) + 1000)))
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


def may_shuffle(device: cl.Device) -> bool:
    """Say whether a vendor's sub-groups have one least size. PoCL's are made of barriers."""
    signs = "cl_nv_", "cl_amd_", "cl_intel_required_subgroup_size"
    return "Portable" not in device.platform.name and any(x in device.extensions for x in signs)


def _sub_group_size(device: cl.Device) -> int:
    """Return how many neighbouring work-items ``SUB_GROUPS`` is seen to shuffle among, or 0."""
    import numpy as np
    import pyopencl as cl

    context = cl.Context([device])
    queue, flags = cl.CommandQueue(context), cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    try:
        kernel = cl.Kernel(_build(context, SUB_GROUPS + _SHUFFLE_TRIAL), "trial")
    except RuntimeError:
        return 0
    own, found = np.arange(256, dtype="int32"), np.empty(256, "int32")
    kernel.set_arg(0, numbers := cl.Buffer(context, flags, hostbuf=own))
    cl.enqueue_nd_range_kernel(queue, kernel, own.shape, (min(128, device.max_work_group_size),))
    cl.enqueue_copy(queue, found, numbers)
    return next((n for n in (16, 32) if (found == own // n * n + (own * 5 + 3) % n).all()), 0)


def _speeds(device: cl.Device) -> dict[str, float]:
    gauge = runpy.run_path(os.path.join(os.path.dirname(__file__), "gauge.py"))
    return gauge["measure"](device, _build)


def _answer(arguments: list[str]) -> object:
    """With no arguments, list. Else do ``try`` or ``measure`` to a device, given its place and facts."""
    platforms = load_platforms()
    listed = listing(platforms)
    if not arguments:
        return listed
    task, (number, position, facts) = arguments[0], map(json.loads, arguments[1:])
    if number >= len(listed) or listed[number][position : position + 1] != [facts]:
        raise RuntimeError("it is no longer there")
    device = platforms[number][position]
    shares_memory = _works(device)
    is_measured = task == "measure" or facts["kind"] != "cpu"
    return {
        "shares_memory": shares_memory,
        "sub_group_size": _sub_group_size(device) if may_shuffle(device) else 0,
        "speeds": _speeds(device) if is_measured else None,
    }


def main(arguments: list[str]) -> None:
    try:
        reply = {"answer": _answer(arguments)}
    except Exception as error:
        reply = {"fault": str(error) or type(error).__name__}
    # In one write, so that nothing of a driver's comes in between.
    sys.stdout.buffer.write(f"\n{MARK}{json.dumps(reply)}\n".encode())
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1:])
