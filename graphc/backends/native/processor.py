"""What is known of the host's processor: its instructions, its caches, and the cores on offer."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from graphc.backends.machine import AMD_FETCH_RUNS, Costs, Machine
from graphc.config import config
from graphc.errors import DeviceError

MOST_THREADS = 256
_X86_LEVELS = {"avx512": ("x86-64-v4", 64), "avx2": ("x86-64-v3", 32), "sse2": ("x86-64", 16)}
_X86_NEEDS = {"avx512": ("avx512bw", "avx512dq", "avx512vl"), "avx2": ("avx2", "fma"), "sse2": ()}
_NEON_BYTES = 16
COSTS = Costs(launch_nanoseconds=20, threads_nanoseconds=15_000)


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


def _quotas(root: Path, membership: Path) -> Iterator[float]:
    """Yield the limit, in cores, of this process's control group and of those around it."""
    for line in membership.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        own = root / controllers / group.lstrip("/")
        for folder in (own, *own.parents)[: 1 + len(Path(group).parts)]:
            for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
                with contextlib.suppress(OSError):
                    quota, period = " ".join((folder / n).read_text() for n in names).split()
                    if quota.isdigit():
                        yield int(quota) / int(period)


@functools.cache
def quota_cores(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    quotas = _quotas(root, membership) if membership.exists() else ()
    return math.ceil(min(quotas, default=MOST_THREADS))


def thread_count() -> int:
    has_mask = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1
    return min(config.threads or min(cores, quota_cores()), MOST_THREADS)


@functools.cache
def _cache_bytes() -> int:
    """Return the size of the last level, or 0 where the system does not show it."""
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return 1024 * max(
        (int(file.read_text().strip().removesuffix("K")) for file in files), default=0
    )


def machine_of(processor: Processor, threads: int) -> Machine:
    return Machine(
        units=threads,
        register_bytes=processor.register_bytes,
        registers=16 if processor.vectors in ("sse2", "avx2") else 32,
        lane_limit=processor.register_bytes,
        has_masks=processor.vectors in ("avx2", "avx512"),
        fetch_runs=AMD_FETCH_RUNS if processor.name.startswith("znver") else 1,
        cache_bytes=_cache_bytes(),
        argument_bytes=2**31,
        largest_allocation=2**63,
        nests_threads=True,
        costs=COSTS,
    )
