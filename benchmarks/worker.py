"""One system in a process of its own, which prepares and times workloads when told to."""

import sys
import time
import warnings

import numpy as np

from benchmarks.systems import ON_GPU, SYSTEMS
from benchmarks.workloads import WORKLOADS

ROUND_SECONDS = 0.12


def median_seconds(call):
    """Time batches of calls, each about a millisecond long or more, and return the median call."""
    started = time.perf_counter()
    call()
    batch = max(int(1e-3 / (time.perf_counter() - started)), 1)
    samples, deadline = [], time.perf_counter() + ROUND_SECONDS
    while len(samples) < 2 or time.perf_counter() < deadline:
        started = time.perf_counter()
        for _ in range(batch):
            call()
        samples.append((time.perf_counter() - started) / batch)
    return float(np.median(samples))


def _on_host(x):
    return np.array(np.asarray(x.cpu() if hasattr(x, "cpu") else x))


def serve(system, connection, on_gpu=False, checkout=None):
    """With a ``checkout``, graphc is imported from there."""
    sys.path[:0] = [checkout] if checkout else []
    warnings.simplefilter("ignore")
    call = None
    while (request := connection.recv()) is not None:
        try:
            if request == "time":
                connection.send(median_seconds(call))
                continue
            workload, call = WORKLOADS[request[0]], None
            if system in workload.lacking:
                raise NotImplementedError
            data = workload.data(np.random.default_rng(0), request[1])
            started = time.perf_counter()
            call, collect = (ON_GPU if on_gpu else SYSTEMS)[system](workload, data)
            first = call()
            connection.send((time.perf_counter() - started, [_on_host(x) for x in collect(first)]))
        except NotImplementedError:
            connection.send(None)
        except Exception as error:
            connection.send(RuntimeError(f"{type(error).__name__}: {str(error)[:300]}"))
