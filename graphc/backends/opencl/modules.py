"""Building OpenCL programs, once for each source, and keeping their binaries."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cachetools import LRUCache

from graphc.backends.cache import cache, key_for
from graphc.backends.device import Queue
from graphc.backends.opencl.arguments import Entry
from graphc.backends.opencl.probe import uninterrupted
from graphc.backends.opencl.renderer import module_source
from graphc.config import config
from graphc.errors import DeviceError, KernelBuildError
from graphc.forking import new_lock

if TYPE_CHECKING:
    import pyopencl as cl

    from graphc.backends.opencl.device import OpenCLDevice

_REMEMBERED, _ATTEMPTS = 4096, 4


class Modules:
    """The programs that have been built for one device."""

    def __init__(self, device: OpenCLDevice) -> None:
        self.device, self.lock = device, new_lock()
        self.built = LRUCache[object, tuple["cl.Program", str]](_REMEMBERED)
        """For each entry or user's source, the program that holds it and its name there."""
        self.unsaved: list[tuple[str, cl.Program]] = []
        self.users = weakref.WeakSet[Queue]()

    def holding(self, entries: Sequence[Entry], user: Queue) -> dict[Entry, tuple[cl.Program, str]]:
        """Return each entry's program and name. Those not yet built share a new program."""
        with self.lock:
            self.users.add(user)
            found = {entry: self.built[entry] for entry in entries if entry in self.built}
            if missing := [entry for entry in dict.fromkeys(entries) if entry not in found]:
                with uninterrupted():
                    program = self.build(module_source(missing), self.device.build_options)
                for number, entry in enumerate(missing):
                    found[entry] = self.built[entry] = program, f"k{number}"
            return found

    def from_source(self, source: str, options: Sequence[str]) -> cl.Program:
        """Return the program of a source that the user wrote."""
        with self.lock:
            if (key := (source, tuple(options))) not in self.built:
                with uninterrupted():
                    self.built[key] = self.build(source, options), ""
            return self.built[key][0]

    def key(self, source: str, options: Sequence[str], target: cl.Device) -> str:
        identity = (
            target.platform.version,
            target.name,
            target.driver_version,
            self.device.info.host,
        )
        return key_for(source, tuple(options), identity)

    def build(self, source: str, options: Sequence[str]) -> cl.Program:
        """Build a program, or load its binary from the disk cache."""
        self.device.surroundings.check()
        cl, context, target = self.device.cl, self.device.context, self.device.queue.device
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
        program = self._from_text(source, flags)
        if config.cache_megabytes:
            self.unsaved.append((key, program))
        return program

    def _from_text(self, source: str, flags: bytes) -> cl.Program:
        """Processes that build one source at once collide in PoCL's folder, and fail with no error."""
        cl, target = self.device.cl, self.device.queue.device
        self.device.counts.builds += 1
        for _ in range(_ATTEMPTS):
            # The low-level program leaves out PyOpenCL's own cache, and its lock file.
            program = cl._cl._Program(self.device.context, source)
            try:
                program._build(flags, [target])
                return program
            except cl.Error as error:
                log = program.get_build_info(target, cl.program_build_info.LOG)
                cause = f"{error}\n{log}"
            if "error" in log:
                break
        listing = "\n".join(f"{n:4} {line}" for n, line in enumerate(source.splitlines(), 1))
        raise KernelBuildError(f"{target.name} cannot build this program: {cause}\n{listing}")

    def save_new(self) -> None:
        """Cache new programs. Call it after they have run, as PoCL finishes compiling only then.

        It leaves them for later while any call runs: PoCL aborts if a running kernel is compiled.
        """
        with self.lock, contextlib.ExitStack() as held:
            for user in list(self.users) if self.unsaved else ():
                if not user.lock.acquire(blocking=False):
                    return
                held.callback(user.lock.release)
            while self.unsaved:
                key, program = self.unsaved.pop()
                self.device.queue.finish()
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
