"""Compile the workloads' GPU kernels for NVIDIA and AMD, and count registers and spills. Nothing runs.

It needs clang and NVIDIA's ptxas, and fails if a kernel spills.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.budgets import workload_budget
from benchmarks.workloads import WORKLOADS
from graphc.backends.opencl.renderer import module_source

_BUILT_INS = """
#ifdef __AMDGCN__
#define get_local_id(axis) __builtin_amdgcn_workitem_id_x()
#define get_group_id(axis) __builtin_amdgcn_workgroup_id_x()
#define GROUP_SIZE __builtin_amdgcn_workgroup_size_x()
#define FENCE_FOR(order) __builtin_amdgcn_fence(order, "workgroup")
#define barrier(flags) \
    (FENCE_FOR(__ATOMIC_RELEASE), __builtin_amdgcn_s_barrier(), FENCE_FOR(__ATOMIC_ACQUIRE))
#else
#define get_local_id(axis) __nvvm_read_ptx_sreg_tid_x()
#define get_group_id(axis) __nvvm_read_ptx_sreg_ctaid_x()
#define GROUP_SIZE __nvvm_read_ptx_sreg_ntid_x()
#define barrier(flags) __syncthreads()
#endif
#define get_local_size(axis) GROUP_SIZE
#define sqrt(x) __builtin_elementwise_sqrt(x)
#define select(no, yes, condition) ((condition) ? (yes) : (no))
#define atomic_cmpxchg(place, old, new) __sync_val_compare_and_swap(place, old, new)
"""
_AMD = "--target=amdgcn-amd-amdhsa", "-mcpu=gfx1100", "-nogpulib"
_NVIDIA = "--target=nvptx64-nvidia-nvcl", "-march=sm_80", "-Xclang", "-target-feature", "-Xclang", "+ptx70"  # fmt: skip


def _output(*command, text=""):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout + done.stderr


def _numbers(pattern, text):
    return [*map(int, re.findall(pattern, text))]


def counts(source, clang, ptxas):
    """Return the most registers and all spills for NVIDIA and for AMD, and the vector loads."""
    options = "-x", "cl", "-cl-std=CL1.2", "-O3", "-w", "-S", "-o", "-", "-"
    ptx, amd = (_output(clang, *x, *options, text=_BUILT_INS + source) for x in (_NVIDIA, _AMD))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernels.ptx")).write_text(ptx)
        report = _output(ptxas, "-v", "-arch=sm_80", "-o", path.with_suffix(".cubin"), path)
    return (
        max(_numbers(r"Used (\d+) registers", report)),
        sum(_numbers(r"(\d+) bytes spill stores", report)),
        max(_numbers(r"\.vgpr_count: +(\d+)", amd)),
        sum(_numbers(r"\.vgpr_spill_count: +(\d+)", amd)),
        len(re.findall(r"ld\.global\S*\.v[24]\.f", ptx)),
        len(re.findall(r"\b(?:div|rem)\.[su]64", ptx)),
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.registers", description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads or sets; default: all")
    parser.add_argument("--clang", default="clang")
    parser.add_argument("--ptxas", default="ptxas")
    options, spilling = parser.parse_args(), []
    print("| workload | kernels | sm_80 registers | bytes spilled | gfx1100 registers", end="")
    print(" | spilled | vector loads | 64-bit divisions |\n| --- |" + " --: |" * 7)
    for workload in WORKLOADS.values():
        if not options.names or {workload.name, workload.group} & set(options.names):
            data = workload.data(np.random.default_rng(0), 1)
            entries = [*workload_budget(workload, data, fp64=True).entries]
            cells = counts(module_source(entries), options.clang, options.ptxas)
            print(f"| {' | '.join(map(str, (workload.name, len(entries), *cells)))} |", flush=True)
            spilling += [workload.name] * bool(cells[1] or cells[3])
    if spilling:
        raise SystemExit(f"kernels spill in {', '.join(spilling)}")


if __name__ == "__main__":
    main()
