"""Figures beside the main table: ``python -m benchmarks.extras [NAME ...]``, as named at the end."""

import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import graphc
import graphc.tensor as T
from benchmarks.processes import in_new_process
from benchmarks.systems import SYSTEMS
from benchmarks.worker import median_seconds
from benchmarks.workloads import WORKLOADS


def seconds_to_compile(name, layers):
    library, tensor = importlib.import_module(name), importlib.import_module(f"{name}.tensor")
    x = hidden = tensor.dmatrix()
    parameters = [
        library.shared(value) for _ in range(layers) for value in (np.eye(8), np.zeros(8))
    ]
    for weights, bias in zip(parameters[::2], parameters[1::2]):
        hidden = tensor.tanh(tensor.dot(hidden, weights) + bias)
    loss = (hidden**2).mean()
    updates = [(p, p - 0.01 * g) for p, g in zip(parameters, library.grad(loss, parameters))]
    started = time.perf_counter()
    library.function([x], loss, updates=updates)
    return time.perf_counter() - started


def compile_times():
    """``function()`` on the training step of a narrow MLP."""
    sys.setrecursionlimit(100_000)  # for PyTensor
    for name in ("graphc", "pytensor"):
        seconds_to_compile(name, 2)
        print(
            name,
            *[f"{layers} layers: {seconds_to_compile(name, layers):.3f} s" for layers in (20, 200)],
        )


def block_products():
    """64 x 64 blocks of 64 x 64, with 8 picked each way, for a batch of 64."""
    rng = np.random.default_rng(0)
    w, h, b = (rng.random(shape, "float32") for shape in ((64, 64, 64, 64), (64, 8, 64), (64, 64)))
    rows, columns = rng.integers(0, 64, (2, 64, 8))
    inputs = [T.ftensor4(), T.ftensor3(), T.lmatrix(), T.fmatrix(), T.lmatrix()]
    function = graphc.function(inputs, T.nnet.sparse_block_dot(*inputs))
    calls = {
        "graphc": lambda: function(w, h, rows, b, columns),
        "numpy": lambda: (
            b[columns] + np.einsum("bij,biojk->bok", h, w[rows[:, :, None], columns[:, None]])
        ),
    }
    np.testing.assert_allclose(calls["graphc"](), calls["numpy"](), rtol=1e-4)
    print(*[f"{name}: {median_seconds(call) * 1e3:.2f} ms" for name, call in calls.items()])


def sizes():
    """graphc's time as a share of 1.3 times NumPy's plus 5 us, at 10^2 to 10^7 elements."""
    for workload in (w for w in WORKLOADS.values() if w.group == "fusion"):
        standard = (
            2**25
            if workload.name == "pairwise"
            else workload.data(np.random.default_rng(0), 1)[0].size
        )
        shares = []
        for power in range(2, 8):
            data = workload.data(np.random.default_rng(0), 10**power / standard)
            calls = [SYSTEMS[system](workload, data)[0] for system in ("graphc", "numpy")]
            calls[0]()
            ours, theirs = map(median_seconds, calls)
            shares.append(f"{ours / (1.3 * theirs + 5e-6):.2f}")
        print(f"{workload.name:16}", *shares)


_FIRST_CALL = """
import time, numpy as np
marks = [time.perf_counter()]
import graphc, graphc.tensor as T
data = np.ones((1000, 1000), "float32")
marks.append(time.perf_counter())
x = T.fmatrix()
graphc.function([x], T.nnet.softmax(x * 3))(data)
print(f"import {marks[1] - marks[0]:.3f} s, define to first result {time.perf_counter() - marks[1]:.3f} s")
"""


def start_up():
    """New processes; the first warms the disk cache."""
    for _ in range(4):
        subprocess.run([sys.executable, "-c", _FIRST_CALL], check=True)


_COLD_CALL = """
import sys, time, numpy as np
from benchmarks.systems import SYSTEMS
from benchmarks.workloads import WORKLOADS
system, workload = sys.argv[1], WORKLOADS[sys.argv[2]]
__import__("jax.numpy" if system == "jax" else system.split("-")[0] + ".tensor")
data = workload.data(np.random.default_rng(0), 1)
started = time.perf_counter()
SYSTEMS[system](workload, data)[0]()
print(time.perf_counter() - started)
"""


def _seconds_with_empty_caches(*arguments, script=_COLD_CALL):
    with tempfile.TemporaryDirectory() as folder:
        caches = {"XDG_CACHE_HOME": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        command = [sys.executable, "-W", "ignore", "-c", script, *arguments]
        return float(subprocess.check_output(command, env=os.environ | caches))


def _cold_starts(names, peers):
    ratios = {peer: [] for peer in peers}
    for name in names:
        ours, *others = (_seconds_with_empty_caches(x, name) for x in ("graphc", *peers))
        for peer, theirs in zip(peers, others):
            ratios[peer].append(theirs / ours)
            print(f"{name:18} graphc {ours:.2f}  {peer} {theirs:.2f}", flush=True)
    for peer, own in ratios.items():
        print(f"{peer}: geometric mean {statistics.geometric_mean(own):.2f}, lowest {min(own):.2f}")


def cold_start():
    """Seconds from defining a function to its first result, in a new process with empty caches."""
    _cold_starts([w.name for w in WORKLOADS.values() if w.group != "loops"], ["jax"])


def cold_loops():
    """The same for the loops, and for PyTensor too."""
    names = [w.name for w in WORKLOADS.values() if w.group == "loops"]
    _cold_starts(names, ["jax", "pytensor-numba"])


_CHAIN = """
import sys, time, numpy as np, graphc, graphc.tensor as T
started, x = time.perf_counter(), T.dvector()
steps = [T.sin, lambda y: y * 0.9, lambda y: y + x, T.tanh, abs, lambda y: y * x, T.nnet.sigmoid]
picks = {
    "one op": [0] * 10_000,
    "seven ops in turn": np.arange(10_000) % 7,
    "seven ops at random": np.random.default_rng(0).integers(0, 7, 10_000),
}
y = x
for pick in picks[sys.argv[1]]:
    y = steps[pick](y)
graphc.function([x], y)(np.linspace(0, 1, 10_000))
print(time.perf_counter() - started)
"""


def long_chains():
    """The same for 10,000 elementwise nodes on 10,000 numbers: the median of 3."""
    for kind in ("one op", "seven ops in turn", "seven ops at random"):
        times = [_seconds_with_empty_caches(kind, script=_CHAIN) for _ in range(3)]
        print(f"{kind}: {statistics.median(times):.1f} s", flush=True)


if __name__ == "__main__":
    figures = {
        "compile": compile_times,
        "blocks": block_products,
        "sizes": sizes,
        "start": start_up,
        "cold": cold_start,
        "cold-loops": cold_loops,
        "chain": long_chains,
    }
    if not set(sys.argv[1:]) <= set(figures):
        sys.exit(f"the figures are {', '.join(figures)}")
    for name in sys.argv[1:] or figures:
        print(f"\n{figures[name].__doc__}", flush=True)
        in_new_process(figures[name])
