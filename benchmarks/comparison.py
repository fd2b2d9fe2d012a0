"""Checking and timing one workload in several systems, which take turns round by round."""

import multiprocessing
import statistics
import sys
import time

import numpy as np

from benchmarks.processes import SETTLE_SECONDS
from benchmarks.worker import serve
from benchmarks.workloads import WORKLOADS


def start(system, on_gpu, checkout=None):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=serve, args=(system, theirs, on_gpu, checkout), daemon=True).start()
    return ours


def ask(connection, request):
    connection.send(request)
    return connection.recv()


def agree(ours, theirs):
    def close(a, b):
        tolerance = 1e-9 if a.dtype == "float64" else 5e-4
        return a.shape == b.shape and np.allclose(a, b, tolerance, tolerance * np.abs(b).max())

    return len(ours) == len(theirs) and all(map(close, ours, theirs))


def measure(name, scale, workers, rounds):
    """Return each system's first call and steady time. A result that differs ends the run."""
    prepared = {system: ask(worker, (name, scale)) for system, worker in workers.items()}
    if isinstance(prepared["graphc"], Exception):
        raise prepared["graphc"]
    for system, outcome in list(prepared.items()):
        if not isinstance(outcome, tuple):
            print(
                f"{name}: {system} does not run it{f' ({outcome})' if outcome else ''}",
                file=sys.stderr,
            )
            del prepared[system]
        elif "graphc" not in system and any(np.isnan(x).any() for x in outcome[1]):
            print(f"{name}: {system} gives nan", file=sys.stderr)
            del prepared[system]
        elif not agree(prepared["graphc"][1], outcome[1]):
            raise SystemExit(f"{name}: the results of graphc and {system} differ")
    times = {system: [] for system in prepared}
    for _ in range(rounds):
        for system in prepared:
            time.sleep(SETTLE_SECONDS)
            times[system].append(ask(workers[system], "time"))
    workload = WORKLOADS[name]
    arrays = [*workload.data(np.random.default_rng(0), scale), *prepared["graphc"][1]]
    return {
        "name": name,
        "group": workload.group,
        "bytes": sum(x.nbytes for x in arrays),
        "first": {system: outcome[0] for system, outcome in prepared.items()},
        "steady": {system: statistics.median(samples) for system, samples in times.items()},
    }


def ratio(row, ours="graphc"):
    peers = [seconds for system, seconds in row["steady"].items() if "graphc" not in system]
    return min(peers) / row["steady"][ours] if peers else float("nan")


def line(cells):
    print("| " + " | ".join(cells) + " |", flush=True)
