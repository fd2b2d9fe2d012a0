"""The table that ``make conformance`` ends with."""

import subprocess
import sys
from pathlib import Path

from benchmarks.workloads import WORKLOADS


def test_it_has_a_share_for_each_fusion_workload_and_the_product(device):
    command = [sys.executable, "-m", "benchmarks.device", "fusion", "--rounds", "1"]
    printed = subprocess.check_output(command, text=True, cwd=Path(__file__).parents[2])
    rows = [line.strip("| ").split(" | ") for line in printed.splitlines() if line.startswith("|")]
    shares = {row[0]: row[-1] for row in rows[2:]}
    assert shares.pop("product").endswith("% of the peak")
    assert [*shares] == [name for name, each in WORKLOADS.items() if each.group == "fusion"]
    assert all(x.endswith(("% of the bandwidth", "needs float64")) for x in shares.values())
