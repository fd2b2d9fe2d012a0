"""An open device: its queue, its memory and its limits."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc.backends.device import Accelerator, Buffer, Counts, Queue
from graphc.backends.ir.commands import CommandList
from graphc.backends.ir.program.steps import Launch
from graphc.backends.machine import Costs, Machine, fetch_runs
from graphc.backends.opencl import tuned
from graphc.backends.opencl.buffers import OpenCLBuffer, PinnedBlock, PooledBuffer
from graphc.backends.opencl.discovery import DeviceInfo, speeds_of, sub_group_size_of
from graphc.backends.opencl.modules import Modules
from graphc.backends.opencl.probe import may_shuffle
from graphc.backends.opencl.queue import OpenCLQueue
from graphc.backends.opencl.surroundings import Surroundings, is_pocl
from graphc.config import config
from graphc.errors import DeviceError
from graphc.pool import Pool

if TYPE_CHECKING:
    import pyopencl as cl

_NARROWEST_REGISTER, _LINE_BYTES = 16, (64, 128)
_SLOW_DOUBLES = 2
_PINNED_CAPACITY = 1 << 33
"""Pinned memory cannot be swapped out, so its pool keeps a share of no more than this."""


def _limits_of(device: cl.Device, info: DeviceInfo) -> Machine:
    """A runtime may report no vectors or no cache, where the hardware has both."""
    line, is_cpu = device.global_mem_cacheline_size, info.kind == "cpu"
    costs = Costs() if is_cpu else Costs.of_gpu(speeds_of(info))
    register_bytes = max(4 * device.native_vector_width_float, _NARROWEST_REGISTER)
    return Machine(
        units=device.max_compute_units,
        register_bytes=register_bytes,
        registers=32 if device.native_vector_width_float == 16 else 16,
        line_bytes=line if line in _LINE_BYTES else _LINE_BYTES[0],
        cache_bytes=device.global_mem_cache_size,
        fetch_runs=fetch_runs("AMD" in device.vendor, register_bytes),
        group_limit=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local_bytes=device.local_mem_size,
        argument_bytes=device.max_parameter_size,
        largest_allocation=device.max_mem_alloc_size,
        fp64=info.fp64,
        has_fast_fp64=costs.double_slowness < _SLOW_DOUBLES,
        pins_memory=info.kind == "gpu" and not device.host_unified_memory,
        builds_source=True,
        sub_group_size=sub_group_size_of(info) if may_shuffle(device) else 0,
        nests_barriers=not is_pocl(info.platform),
        costs=costs,
        tuning=tuned.stored(info),
    )


@functools.cache
def _adjusted(limits: Machine, is_gpu: bool, shares_memory: bool) -> Machine:
    return dataclasses.replace(limits, is_gpu=is_gpu, shares_memory=shares_memory)


class OpenCLDevice(Accelerator):
    """``limits`` is the machine as the device reports it, before the settings choose a schedule."""

    def __init__(self, info: DeviceInfo, queue: cl.CommandQueue, shares_memory: bool) -> None:
        import pyopencl

        self.cl, self.info, self._queue = pyopencl, info, queue
        self.context, self.shares_memory = queue.context, shares_memory
        self.unordered_queue: cl.CommandQueue | None = None
        """A queue of the user's that runs out of order, which ``queue`` stands in for."""
        self.surroundings = Surroundings(info.platform)
        self.limits = _limits_of(queue.device, info)
        rounds = (
            queue.device.single_fp_config & self.cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        )
        exact = ["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(rounds and info.kind != "cpu")
        self.build_options = ["-w", *exact, *["-DDEVICE_IS_CPU"] * (info.kind == "cpu")]
        self.counts, self.modules = Counts(), Modules(self)
        capacity = queue.device.global_mem_size * (info.kind != "cpu")
        self.pool = Pool(self._new_buffer, capacity)
        self.pinned_pool = Pool(self._new_pinned, min(capacity, _PINNED_CAPACITY))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=functools.partial(setattr, self, "is_lost", True))

    @classmethod
    def open(cls, info: DeviceInfo, device: cl.Device, shares_memory: bool) -> OpenCLDevice:
        import pyopencl as cl

        context = cl.Context([device])  # on Intel's runtime, no queue keeps it alive
        return cls(info, cl.CommandQueue(context), shares_memory)

    @classmethod
    def adopting(cls, info: DeviceInfo, queue: cl.CommandQueue) -> OpenCLDevice:
        """Programs rely on their steps running in order, so an out-of-order queue gets a stand-in."""
        import pyopencl as cl

        if not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            return cls(info, queue, shares_memory=False)
        device = cls(info, cl.CommandQueue(queue.context, queue.device), shares_memory=False)
        device.unordered_queue = queue
        return device

    @property
    def queue(self) -> cl.CommandQueue:
        if self.is_lost:
            raise DeviceError(f"{self} cannot be used after a fork; start workers with 'spawn'")
        return self._queue

    @functools.cached_property
    def profiling_queue(self) -> cl.CommandQueue:
        profiling = self.cl.command_queue_properties.PROFILING_ENABLE
        return self.cl.CommandQueue(self.context, self.queue.device, profiling)

    @property
    def schedule(self) -> str:
        automatic = "cpu" if self.info.kind == "cpu" else "gpu"
        return automatic if config.opencl.schedule == "auto" else config.opencl.schedule

    @property
    def machine(self) -> Machine:
        return _adjusted(self.limits, self.schedule == "gpu", self.shares_memory)

    def build(self, launches: Sequence[Launch], commands: CommandList, is_timed: bool) -> Queue:
        return OpenCLQueue(self, launches, commands, is_timed)

    def save_kernels(self) -> None:
        self.modules.save_new()

    def group_limit_of(self, kernel: cl.Kernel) -> int:
        """A kernel that needs many registers may allow smaller groups than the device does."""
        question = self.cl.kernel_work_group_info.WORK_GROUP_SIZE
        return kernel.get_work_group_info(question, self.queue.device)

    def buffer_of(self, array: np.ndarray) -> cl.Buffer:
        """Return a buffer in the device's own memory that starts as a copy of an array."""
        flags = self.cl.mem_flags.READ_WRITE | self.cl.mem_flags.COPY_HOST_PTR
        return self.cl.Buffer(self.context, flags, 0, array)

    def share(self, array: np.ndarray, is_written: bool = False) -> OpenCLBuffer:
        if not array.size:
            return self.allocate(0)
        if not self.shares_memory:
            return OpenCLBuffer(self, self.buffer_of(array))
        flags = self.cl.mem_flags
        access = flags.READ_WRITE if is_written else flags.READ_ONLY
        return OpenCLBuffer(
            self, self.cl.Buffer(self.context, access | flags.USE_HOST_PTR, 0, array)
        )

    def allocate(self, nbytes: int) -> OpenCLBuffer:
        return self.pool.take(nbytes)[0].token

    def pinned(self, nbytes: int) -> np.ndarray:
        return self.pinned_pool.take(nbytes)[0].token

    def _new_pinned(self, nbytes: int) -> PinnedBlock:
        cl = self.cl
        try:
            buffer = cl.Buffer(self.context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
            access = cl.map_flags.READ | cl.map_flags.WRITE
            return PinnedBlock(
                cl.enqueue_map_buffer(self.queue, buffer, access, 0, (nbytes,), "uint8")[0]
            )
        except cl.Error as error:
            raise MemoryError(f"{self} cannot pin {nbytes:,} bytes of the host's memory") from error

    def _new_buffer(self, nbytes: int) -> PooledBuffer:
        for _ in range(2):
            try:
                buffer = self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE, nbytes)
                # Drivers allocate lazily; make a failure show here, where it can be handled.
                undefined = self.cl.mem_migration_flags.CONTENT_UNDEFINED
                self.cl.enqueue_migrate_mem_objects(self.queue, [buffer], undefined).wait()
                return PooledBuffer(OpenCLBuffer(self, buffer))
            except self.cl.Error as error:
                cause = error
                self.pool.clear()
        raise MemoryError(
            f"{self} cannot allocate {nbytes:,} bytes, even with its pool emptied: it has "
            f"{self.queue.device.global_mem_size:,} in all, and {self.limits.largest_allocation:,} in one piece"
        ) from cause

    def copy(
        self, destination: Buffer | np.ndarray, source: Buffer | np.ndarray, start: int, nbytes: int
    ) -> None:
        ends = [x.buffer if isinstance(x, OpenCLBuffer) else x for x in (destination, source)]
        is_upload, is_download = (isinstance(x, np.ndarray) for x in (source, destination))
        where = {} if is_upload else {"src_offset": start}
        if is_upload or is_download:
            self.counts.uploads += is_upload
            self.counts.downloads += is_download
            self.counts.bytes_moved += nbytes
        else:
            where["byte_count"] = nbytes
        self.counts.waits += 1
        try:
            self.cl.enqueue_copy(self.queue, *ends, **where).wait()
        except self.cl.Error as error:
            raise DeviceError(f"a copy failed on {self}: {error}") from error

    def __str__(self) -> str:
        return str(self.info)

    def __repr__(self) -> str:
        return f"OpenCLDevice({self.info})"
