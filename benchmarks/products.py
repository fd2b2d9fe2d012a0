"""Plain products beside NumPy's BLAS, and as a share of the peak: ``python -m benchmarks.products``."""

import ctypes
import functools
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np

import graphc
import graphc.tensor as T
from benchmarks.comparison import line
from benchmarks.processes import SETTLE_SECONDS, in_new_process
from benchmarks.worker import median_seconds

SHAPES = [(n, n, n) for n in (8, 31, 64, 257, 1001, 2048)] + [(60, 784, 500), (3000, 300, 10)]
LAYOUTS = {"a @ b": "CC", "a.T @ b": "FC", "a @ b.T": "CF"}
_CHAINS, _TRIPS, _VECTOR = 12, 10**7, "<16 x float>"


def float32_peak():
    """Operations a second when all cores do nothing but independent multiply-adds."""
    chains = range(_CHAINS)
    lines = [
        "define void @spin(ptr %p) {",
        "entry:",
        *[f"%p{k} = getelementptr {_VECTOR}, ptr %p, i64 {k}" for k in chains],
        *[f"%a{k} = load {_VECTOR}, ptr %p{k}, align 4" for k in chains],
        "br label %loop",
        "loop:",
        "%i = phi i64 [0, %entry], [%next, %loop]",
        *[f"%b{k} = phi {_VECTOR} [%a{k}, %entry], [%d{k}, %loop]" for k in chains],
        *[f"%c{k} = fmul contract {_VECTOR} %b{k}, %a0" for k in chains],
        *[f"%d{k} = fadd contract {_VECTOR} %c{k}, %a1" for k in chains],
        "%next = add i64 %i, 1",
        f"%ends = icmp eq i64 %next, {_TRIPS}",
        "br i1 %ends, label %exit, label %loop",
        "exit:",
        *[f"store {_VECTOR} %d{k}, ptr %p{k}, align 4" for k in chains],
        "ret void }",
    ]
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=2
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
    blocks, times = np.zeros((os.cpu_count(), _CHAINS, 16), "float32"), []
    with ThreadPoolExecutor(len(blocks)) as pool:
        for _ in range(10):
            started = time.perf_counter()
            list(pool.map(lambda block: spin(block.ctypes.data), blocks))
            times.append(time.perf_counter() - started)
    return 2 * blocks.size * _TRIPS / min(times)


def in_turns(calls, rounds=7):
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, samples in zip(calls, times):
            time.sleep(SETTLE_SECONDS)
            samples.append(median_seconds(call))
    return map(statistics.median, times)


def measure(m, k, n, rng):
    """Yield BLAS's time over graphc's, and graphc's rate, of which a float64's counts double."""
    for dtype, weight in (("float32", 1), ("float64", 2)):
        a, b = T.matrix(dtype=dtype), T.matrix(dtype=dtype)
        f = graphc.function([a, b], a @ b)
        for orders in LAYOUTS.values():
            shapes = zip([(m, k), (k, n)], orders)
            x, y = (np.asarray(rng.random(shape), dtype, order) for shape, order in shapes)
            np.testing.assert_allclose(f(x, y), x @ y, 1e-4)
            ours, theirs = in_turns([functools.partial(g, x, y) for g in (f, np.matmul)])
            yield theirs / ours, weight * 2 * m * k * n / ours


def main():
    peak, rows, rng = 0, {}, np.random.default_rng(0)
    for shape in SHAPES:
        peak = max(peak, float32_peak())  # a busy host can lower any one reading
        rows[shape] = list(measure(*shape, rng))
    print(f"The peak is {peak / 1e9:.0f} GFLOP/s in float32, and half that in float64.\n")
    line(["rows, depth, columns", *[f"{d} `{x}`" for d in ("f32", "f64") for x in LAYOUTS]])
    line(["---", *["--:"] * 2 * len(LAYOUTS)])
    for (m, k, n), cells in rows.items():
        line([f"{m}, {k}, {n}", *[f"{ratio:.2f}, {rate / peak:.0%}" for ratio, rate in cells]])


if __name__ == "__main__":
    in_new_process(main)
