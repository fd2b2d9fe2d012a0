"""Logistic regression, with the gradient summed over the blocks of a Dask array."""

import dask.array as da
import numpy as np
from distributed import Client

import graphc
import graphc.tensor as T
from graphc.dask import sum_rows

if __name__ == "__main__":
    truth = np.array([2.0, -1.0, 0.5])
    features = da.random.default_rng(0).normal(size=(40_000, 3), chunks=(10_000, 3))
    labels = da.random.default_rng(1).random(40_000, chunks=10_000) < 1 / (
        1 + da.exp(-features @ truth)
    )

    x, y, w = T.dmatrix("x"), T.vector("y", "bool"), graphc.shared(np.zeros(3))
    loss = T.nnet.binary_crossentropy(T.nnet.sigmoid(x @ w), y).sum()
    gradient = graphc.function([x, y], graphc.grad(loss, w))
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        for _ in range(25):
            w.set_value(w.get_value() - 5 * sum_rows(gradient, features, labels) / len(labels))
    print("weights:", w.get_value())
    np.testing.assert_allclose(w.get_value(), truth, atol=0.1)
