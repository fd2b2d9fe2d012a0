"""How the time of each workload falls with the number of cores, beside the peers'."""

import os
import statistics

from benchmarks.comparison import line, measure, ratio, start


def print_table(names, systems, counts, scale, rounds):
    """Each count gets new processes, which may use only so many cores. It needs Linux."""
    allowed, rows = sorted(os.sched_getaffinity(0)), {}
    counts = counts or [*(n for n in (1, 2, 4, 16) if n < len(allowed)), len(allowed)]
    if not 0 < min(counts) <= max(counts) <= len(allowed):
        raise SystemExit(f"this machine offers from 1 to {len(allowed)} cores")
    for count in counts:
        os.sched_setaffinity(0, allowed[:count])
        workers = {system: start(system, on_gpu=False) for system in systems}
        for name in names:
            row = measure(name, scale, workers, rounds)
            rows.setdefault(name, []).append((1e3 * row["steady"]["graphc"], ratio(row)))
        for worker in workers.values():
            worker.send(None)
    os.sched_setaffinity(0, allowed)
    rows["geometric mean"] = [
        [statistics.geometric_mean(figures) for figures in zip(*column)]
        for column in zip(*rows.values())
    ]
    line(["", *(f"ms on {n} | speed-up | fastest peer / graphc" for n in counts)])
    line(["---", *["--:"] * 3 * len(counts)])
    for name, cells in rows.items():
        line([name, *(f"{ms:.3g} | {cells[0][0] / ms:.1f} | {gain:.2f}" for ms, gain in cells)])
