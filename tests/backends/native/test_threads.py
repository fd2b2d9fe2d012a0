import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphc
import graphc.tensor as T


def sums(threads):
    x = T.fmatrix()
    with graphc.change_flags(threads=threads):
        return graphc.function([x], [T.exp(x).sum(), T.tanh(x).sum(0), x * 2], "NATIVE")


@pytest.mark.parametrize("threads", [1, 2, 23])
def test_results_do_not_depend_on_timing(threads, rng):
    """Callers compete for the pool, and with 23 threads the workers compete for the cores."""
    f, data = [sums(threads) for _ in range(3)], rng.standard_normal((300, 1500), "float32")
    first = f[0](data)
    np.testing.assert_allclose(first[0], np.exp(data, dtype="float64").sum(), 1e-6)
    assert (max(launch.groups for launch in f[0].launches()) > 1) == (threads > 1)

    def agrees(number):
        return all(map(np.array_equal, f[number % 3](data), first))

    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(agrees, range(600)))


def test_a_long_kernel_lets_other_threads_run():
    x, data, ticks = T.dvector(), np.ones(1 << 21), []
    f = graphc.function([x], T.gammaln(x), "NATIVE")
    f(data)
    go, interval = threading.Event(), sys.getswitchinterval()
    other = threading.Thread(target=lambda: go.wait() and ticks.append(1))
    other.start()
    sys.setswitchinterval(1000)  # the other thread now runs only if this one lets go
    try:
        go.set()
        assert any(f(data) is not None and ticks for _ in range(50))
    finally:
        sys.setswitchinterval(interval)
        other.join()


WORKERS = """
import os, time, numpy as np, graphc, graphc.tensor as T
from pathlib import Path

def states():
    return {task.name: (task / "stat").read_text().rsplit(") ", 1)[1][0] for task in Path("/proc/self/task").iterdir()}

def workers(threads):
    graphc.config.threads, before, x = threads, states(), T.fvector()
    assert graphc.function([x], T.exp(x).sum(), "NATIVE")(np.zeros(10**6, "float32")) == 10**6
    return set(states()) - set(before)

cores = os.sched_getaffinity(0)
os.sched_setaffinity(0, {min(cores)})
assert not workers(0)
os.sched_setaffinity(0, cores)
started = workers(4)
assert len(started) == 3 and all(os.sched_getaffinity(int(task)) == cores for task in started)
assert not workers(3)
while any(states()[task] != "S" for task in started):
    time.sleep(0.01)
if not (child := os.fork()):
    os._exit(len(workers(3)))
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
assert not workers(4)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it looks at the threads in /proc")
def test_workers_follow_the_mask_sleep_when_idle_and_start_again_after_a_fork(python):
    python(WORKERS, OPENBLAS_NUM_THREADS="1")
