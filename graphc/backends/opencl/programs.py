"""Building programs, once for each source, and keeping their binaries."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphc.backends.opencl import dispatcher
from graphc.backends.opencl.cache import cache, key_for
from graphc.backends.opencl.library import Library
from graphc.backends.opencl.probe import uninterrupted
from graphc.config import config
from graphc.errors import DeviceError, KernelBuildError
from graphc.forking import new_lock

_REMEMBERED = 4096
_PROGRAMS_PER_SPEC = 16


def kernels_source(specs: Sequence[Any], library: Library) -> str:
    """Print the kernels or routines ``k0``, ``k1``, ..., and note their helpers in the library."""
    parts = [spec.render(f"k{number}", library) for number, spec in enumerate(specs)]
    if routines := {number: spec for number, spec in enumerate(specs) if spec.is_routine}:
        parts.append(dispatcher.dispatcher_source(routines))
    return "\n".join(parts)


def program_source(specs: Sequence[Any]) -> str:
    kernels = kernels_source(specs, library := Library())
    return f"{library.source()}\n{kernels}"


@dataclass(frozen=True, eq=False)
class Program:
    """A built program, and the number that each spec has in it."""

    handle: Any
    numbers: dict[Any, int]

    def entry(self, spec: Any) -> str:
        """Name the kernel that runs a spec."""
        return dispatcher.NAME if spec.is_routine else f"k{self.numbers[spec]}"


class Kernels:
    """The kernels of one device."""

    def __init__(self, device: Any) -> None:
        self.device, self.lock = device, new_lock()
        self.built: collections.OrderedDict[Any, list[Program]] = collections.OrderedDict()
        """The programs that hold each spec, or that a user's source gave, on each target."""
        self.unsaved: list[tuple[str, Any]] = []

    def _holding(self, specs: Sequence[Any], target: Any) -> Program | None:
        programs = self.built.get((specs[0], target), ())
        return next((p for p in programs if all(spec in p.numbers for spec in specs)), None)

    def programs_for(self, groups: Sequence[Sequence[Any]], queue: Any) -> list[Any]:
        """Return a program that holds each group of specs. Those not yet built share a new one."""
        target = queue.device
        with self.lock:
            found = [self._holding(specs, target) for specs in groups]
            missing = [spec for specs, old in zip(groups, found) if not old for spec in specs]
            if not (missing := list(dict.fromkeys(missing))):
                return found
            source = program_source(missing)
            with uninterrupted():
                handle = self.build(source, self.device.build_options, target)
                if any(spec.is_routine for spec in missing):
                    self._rehearse(handle, queue)
            new = Program(handle, {spec: number for number, spec in enumerate(missing)})
            for spec in missing:
                programs = self.built.setdefault((spec, target), [])
                programs[:] = [*programs[1 - _PROGRAMS_PER_SPEC :], new]
            while len(self.built) > _REMEMBERED:
                self.built.popitem(last=False)
            return [old or new for old in found]

    def _rehearse(self, program: Any, queue: Any) -> None:
        """Run an empty script: PoCL ends a build at the first launch, which a call must not share."""
        cl = self.device.cl
        kernel = cl.Kernel(program, dispatcher.NAME)
        script = self.device.wrap(np.array(dispatcher.EMPTY_SCRIPT, "int64"))
        for position in range(kernel.num_args):
            kernel.set_arg(position, script)
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,)).wait()

    def program(self, source: str, options: Sequence[str], target: Any) -> Any:
        """Return the program of a source that the user wrote."""
        with self.lock:
            if (key := (source, tuple(options), target)) not in self.built:
                with uninterrupted():
                    self.built[key] = [Program(self.build(source, options, target), {})]
            return self.built[key][0].handle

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
