"""Time a product and some sets of workloads on the OpenCL device, beside the peers that are installed.

Data stays in the device's memory. The table is in Markdown, to paste into a report.
"""

import argparse
import importlib.util
import math
import timeit

import numpy as np
import pyopencl as cl

import graphc
from benchmarks.comparison import line, measure, ratio, start
from benchmarks.processes import free_blas
from benchmarks.systems import ON_GPU
from benchmarks.workloads import WORKLOADS
from benchmarks.workloads.registry import normal, workload

_CHAINS, _TRIPS, _ITEMS_PER_UNIT = 8, 1024, 8192
_PROBES = f"""
kernel void copy(global const float4 *x, global float4 *y) {{
    y[get_global_id(0)] = x[get_global_id(0)];
}}
kernel void spin(global const VECTOR *x, global VECTOR *y) {{
    const VECTOR c = x[get_global_id(0)];
    VECTOR {", ".join(f"a{k} = c + {k}" for k in range(_CHAINS))};
    for (int trip = 0; trip < {_TRIPS}; trip++) {{
        {" ".join(f"a{k} = a{k} * c + c;" for k in range(_CHAINS))}
    }}
    y[get_global_id(0)] = {" + ".join(f"a{k}" for k in range(_CHAINS))};
}}"""
_PROBE_BYTES = 1 << 28
_STANDARD_BANDWIDTH, _PRODUCT_SECONDS = 100e9, 0.02
"""Sizes follow the device's speed, so that neither a launch nor a cache is what gets timed."""


@workload("device", lambda rng, order: [normal(rng, order, order) for _ in range(2)])
def product(ns, a, b):
    return [a @ b]


def limits_of(device):
    """Return the bytes a second that a plain copy reaches, and the float32 operations of a loop."""
    nbytes, queue = min(_PROBE_BYTES, device.limits.largest_allocation // 2), device.queue
    buffers = [device.buffer_of(np.full(nbytes // 4, 0.5, "float32")) for _ in range(2)]
    lanes = max(queue.device.native_vector_width_float, 4)
    probes = cl.Program(device.context, _PROBES).build(f"-DVECTOR=float{lanes}")

    def seconds(kernel, items):
        return min(timeit.repeat(lambda: kernel(queue, (items,), None, *buffers).wait(), number=1))

    items = min(_ITEMS_PER_UNIT * device.limits.units, nbytes // (4 * lanes))
    operations = items * _TRIPS * _CHAINS * lanes * 2
    return 2 * nbytes / seconds(probes.copy, nbytes // 16), operations / seconds(probes.spin, items)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("sets", nargs="*", default=["fusion", "model", "dense", "loops"])
    options, device = parser.parse_args(), graphc.opencl.current_device()
    bandwidth, peak = limits_of(device)
    scale = min(bandwidth / _STANDARD_BANDWIDTH, 8)
    order = min(1 << round(math.log2(peak * _PRODUCT_SECONDS / 2) / 3), 4096)
    print(f"{device.info.name}; {device.info.platform}; driver {device.info.driver}.")
    print(f"It copies {bandwidth / 1e9:,.1f} GB/s, and peaks at {peak / 1e9:,.0f} GFLOP/s.")
    print(f"The fusion set is at {scale:.2g} times its size, and the product of order {order}.\n")
    free_blas()
    systems = [name for name in ON_GPU if importlib.util.find_spec(name.split(".")[0])]
    workers = {name: start(name, on_gpu=True) for name in systems}
    if len(workers) == 1:
        workers["numpy"] = start("numpy", on_gpu=False)  # so that something checks the results
    line(["ms a call", *workers, "fastest peer / graphc", "graphc's share"])
    line(["---", *["--:"] * (len(workers) + 2)])
    chosen = [each for each in WORKLOADS.values() if each.group in options.sets]
    scales = {each.name: scale if each.group == "fusion" else 1 for each in chosen}
    for name, size in ({"product": order} | scales).items():
        data = WORKLOADS[name].data(np.random.default_rng(0), size)
        if not device.limits.fp64 and any(x.dtype == "float64" for x in data):
            line([name, *["-"] * (len(workers) + 1), "needs float64"])
            continue
        row = measure(name, size, workers, options.rounds)
        times, ours = row["steady"], row["steady"]["graphc"]
        share = f"{row['bytes'] / ours / bandwidth:.0%} of the bandwidth"
        if name == "product":
            share = f"{2 * order**3 / ours / peak:.0%} of the peak"
        cells = [f"{times[x] * 1e3:.3g}" if x in times else "-" for x in workers]
        is_bounded = WORKLOADS[name].group in ("device", "fusion")
        line([name, *cells, f"{ratio(row):.2f}", share if is_bounded else "-"])
    for worker in workers.values():
        worker.send(None)


if __name__ == "__main__":
    main()
