"""An open device: its queues, its memory and its limits."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc import forking
from graphc.backends.opencl import gemm, lowering
from graphc.backends.opencl.arrays import DeviceBlock
from graphc.backends.opencl.discovery import DeviceInfo
from graphc.backends.opencl.programs import Kernels
from graphc.backends.opencl.support import can_render
from graphc.backends.opencl.surroundings import Surroundings
from graphc.backends.plan.loop import Loop
from graphc.config import config
from graphc.errors import DeviceError
from graphc.pool import Pool


@dataclass(slots=True)
class Counts:
    """What a device has done in this process."""

    launches: int = 0
    builds: int = 0
    uploads: int = 0
    downloads: int = 0
    bytes_moved: int = 0


class Device:
    """``serial_queue``, if there is one, runs kernels on the calling thread, and survives a fork."""

    def __init__(
        self, info: DeviceInfo, queue: Any, serial_queue: Any, shares_memory: bool
    ) -> None:
        import pyopencl

        self.cl: Any = pyopencl
        self.info, self.queue, self.serial_queue = info, queue, serial_queue
        self.context, self.shares_memory, self.process = queue.context, shares_memory, os.getpid()
        self.queues = [q for q in (queue, serial_queue) if q is not None]
        self.unordered_queue: Any = None
        """A queue of the user's that runs out of order, which ``queue`` stands in for."""
        self.surroundings = Surroundings(info.platform)
        limits = queue.device
        self.units, self.largest_allocation = limits.max_compute_units, limits.max_mem_alloc_size
        self.group_limit = min(limits.max_work_group_size, limits.max_work_item_sizes[0])
        self.local_bytes, self.argument_bytes = limits.local_mem_size, limits.max_parameter_size
        self.cache_bytes = limits.global_mem_cache_size
        exact = limits.single_fp_config & self.cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self.build_options = [
            "-w",
            *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact and info.kind != "cpu"),
        ]
        self.counts, self.kernels, self.pool = Counts(), Kernels(self), Pool(self.allocate)
        flags = self.cl.mem_flags
        self._wrap_flags = {
            False: flags.READ_ONLY | flags.USE_HOST_PTR,
            True: flags.READ_WRITE | flags.USE_HOST_PTR,
        }
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    @classmethod
    def open(cls, info: DeviceInfo, device: Any, twin: Any, shares_memory: bool) -> Device:
        import pyopencl as cl

        members = (
            [device] if twin is None or twin == device or not shares_memory else [device, twin]
        )
        context = cl.Context(members)
        queues = [cl.CommandQueue(context, member) for member in members]
        return cls(info, queues[0], queues[-1] if twin in members else None, shares_memory)

    @classmethod
    def adopting(cls, info: DeviceInfo, queue: Any) -> Device:
        """Plans rely on their steps running in order, so an out-of-order queue gets a stand-in."""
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
        if self.kernels.lock in forking.taken_over:  # in mid-build, so the compiler is locked too
            self.serial_queue = None
        self.queue = self.serial_queue
        self.queues = [q for q in [self.serial_queue] if q is not None]
        self.shares_memory &= self.serial_queue is not None

    def queue_for(self, threaded: bool = True) -> Any:
        if self.queue is None:
            raise DeviceError(
                f"{self.info} cannot be used after a fork; start workers with 'spawn'"
            )
        return self.queue if threaded or self.serial_queue is None else self.serial_queue

    def profiling_queue(self, like: Any) -> Any:
        return self.cl.CommandQueue(
            self.context, like.device, self.cl.command_queue_properties.PROFILING_ENABLE
        )

    @property
    def schedule(self) -> str:
        automatic = "cpu" if self.info.kind == "cpu" else "gpu"
        return automatic if config.opencl.schedule == "auto" else config.opencl.schedule

    def can_run(self, loop: Loop) -> bool:
        fits = all(
            value.memory.nbytes <= self.largest_allocation
            for value in (*loop.operands, *loop.results)
        )
        return fits and can_render(loop.body, self.info.fp64)

    def lower(self, loop: Loop, plan: Any) -> None:
        lowering.lower(loop, plan, self)

    def multiply(self, a: Any, b: Any, out: Any, plan: Any) -> bool:
        return gemm.multiply(a, b, out, plan, self)

    def wrap(self, memory: Any, writable: bool = True) -> Any:
        """Return a buffer that is the host's own memory."""
        return self.cl.Buffer(self.context, self._wrap_flags[writable], 0, memory)

    @functools.cached_property
    def placeholder(self) -> Any:
        """The buffer for an operand that has no memory."""
        return self.allocate(64).buffer

    def constant_buffer(self, array: np.ndarray) -> Any:
        if self.shares_memory:
            return self.wrap(array, writable=False)
        return self.cl.Buffer(
            self.context, self.cl.mem_flags.READ_ONLY | self.cl.mem_flags.COPY_HOST_PTR, 0, array
        )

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
            f"{self.queue.device.global_mem_size:,} in all, and {self.largest_allocation:,} in one piece"
        ) from cause

    def upload(self, buffer: Any, offset: int, array: np.ndarray) -> None:
        self.counts.uploads += 1
        self.counts.bytes_moved += array.nbytes
        self.write(buffer, offset, array)

    def download(self, buffer: Any, offset: int, array: np.ndarray) -> None:
        self.counts.downloads += 1
        self.counts.bytes_moved += array.nbytes
        self.read(buffer, offset, array)

    def write(self, buffer: Any, offset: int, array: np.ndarray) -> None:
        self.cl.enqueue_copy(self.queue_for(), buffer, array, dst_offset=offset * array.itemsize)

    def read(self, buffer: Any, offset: int, array: np.ndarray) -> None:
        self.cl.enqueue_copy(self.queue_for(), array, buffer, src_offset=offset * array.itemsize)

    def copy(self, destination: Any, source: Any, start: int, nbytes: int) -> None:
        self.cl.enqueue_copy(
            self.queue_for(), destination, source, src_offset=start, byte_count=nbytes
        )

    def __repr__(self) -> str:
        return f"Device({self.info})"
