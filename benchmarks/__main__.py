"""Time graphc beside its peers, taking turns round by round, and print a Markdown table."""

import argparse
import json
import os
import time

import numpy as np

from benchmarks import scaling, shapes
from benchmarks.comparison import line, measure, ratio, start
from benchmarks.processes import free_blas
from benchmarks.systems import ON_GPU, SYSTEMS
from benchmarks.workloads import SETS, WORKLOADS


def memory_bandwidth():
    """Bytes a second when all cores sum the bytes of an array much larger than the cache."""
    from concurrent.futures import ThreadPoolExecutor

    parts = [np.ones(2**27, "uint8").view("uint64") for _ in range(os.cpu_count())]
    best = 0.0
    with ThreadPoolExecutor(len(parts)) as pool:
        for _ in range(8):
            started = time.perf_counter()
            list(pool.map(np.bitwise_or.reduce, parts))
            best = max(best, sum(part.nbytes for part in parts) / (time.perf_counter() - started))
    return best


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"workloads or sets ({', '.join(SETS)}, shapes); default: all"
    )
    parser.add_argument("--peers", nargs="*", choices=list(SYSTEMS)[1:], default=list(SYSTEMS)[1:])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--scale", type=float, default=1.0, help="multiplies the fusion set's sizes"
    )
    parser.add_argument("--gpu", action="store_true", help="keep all data in the GPU's memory")
    parser.add_argument(
        "--threads", nargs="*", type=int, help="print the scaling over these numbers of cores"
    )
    parser.add_argument("--baseline", help="another checkout of graphc, to time as a peer")
    parser.add_argument("--json", help="also write the figures to this file")
    options = parser.parse_args()
    chosen = [
        w.name
        for w in WORKLOADS.values()
        if not options.names or {w.name, w.group} & set(options.names)
    ]
    if not chosen and options.names != ["shapes"]:
        parser.error(f"the workloads are {', '.join(WORKLOADS)}")
    free_blas()
    if options.threads is not None:
        systems = "graphc", *options.peers
        return scaling.print_table(chosen, systems, options.threads, options.scale, options.rounds)
    if "shapes" in options.names or not (options.names or options.gpu):
        shapes.main(options.rounds)
    if not chosen:
        return
    peers = [peer for peer in options.peers if peer in ON_GPU or not options.gpu]
    workers = {system: start(system, options.gpu) for system in ("graphc", *peers)}
    if options.baseline:
        workers["baseline"] = start("graphc", options.gpu, options.baseline)
    systems, bandwidth, rows = list(workers), memory_bandwidth(), []
    traffic = "GB/s" if options.gpu else "share of bandwidth"
    line(["ms a call", *systems, "fastest peer / graphc", traffic])
    line(["---", *["--:"] * (len(systems) + 2)])
    for name in chosen:
        rows.append(row := measure(name, options.scale, workers, options.rounds))
        rate = row["bytes"] / row["steady"]["graphc"]
        times = [
            f"{row['steady'][system] * 1e3:.3g}" if system in row["steady"] else "-"
            for system in systems
        ]
        line(
            [
                name,
                *times,
                f"{ratio(row):.2f}",
                f"{rate / 1e9:.0f}" if options.gpu else f"{rate / bandwidth:.0%}",
            ]
        )
    for worker in workers.values():
        worker.send(None)
    print(f"\nThe host's memory bandwidth: {bandwidth / 1e9:.1f} GB/s.")
    for ours in (system for system in systems if "graphc" in system):
        for group in dict.fromkeys(row["group"] for row in rows):
            ratios = [
                ratio(row, ours) for row in rows if row["group"] == group and ours in row["steady"]
            ]
            mean, lowest = np.exp(np.log(ratios).mean()), min(ratios, default=np.nan)
            print(f"{ours}, {group}: geometric mean {mean:.2f}, lowest {lowest:.2f}.")
    print()
    line(["s to the first result", *systems])
    line(["---", *["--:"] * len(systems)])
    for row in rows:
        line(
            [
                row["name"],
                *[f"{row['first'][s]:.2f}" if s in row["first"] else "-" for s in systems],
            ]
        )
    if options.json:
        with open(options.json, "w") as file:
            json.dump(rows, file)


if __name__ == "__main__":
    main()
