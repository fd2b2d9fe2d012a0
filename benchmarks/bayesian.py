"""Time PyMC's models on graphc and on Numba: ``python -m benchmarks.bayesian``.

It needs the extra ``pymc``. The first table has effective draws a second, against ``pm.sample``
with nutpie. The second has the function that NUTS calls: the log-density and its gradient.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings

import numpy as np

from benchmarks import sampling
from benchmarks.processes import SETTLE_SECONDS, free_blas, use_caches_in

MODES = ("NUMBA", "GRAPHC")


def serve(name, mode, observations, cache, connection):
    """Send the seconds to the first result, and that result; then time calls when told to."""
    use_caches_in(cache)
    warnings.simplefilter("ignore")
    import graphc.pytensor  # noqa: F401
    from benchmarks.worker import median_seconds
    from benchmarks.workloads.bayesian import MODELS, point_in

    model = MODELS[name](observations)
    start = point_in(model)
    point = np.concatenate([start[x.name].ravel() for x in model.continuous_value_vars])
    started = time.perf_counter()
    density = model.logp_dlogp_function(ravel_inputs=True, initial_point=start, mode=mode)
    function = density._pytensor_function
    function.trust_input = True
    result = function(point)
    connection.send((time.perf_counter() - started, np.append(*result)))
    while connection.recv():
        connection.send(median_seconds(lambda: function(point)))


def measure(name, observations, rounds):
    """Return each mode's seconds to the first result, and its seconds a call."""
    context, workers, firsts, results = multiprocessing.get_context("spawn"), [], [], []
    with tempfile.TemporaryDirectory() as caches:
        for mode in MODES:
            ours, theirs = context.Pipe()
            arguments = name, mode, observations, os.path.join(caches, mode), theirs
            (process := context.Process(target=serve, args=arguments, daemon=True)).start()
            theirs.close()
            first, result = ours.recv()
            workers.append((process, ours))
            firsts.append(first)
            results.append(result)
        np.testing.assert_allclose(*results, 1e-8, 1e-8)
        times = [[] for _ in MODES]
        for _ in range(rounds):
            for (_, connection), samples in zip(workers, times):
                time.sleep(SETTLE_SECONDS)
                connection.send(True)
                samples.append(connection.recv())
        for process, connection in workers:
            connection.send(False)
            process.join()
    return firsts, [statistics.median(samples) for samples in times]


def print_gradients(names, observations, rounds):
    print(
        "| model | µs a call: Numba | graphc | ratio | s to the first result: Numba | graphc | ratio |"
    )
    print("| --- |" + " --: |" * 6)
    free_blas()
    ratios = []
    for name in names:
        firsts, calls = measure(name, observations, rounds)
        ratios.append((calls[0] / calls[1], firsts[0] / firsts[1]))
        print(
            f"| {name} | {calls[0] * 1e6:.0f} | {calls[1] * 1e6:.0f} | {ratios[-1][0]:.2f} "
            f"| {firsts[0]:.1f} | {firsts[1]:.2f} | {ratios[-1][1]:.1f} |",
            flush=True,
        )
    call, first = map(statistics.geometric_mean, zip(*ratios))
    print(f"| geometric mean | | | {call:.2f} | | | {first:.1f} |")


def main():
    from benchmarks.workloads.bayesian import MODELS, SMALL_MODELS

    every = SMALL_MODELS | MODELS
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bayesian", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(every)}; default: all")
    parser.add_argument("--only", choices=["sampling", "gradients"])
    parser.add_argument("--observations", type=int, help="default: 1000, and 4000 for gradients")
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.names) - set(every):
        parser.error(f"no model is named {', '.join(unknown)}")
    names = options.names or list(every)
    if options.only != "gradients":
        sampling.print_table(names, options.observations or 1000, options.draws)
    if options.only != "sampling" and (names := [x for x in names if x in MODELS]):
        print()
        print_gradients(names, options.observations or 4000, options.rounds)


if __name__ == "__main__":
    main()
