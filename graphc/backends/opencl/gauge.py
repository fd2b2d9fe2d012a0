"""Measures a device's speeds. The probe loads it by its path, so it imports nothing of graphc's."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

import numpy as np
import pyopencl as cl

_LONG_ENOUGH = 0.003
"""Seconds. A size grows until a run takes this long, and by at most eight times the work a step."""
_MOST_QUEUED = 256
_MOST_BYTES = 1 << 28
"""More than any GPU's cache."""
_MOST_BUS_BYTES = 1 << 26
_BLOCK, _DEPTH = 4, 8
_MOVES = """
kernel void nothing(global float *x) {}
kernel void copy(global const float4 *x, global float4 *y) {
    y[get_global_id(0)] = x[get_global_id(0)];
}
"""
_PRODUCT = """
#define WIDTH (SIDE * BLOCK)
kernel void product_REAL(global const REAL *x, global REAL *y, int n) {
    local REAL left[DEPTH][WIDTH], right[DEPTH][WIDTH];
    int own = get_local_id(0), row = own / SIDE, column = own % SIDE, group = get_group_id(0);
    int top = group / (n / WIDTH) * WIDTH, first = group % (n / WIDTH) * WIDTH;
    REAL sums[BLOCK][BLOCK] = {{0}};
    for (int start = 0; start < n; start += DEPTH) {
        for (int e = own; e < DEPTH * WIDTH; e += SIDE * SIDE) {
            left[e / WIDTH][e % WIDTH] = x[(start + e / WIDTH) * n + top + e % WIDTH];
            right[e / WIDTH][e % WIDTH] = x[(start + e / WIDTH) * n + first + e % WIDTH];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < DEPTH; k++) {
            #pragma unroll
            for (int i = 0; i < BLOCK; i++) {
                #pragma unroll
                for (int j = 0; j < BLOCK; j++)
                    sums[i][j] += left[k][row * BLOCK + i] * right[k][column * BLOCK + j];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    #pragma unroll
    for (int i = 0; i < BLOCK; i++) {
        #pragma unroll
        for (int j = 0; j < BLOCK; j++)
            y[(top + row * BLOCK + i) * n + first + column * BLOCK + j] = sums[i][j];
    }
}
"""

Enqueue = Callable[[], cl.Event]
Build = Callable[[cl.Context, str, str], cl.Program]


def _seconds(enqueue: Enqueue, count: int = 1, tries: int = 2) -> float:
    """Time ``count`` queued commands and a wait. Return the least time that each took."""
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        events = [enqueue() for _ in range(count)]
        events[-1].wait()
        times.append(time.perf_counter() - start)
    return min(times) / count


def _queued_seconds(enqueue: Enqueue, alone: float) -> float:
    """Time a command among enough of its like that the wait does not count."""
    return _seconds(enqueue, min(int(2 * _LONG_ENOUGH / alone) + 1, _MOST_QUEUED))


def _rate(sizes: Iterable[int], prepare: Callable[[int], tuple[Enqueue, float]]) -> float:
    """Return the work done in a second, at the first size that takes long enough, or the last."""
    fitted = None
    for size in sizes:
        try:
            enqueue, work = prepare(size)
            fitted = enqueue, work, _seconds(enqueue)
        except cl.MemoryError:  # other programs may hold most of the device's memory
            if fitted is None:
                raise
            break
        if fitted[2] >= _LONG_ENOUGH:
            break
    assert fitted, "the device has too little memory to be measured"
    enqueue, work, alone = fitted
    return work / min(alone, _queued_seconds(enqueue, alone))


class Gauge:
    """The measurements of one device."""

    def __init__(self, device: cl.Device, build: Build) -> None:
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        self.most_bytes = min(_MOST_BYTES, device.max_mem_alloc_size, device.global_mem_size // 8)
        self.reals = ["float", *["double"] * ("cl_khr_fp64" in device.extensions)]
        limit = min(device.max_work_group_size, device.max_work_item_sizes[0])
        question = cl.kernel_work_group_info.WORK_GROUP_SIZE
        for self.side in (side for side in (16, 8, 4, 2, 1) if side**2 <= limit):
            self.kernels = self._kernels(build)
            allowed = min(k.get_work_group_info(question, device) for k in self.kernels.values())
            if allowed >= self.side**2:
                break

    def _kernels(self, build: Build) -> dict[str, cl.Kernel]:
        source = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" * ("double" in self.reals)
        source += _MOVES + "".join(_PRODUCT.replace("REAL", real) for real in self.reals)
        program = build(
            self.context, source, f"-DSIDE={self.side} -DBLOCK={_BLOCK} -DDEPTH={_DEPTH}"
        )
        names = ["nothing", "copy", *(f"product_{real}" for real in self.reals)]
        return {name: cl.Kernel(program, name) for name in names}

    def _ones(self, nbytes: int, dtype: str = "float32") -> cl.Buffer:
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
        cl.enqueue_fill_buffer(self.queue, buffer, np.ones(1, dtype), 0, nbytes).wait()
        return buffer

    def _launcher(self, name: str, items: int, *arguments: cl.Buffer | np.int32) -> Enqueue:
        kernel, sizes = self.kernels[name], ((items,), (self.side**2,))
        for position, argument in enumerate(arguments):
            kernel.set_arg(position, argument)

        # A kernel does not keep its buffers alive.
        def launch(_held: object = arguments) -> cl.Event:
            return cl.enqueue_nd_range_kernel(self.queue, kernel, *sizes)

        return launch

    def _byte_sizes(self, most: int) -> list[int]:
        return [1 << bits for bits in range(16, 31, 2) if 1 << bits <= min(most, self.most_bytes)]

    def latencies(self) -> tuple[float, float]:
        """Return the seconds of a queued launch, and of one that is waited for."""
        launch = self._launcher("nothing", self.side**2, self._ones(64))
        alone = float(np.median([_seconds(launch, tries=1) for _ in range(21)]))
        return _queued_seconds(launch, alone), alone

    def bus(self, is_upload: bool) -> float:
        def prepare(nbytes: int) -> tuple[Enqueue, float]:
            ends = (self._ones(nbytes), np.ones(nbytes, "uint8"))[:: 1 if is_upload else -1]
            return lambda: cl.enqueue_copy(self.queue, *ends), nbytes

        return _rate(self._byte_sizes(_MOST_BUS_BYTES), prepare)

    def memory(self) -> float:
        def prepare(nbytes: int) -> tuple[Enqueue, float]:
            buffers = self._ones(nbytes), self._ones(nbytes)
            return self._launcher("copy", nbytes // 16, *buffers), 2 * nbytes

        return _rate(self._byte_sizes(_MOST_BYTES), prepare)

    def flops(self, real: str, dtype: str) -> float:
        if real not in self.reals:
            return 0.0
        itemsize = np.dtype(dtype).itemsize

        def prepare(n: int) -> tuple[Enqueue, float]:
            x, y = (self._ones(n * n * itemsize, dtype) for _ in range(2))
            launch = self._launcher(f"product_{real}", (n // _BLOCK) ** 2, x, y, np.int32(n))
            launch()
            last = np.zeros(1, dtype)
            cl.enqueue_copy(self.queue, last, y, src_offset=(n * n - 1) * itemsize)
            if last[0] != n:
                raise RuntimeError(f"a trial product in {dtype} gave a wrong result")
            return launch, 2 * n**3

        sides = [1 << bits for bits in range(6, 13)]
        return _rate([n for n in sides if n * n * itemsize <= self.most_bytes], prepare)


def measure(device: cl.Device, build: Build) -> dict[str, float]:
    """Return the fields of ``Speeds``."""
    gauge = Gauge(device, build)
    launch, wait = gauge.latencies()
    return {
        "launch_seconds": launch,
        "wait_seconds": wait,
        "bus_bytes_per_second": min(gauge.bus(is_upload=True), gauge.bus(is_upload=False)),
        "memory_bytes_per_second": gauge.memory(),
        "float32_flops": gauge.flops("float", "float32"),
        "float64_flops": gauge.flops("double", "float64"),
    }
