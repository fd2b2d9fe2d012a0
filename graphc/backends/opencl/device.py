"""An open device: its queues, its memory and its limits."""

from __future__ import annotations

import dataclasses
import functools
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from graphc import forking
from graphc.backends.machine import AMD_FETCH_RUNS, Machine
from graphc.backends.opencl import tuned
from graphc.backends.opencl.arrays import DeviceBlock
from graphc.backends.opencl.discovery import DeviceInfo
from graphc.backends.opencl.modules import Modules
from graphc.backends.opencl.surroundings import Surroundings
from graphc.config import config
from graphc.errors import DeviceError
from graphc.pool import Pool

if TYPE_CHECKING:
    import pyopencl as cl

_NARROWEST_REGISTER, _LINE_BYTES = 16, (64, 128)


def _limits_of(device: cl.Device, info: DeviceInfo) -> Machine:
    """A runtime may report no vectors or no cache, where the hardware has both."""
    line = device.global_mem_cacheline_size
    return Machine(
        units=device.max_compute_units,
        register_bytes=max(4 * device.native_vector_width_float, _NARROWEST_REGISTER),
        registers=32 if device.native_vector_width_float == 16 else 16,
        line_bytes=line if line in _LINE_BYTES else _LINE_BYTES[0],
        cache_bytes=device.global_mem_cache_size,
        fetch_runs=AMD_FETCH_RUNS if "AMD" in device.vendor else 1,
        group_limit=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local_bytes=device.local_mem_size,
        argument_bytes=device.max_parameter_size,
        largest_allocation=device.max_mem_alloc_size,
        fp64=info.fp64,
        has_fast_fp64=info.kind == "cpu",
        product_tiles=tuned.stored(info),
    )


@functools.cache
def _adjusted(limits: Machine, is_gpu: bool, shares_memory: bool) -> Machine:
    return dataclasses.replace(limits, is_gpu=is_gpu, shares_memory=shares_memory)


@dataclass(slots=True)
class Counts:
    """What a device has done in this process."""

    launches: int = 0
    builds: int = 0
    uploads: int = 0
    downloads: int = 0
    bytes_moved: int = 0
    waits: int = 0


class Device:
    """``serial_queue``, if there is one, runs kernels on the calling thread, and survives a fork."""

    def __init__(
        self,
        info: DeviceInfo,
        queue: cl.CommandQueue,
        serial_queue: cl.CommandQueue | None,
        shares_memory: bool,
    ) -> None:
        import pyopencl

        self.cl = pyopencl
        self.info, self.queue, self.serial_queue = info, queue, serial_queue
        self.context, self.shares_memory, self.process = queue.context, shares_memory, os.getpid()
        self.queues = [q for q in (queue, serial_queue) if q is not None]
        self.unordered_queue: cl.CommandQueue | None = None
        """A queue of the user's that runs out of order, which ``queue`` stands in for."""
        self.surroundings = Surroundings(info.platform)
        self.limits = _limits_of(queue.device, info)
        exact = (
            queue.device.single_fp_config & self.cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        )
        self.build_options = [
            "-w",
            *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact and info.kind != "cpu"),
        ]
        self.counts, self.modules, self.pool = Counts(), Modules(self), Pool(self.allocate)
        flags = self.cl.mem_flags
        self._wrap_flags = {
            False: flags.READ_ONLY | flags.USE_HOST_PTR,
            True: flags.READ_WRITE | flags.USE_HOST_PTR,
        }
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    @classmethod
    def open(
        cls, info: DeviceInfo, device: cl.Device, twin: cl.Device | None, shares_memory: bool
    ) -> Device:
        import pyopencl as cl

        members = (
            [device] if twin is None or twin == device or not shares_memory else [device, twin]
        )
        context = cl.Context(members)
        queues = [cl.CommandQueue(context, member) for member in members]
        return cls(info, queues[0], queues[-1] if twin in members else None, shares_memory)

    @classmethod
    def adopting(cls, info: DeviceInfo, queue: cl.CommandQueue) -> Device:
        """Programs rely on their steps running in order, so an out-of-order queue gets a stand-in."""
        import pyopencl as cl

        if not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            return cls(info, queue, None, shares_memory=False)
        device = cls(info, cl.CommandQueue(queue.context, queue.device), None, shares_memory=False)
        device.unordered_queue = queue
        return device

    def _before_fork(self) -> None:
        for queue in self.queues:
            queue.finish()

    def _after_fork(self) -> None:
        """The runtime's threads are gone; only the serial queue still works."""
        if self.modules.lock in forking.taken_over:  # in mid-build, so the compiler is locked too
            self.serial_queue = None
        self.queue = self.serial_queue
        self.queues = [q for q in [self.serial_queue] if q is not None]
        self.shares_memory &= self.serial_queue is not None

    def queue_for(self, threaded: bool = True) -> cl.CommandQueue:
        if self.queue is None:
            raise DeviceError(
                f"{self.info} cannot be used after a fork; start workers with 'spawn'"
            )
        return self.queue if threaded or self.serial_queue is None else self.serial_queue

    def profiling_queue(self, like: cl.CommandQueue) -> cl.CommandQueue:
        return self.cl.CommandQueue(
            self.context, like.device, self.cl.command_queue_properties.PROFILING_ENABLE
        )

    @property
    def schedule(self) -> str:
        automatic = "cpu" if self.info.kind == "cpu" else "gpu"
        return automatic if config.opencl.schedule == "auto" else config.opencl.schedule

    @property
    def machine(self) -> Machine:
        """The device as schedules see it now."""
        return _adjusted(self.limits, self.schedule == "gpu", self.shares_memory)

    def group_limit_of(self, kernel: cl.Kernel) -> int:
        """A kernel that needs many registers may allow smaller groups than the device does."""
        question = self.cl.kernel_work_group_info.WORK_GROUP_SIZE
        return kernel.get_work_group_info(question, self.queue_for().device)

    def wrap(self, memory: np.ndarray | memoryview, writable: bool = True) -> cl.Buffer:
        """Return a buffer that is the host's own memory."""
        return self.cl.Buffer(self.context, self._wrap_flags[writable], 0, memory)

    @functools.cached_property
    def placeholder(self) -> cl.Buffer:
        """The buffer for an operand that has no memory."""
        return self.allocate(64).buffer

    def buffer_of(self, array: np.ndarray) -> cl.Buffer:
        """Return a buffer in the device's own memory that starts as a copy of an array."""
        flags = self.cl.mem_flags.READ_WRITE | self.cl.mem_flags.COPY_HOST_PTR
        return self.cl.Buffer(self.context, flags, 0, array)

    def constant_buffer(self, array: np.ndarray) -> cl.Buffer:
        return self.wrap(array, writable=False) if self.shares_memory else self.buffer_of(array)

    def allocate(self, nbytes: int) -> DeviceBlock:
        for _ in range(2):
            try:
                buffer = self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE, nbytes)
                # Drivers allocate lazily; make a failure show here, where it can be handled.
                self.cl.enqueue_migrate_mem_objects(
                    self.queue_for(), [buffer], self.cl.mem_migration_flags.CONTENT_UNDEFINED
                )
                return DeviceBlock(self, buffer)
            except self.cl.Error as error:
                cause = error
                self.queue_for().finish()
                self.pool.clear()
        raise MemoryError(
            f"{self.info} cannot allocate {nbytes:,} bytes, even with its pool emptied: it has "
            f"{self.queue.device.global_mem_size:,} in all, and {self.limits.largest_allocation:,} in one piece"
        ) from cause

    def upload(
        self, buffer: cl.Buffer, offset: int, array: np.ndarray, waits: bool = True
    ) -> cl.Event:
        self.counts.uploads += 1
        self.counts.bytes_moved += array.nbytes
        return self.write(buffer, offset, array, waits)

    def download(
        self, buffer: cl.Buffer, offset: int, array: np.ndarray, waits: bool = True
    ) -> cl.Event:
        self.counts.downloads += 1
        self.counts.bytes_moved += array.nbytes
        return self.read(buffer, offset, array, waits)

    def write(
        self, buffer: cl.Buffer, offset: int, array: np.ndarray, waits: bool = True
    ) -> cl.Event:
        self.counts.waits += waits
        return self.cl.enqueue_copy(
            self.queue_for(), buffer, array, dst_offset=offset * array.itemsize, is_blocking=waits
        )

    def read(
        self, buffer: cl.Buffer, offset: int, array: np.ndarray, waits: bool = True
    ) -> cl.Event:
        self.counts.waits += waits
        return self.cl.enqueue_copy(
            self.queue_for(), array, buffer, src_offset=offset * array.itemsize, is_blocking=waits
        )

    def copy(
        self, destination: cl.Buffer, source: cl.Buffer, start: int, nbytes: int, to: int = 0
    ) -> None:
        self.cl.enqueue_copy(
            self.queue_for(),
            destination,
            source,
            src_offset=start,
            dst_offset=to,
            byte_count=nbytes,
        )

    def wait(self) -> None:
        self.counts.waits += 1
        self.queue_for().finish()

    def __repr__(self) -> str:
        return f"Device({self.info})"
