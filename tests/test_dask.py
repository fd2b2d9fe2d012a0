import os
import signal
import threading
import time

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import graphc
import graphc.tensor as T
from graphc.dask import map_rows, sum_rows

X, W = T.dmatrix(), graphc.shared(np.linspace(-1, 1, 100))
LOSS = T.tanh(X.dot(W)).sum()


def test_rows_are_mapped_with_the_current_shared_values():
    data = np.random.default_rng(0).random((10, 100))
    f = graphc.function([X], {"scores": X.dot(W)})
    for _ in range(2):
        W.set_value(-W.get_value())
        np.testing.assert_allclose(
            map_rows(f, da.from_array(data, (3, 40)))["scores"].compute(), data @ W.get_value()
        )


def test_updates_are_refused():
    with pytest.raises(ValueError, match="its own copy"):
        sum_rows(graphc.function([X], LOSS, updates={W: W * 2}), da.ones((4, 100)))


@pytest.mark.long
def test_data_larger_than_a_worker_while_one_is_killed():
    f = graphc.function([X], [LOSS, graphc.grad(LOSS, W)])
    data = da.random.default_rng(0).random((800_000, 100), chunks=(10_000, 100))
    expected = [sum(terms) for terms in zip(*[f(block.compute()) for block in data.blocks])]
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, memory_limit=600_000_000, **options) as cluster,
        Client(cluster) as client,
    ):
        assert data.nbytes > 600_000_000
        victim, killed = next(iter(client.run(os.getpid).values())), []

        def kill_once_busy():
            while not any(
                task.state == "memory" for task in list(cluster.scheduler.tasks.values())
            ):
                time.sleep(0.01)
            killed.append(os.kill(victim, signal.SIGKILL))

        threading.Thread(target=kill_once_busy, daemon=True).start()
        results = sum_rows(f, data)
    assert killed
    for got, wanted in zip(results, expected):
        np.testing.assert_allclose(got, wanted, 1e-10)
