"""Building programs, once for each source, and keeping their binaries."""

from __future__ import annotations

import collections
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphc.backends.opencl.cache import cache, key_for
from graphc.backends.opencl.library import Library
from graphc.config import config
from graphc.errors import KernelBuildError

_REMEMBERED = 4096


def program_source(specs: Sequence[Any]) -> str:
    """Print kernels ``k0``, ``k1``, ..., after the helper functions that they call."""
    library = Library()
    kernels = [spec.render(f"k{number}", library) for number, spec in enumerate(specs)]
    return "\n".join([library.source(), *kernels])


class Kernels:
    """The kernels of one device."""

    def __init__(self, device: Any) -> None:
        self.device, self.lock = device, threading.RLock()
        self.built: collections.OrderedDict[Any, tuple[Any, str]] = collections.OrderedDict()
        self.unsaved: list[tuple[str, Any, Any]] = []

    def create(self, specs: Sequence[Any], target: Any) -> list[Any]:
        """Return a new kernel object for each spec. Those not yet built go into one program."""
        with self.lock:
            if missing := [
                spec for spec in dict.fromkeys(specs) if (spec, target) not in self.built
            ]:
                program = self.build(program_source(missing), self.device.build_options, target)
                self.built.update(
                    {(spec, target): (program, f"k{k}") for k, spec in enumerate(missing)}
                )
            kernels = [self.device.cl.Kernel(*self.built[spec, target]) for spec in specs]
            while len(self.built) > _REMEMBERED:
                self.built.popitem(last=False)
            return kernels

    def program(self, source: str, options: Sequence[str], target: Any) -> Any:
        """Return the program of a source that the user wrote."""
        with self.lock:
            if (key := (source, tuple(options), target)) not in self.built:
                self.built[key] = self.build(source, options, target), ""
            return self.built[key][0]

    def key(self, source: str, options: Sequence[str], target: Any) -> str:
        identity = (
            target.platform.version,
            target.name,
            target.driver_version,
            self.device.info.host,
        )
        return key_for(source, tuple(options), identity)

    def build(self, source: str, options: Sequence[str], target: Any) -> Any:
        """Build a program, or load its binary from the disk cache."""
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
            self.unsaved.append((key, program, target))
        return program

    def save_new(self) -> None:
        """Cache new programs. Call it after they have run, as PoCL finishes compiling only then."""
        with self.lock:
            while self.unsaved:
                key, program, _target = self.unsaved.pop()
                for queue in self.device.queues:
                    queue.finish()
                info = self.device.cl.program_info
                binaries = [binary for binary in program.get_info(info.BINARIES) if binary]
                if len(binaries) == 1:
                    cache.put(key, binaries[0])
