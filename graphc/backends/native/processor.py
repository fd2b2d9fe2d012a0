"""What is known of the host's processor: its instructions, its caches, and the cores on offer."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

from graphc.backends.machine import Costs, Machine, fetch_runs
from graphc.config import config
from graphc.errors import DeviceError

MOST_THREADS, _FEW_CORES = 256, 4
_X86_LEVELS = {"avx512": ("x86-64-v4", 64), "avx2": ("x86-64-v3", 32), "sse2": ("x86-64", 16)}
_X86_NEEDS = {
    "avx512": ("avx512bw", "avx512dq", "avx512vl"),
    "avx2": ("avx2", "fma", "f16c"),
    "sse2": (),
}
_NEON_BYTES = 16
COSTS = Costs(launch_nanoseconds=20, threads_nanoseconds=15_000)
_QUOTA_FILES = (Path("/sys/fs/cgroup/cpu.max"), Path("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"))


@dataclass(frozen=True)
class Processor:
    """The target that code is compiled for, in LLVM's terms."""

    triple: str
    name: str
    features: str
    vectors: str
    register_bytes: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


@functools.cache
def processor_for(vectors: str) -> Processor:
    """Return the host's processor, or the plainest one that has the vectors of this name."""
    import llvmlite.binding as llvm

    triple, name, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.FeatureMap()
    if sys.platform == "win32":
        triple += "-elf"  # the JIT loads no other format; the calling convention stays Windows'
    with contextlib.suppress(RuntimeError):  # on Apple silicon, LLVM knows them only by the name
        features = llvm.get_host_cpu_features()
    if not triple.startswith("x86_64"):
        offered = {"neon": Processor(triple, "generic", "", "neon", _NEON_BYTES)}
    else:
        offered = {
            level: Processor(triple, model, "", level, width)
            for level, (model, width) in _X86_LEVELS.items()
            if all(features.get(feature) for feature in _X86_NEEDS[level])
        }
    if vectors == "auto":
        best = next(iter(offered.values()))
        return Processor(triple, name, features.flatten(), best.vectors, best.register_bytes)
    if vectors not in offered:
        raise DeviceError(
            f"config.native.vectors is {vectors}, but {name} has only {', '.join(offered)}"
        )
    return offered[vectors]


def processor_named(name: str | None) -> Processor:
    """Return a kind of processor under the host's system, by default the best that the host is of."""
    host = processor_for("auto")
    kinds = {model: ("x86_64", model, level, n) for level, (model, n) in _X86_LEVELS.items()}
    kinds["aarch64"] = "aarch64", "generic", "neon", _NEON_BYTES
    name = name or next(key for key, kind in kinds.items() if kind[2] == host.vectors)
    if name not in kinds:
        raise ValueError(f"the processor must be one of {', '.join(kinds)}, not {name!r}")
    architecture, model, vectors, width = kinds[name]
    system = host.triple.partition("-")[2].removesuffix("-elf")
    return Processor(f"{architecture}-{system}", model, "", vectors, width)


@functools.cache
def _has_quota() -> bool:
    """Say whether a container limits this process's time on the cores."""
    return any(x.exists() and not x.read_text().startswith(("max", "-1")) for x in _QUOTA_FILES)


def _usable_cores() -> int:
    """Among many cores, the second thread of each only makes a kernel wait for it."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    if count <= _FEW_CORES and not _has_quota():
        return count
    import loky  # only here, as it takes some 30 ms to import

    return loky.cpu_count(only_physical_cores=count > _FEW_CORES)


def _openmp_threads() -> int:
    """Return what ``OMP_NUM_THREADS`` allows the outermost level, or 0 if it says nothing."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if outermost and not outermost.isdecimal():
        warnings.warn(f"graphc ignores OMP_NUM_THREADS, as {outermost!r} is no count", stacklevel=1)
        return 0
    return int(outermost or 0)


def thread_count() -> int:
    """Return ``config.threads``, or else ``OMP_NUM_THREADS``, or else the usable cores."""
    return min(config.threads or _openmp_threads() or _usable_cores(), MOST_THREADS)


@functools.cache
def _cache_bytes() -> int:
    """Return the size of the last level, or 0 where the system does not show it."""
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return 1024 * max(
        (int(file.read_text().strip().removesuffix("K")) for file in files), default=0
    )


def machine_of(processor: Processor, threads: int, flushes: bool) -> Machine:
    """``flushes`` allows an instruction that takes subnormal bfloat16 as 0."""
    is_amd = processor.name.startswith("znver")
    return Machine(
        units=threads,
        register_bytes=processor.register_bytes,
        registers=16 if processor.vectors in ("sse2", "avx2") else 32,
        lane_limit=processor.register_bytes,
        has_masks=processor.vectors in ("avx2", "avx512"),
        # Only on AMD's processors is it known to be faster.
        dots_pairs=flushes and is_amd and "+avx512bf16" in processor.features,
        fetch_runs=fetch_runs(is_amd, processor.register_bytes),
        follows_runs=is_amd and processor.vectors == "avx512",
        cache_bytes=_cache_bytes(),
        argument_bytes=2**31,
        largest_allocation=2**63,
        nests_threads=True,
        costs=COSTS,
    )
