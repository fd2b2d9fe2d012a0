"""Building modules, once for each source, and keeping their binaries."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphc.backends.cache import cache, key_for
from graphc.backends.opencl import dispatcher
from graphc.backends.opencl.arguments import Entry
from graphc.backends.opencl.probe import uninterrupted
from graphc.backends.opencl.renderer import module_source
from graphc.config import config
from graphc.errors import DeviceError, KernelBuildError
from graphc.forking import new_lock

if TYPE_CHECKING:
    import pyopencl as cl

    from graphc.backends.opencl.device import Device

_REMEMBERED = 4096
_MODULES_PER_ENTRY = 16


@dataclass(frozen=True, eq=False)
class Module:
    """What OpenCL calls a program, once it is built, and the number that each entry has in it."""

    handle: cl.Program
    numbers: dict[Entry, int]
    buffers: int = 0
    """How many its dispatcher takes."""

    def name_of(self, entry: Entry) -> str:
        """Name the kernel that runs an entry."""
        return dispatcher.NAME if entry.is_routine else f"k{self.numbers[entry]}"


class Modules:
    """The modules of one device."""

    def __init__(self, device: Device) -> None:
        self.device, self.lock = device, new_lock()
        self.built: collections.OrderedDict[object, list[Module]] = collections.OrderedDict()
        """The modules that hold each entry, or that a user's source gave, on each target."""
        self.unsaved: list[tuple[str, cl.Program]] = []

    def _find(self, entries: Sequence[Entry], buffers: int, target: cl.Device) -> Module | None:
        modules = [m for m in self.built.get((entries[0], target), ()) if m.buffers >= buffers]
        return next((m for m in modules if all(entry in m.numbers for entry in entries)), None)

    def holding(
        self, groups: Sequence[Sequence[Entry]], buffers: int, queue: cl.CommandQueue
    ) -> list[Module]:
        """Return a module that holds each group of entries. Those not yet built share a new one."""
        with self.lock:
            found = [self._find(entries, buffers, queue.device) for entries in groups]
            if all(found):
                return list(filter(None, found))
            missing = [entry for entries, old in zip(groups, found) if not old for entry in entries]
            new = self._module_of(list(dict.fromkeys(missing)), buffers, queue)
            return [old or new for old in found]

    def _module_of(self, entries: Sequence[Entry], buffers: int, queue: cl.CommandQueue) -> Module:
        source = module_source(entries, buffers)
        with uninterrupted():
            handle = self.build(source, self.device.build_options, queue.device)
            if any(entry.is_routine for entry in entries):
                self._rehearse(handle, queue)
        new = Module(handle, {entry: number for number, entry in enumerate(entries)}, buffers)
        for entry in entries:
            modules = self.built.setdefault((entry, queue.device), [])
            modules[:] = [*modules[1 - _MODULES_PER_ENTRY :], new]
        while len(self.built) > _REMEMBERED:
            self.built.popitem(last=False)
        return new

    def _rehearse(self, program: cl.Program, queue: cl.CommandQueue) -> None:
        """Run an empty script: PoCL ends a build at the first launch, which a call must not share."""
        cl = self.device.cl
        kernel = cl.Kernel(program, dispatcher.NAME)
        script = self.device.wrap(np.array(dispatcher.EMPTY_SCRIPT, "int64"))
        for position in range(kernel.num_args):
            kernel.set_arg(position, script)
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,)).wait()

    def from_source(self, source: str, options: Sequence[str], target: cl.Device) -> cl.Program:
        """Return the program of a source that the user wrote."""
        with self.lock:
            if (key := (source, tuple(options), target)) not in self.built:
                with uninterrupted():
                    self.built[key] = [Module(self.build(source, options, target), {})]
            return self.built[key][0].handle

    def key(self, source: str, options: Sequence[str], target: cl.Device) -> str:
        identity = (
            target.platform.version,
            target.name,
            target.driver_version,
            self.device.info.host,
        )
        return key_for(source, tuple(options), identity)

    def build(self, source: str, options: Sequence[str], target: cl.Device) -> cl.Program:
        """Build a program, or load its binary from the disk cache."""
        self.device.surroundings.check()
        cl, context = self.device.cl, self.device.context
        key, flags = self.key(source, options, target), " ".join(options).encode()
        if config.opencl.source_dir:
            Path(config.opencl.source_dir).mkdir(parents=True, exist_ok=True)
            Path(config.opencl.source_dir, f"{key}.cl").write_text(source, encoding="utf-8")
        if config.cache_megabytes and (binary := cache.get(key)):
            try:
                program = cl._cl._Program(context, [target], [binary])
                program._build(flags, [target])
                return program
            except cl.Error:
                cache.clear(key)  # the driver no longer takes it
        # The low-level program leaves out PyOpenCL's own cache, and its lock file.
        program = cl._cl._Program(context, source)
        self.device.counts.builds += 1
        try:
            program._build(flags, [target])
        except cl.Error as error:
            log = program.get_build_info(target, cl.program_build_info.LOG)
            listing = "\n".join(f"{n:4} {line}" for n, line in enumerate(source.splitlines(), 1))
            raise KernelBuildError(
                f"{target.name} cannot build this program: {error}\n{log}\n{listing}"
            ) from None
        if config.cache_megabytes:
            self.unsaved.append((key, program))
        return program

    def save_new(self) -> None:
        """Cache new programs. Call it after they have run, as PoCL finishes compiling only then."""
        with self.lock:
            while self.unsaved:
                key, program = self.unsaved.pop()
                for queue in self.device.queues:
                    queue.finish()
                try:
                    self.device.surroundings.check()  # giving a binary out is a build too
                except DeviceError:
                    continue  # the next build reports it
                with uninterrupted():
                    binaries = [
                        *filter(None, program.get_info(self.device.cl.program_info.BINARIES))
                    ]
                if len(binaries) == 1:
                    cache.put(key, binaries[0])
