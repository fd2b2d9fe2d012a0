"""Programs of the same kinds at odd sizes, which keep the tuning honest."""

import functools

import numpy as np

from benchmarks.workloads.loops import UNROLLS, filter_data, kalman
from benchmarks.workloads.registry import matrix, normal, workload


@workload("other", lambda rng, scale: [normal(rng, 5000, 4), normal(rng, 4)], lacking=UNROLLS)
def recurrence(ns, pushes, start):
    return ns.fold(lambda push, x: [ns.tanh(0.9 * x + push)], pushes, [start])


@workload(
    "other",
    lambda rng, scale: [normal(rng, 100003), normal(rng, 7), normal(rng, 7)],
    needs_grad=True,
)
def mixture(ns, x, centres, log_widths):
    def logp(centres, log_widths):
        terms = -0.5 * ((x[:, None] - centres) * ns.exp(-log_widths)) ** 2 - log_widths
        return ns.log(ns.exp(terms).sum(axis=1)).mean()

    return ns.value_and_grad(logp, centres, log_widths)


@workload("other", lambda rng, scale: [normal(rng, 1501, 3)])
def n_body(ns, places):
    gaps = places[None, :, :] - places[:, None, :]
    squares = (gaps * gaps).sum(axis=2, keepdims=True) + 0.01
    return [places + 0.001 * (gaps / (squares * ns.sqrt(squares))).sum(axis=1)]


@workload("other", matrix(100003, 37))
def column_statistics(ns, x):
    mean = x.mean(axis=0)
    return [mean, ((x - mean) ** 2).mean(axis=0)]


@workload("other", matrix(2001, 2001))
def symmetrize(ns, x):
    return [x + x.T]


@workload("other", lambda rng, scale: [normal(rng, 701, 131), normal(rng, 503, 131)])
def manhattan(ns, a, b):
    return [abs(a[:, None, :] - b[None, :, :]).sum(axis=2)]


@workload(
    "other", functools.partial(filter_data, states=7, observed=2, steps=613), 0, True, UNROLLS
)
def wider_kalman(ns, *arguments):
    return kalman(ns, *arguments)


@workload(
    "other",
    lambda rng, scale: [np.array([0.1, 0.2, 0.7]), normal(rng, 2311, dtype="float64")],
    0,
    True,
    UNROLLS,
)
def garch(ns, weights, returns):
    def loss(w):
        def step(r, variance, total):
            return [
                w[0] + w[1] * r * r + w[2] * variance,
                total + ns.log(variance) + r * r / variance,
            ]

        return ns.fold(step, returns, [w.sum(), ns.zeros_like(w[0])])[1]

    return ns.value_and_grad(loss, weights)


@workload(
    "other",
    lambda rng, scale: [normal(rng, 37, dtype="float64"), np.full(1501, 0.01)],
    lacking=UNROLLS,
)
def oscillators(ns, phases, ticks):
    def step(dt, x):
        return [x + dt * (1 + ns.tanh(x[None, :] - x[:, None]).mean(axis=1))]

    return ns.fold(step, ticks, [phases])
