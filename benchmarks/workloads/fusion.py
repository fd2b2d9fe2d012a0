"""Single fused loops, large and small."""

import math

import numpy as np

from benchmarks.workloads.registry import M, matrix, normal, vectors, workload


@workload("fusion", vectors(2, "float64"))
def polynomial(ns, a, b):
    return [a**2 + b**2 + 2 * a * b]


@workload("fusion", vectors(2, "float64"))
def power10(ns, a, b):
    return [2 * a + b**10]


@workload("fusion", matrix(4096, 1024, 1))
def bias_gelu(ns, x, bias):
    u = x + bias
    return [0.5 * u * (1 + ns.tanh(math.sqrt(2 / math.pi) * (u + 0.044715 * u * u * u)))]


@workload("fusion", vectors(2, "float32", low=0.1, high=10))
def logbeta(ns, x, y):
    return [ns.gammaln(x) + ns.gammaln(y) - ns.gammaln(x + y)]


@workload("fusion", vectors(3, "float64", M // 4, 0.25, 4))
def black_scholes(ns, price, strike, years):
    rate, volatility = 0.02, 0.3
    spread = volatility * ns.sqrt(years)
    d1 = (ns.log(price / strike) + (rate + volatility**2 / 2) * years) / spread
    above, beyond = (0.5 + 0.5 * ns.erf(d * math.sqrt(0.5)) for d in (d1, d1 - spread))
    discounted = strike * ns.exp(-rate * years)
    return [price * above - discounted * beyond, discounted * (1 - beyond) - price * (1 - above)]


@workload("fusion", matrix(4096, 2048))
def sum_squares(ns, x):
    return [(x * x).sum()]


@workload("fusion", matrix(4096, 2048))
def column_squares(ns, x):
    return [(x * x).sum(axis=0)]


@workload("fusion", matrix(4096, 1024))
def softmax(ns, x):
    powers = ns.exp(x - ns.row_max(x))
    return [powers / powers.sum(axis=1, keepdims=True)]


@workload("fusion", matrix(4096, 1024, 1, 2))
def layernorm_grad(ns, x, gain, weights):
    def normalised(x):
        centred = x - x.mean(axis=1, keepdims=True)
        deviation = ns.sqrt((centred * centred).mean(axis=1, keepdims=True) + 1e-5)
        return centred / deviation, deviation

    if ns.value_and_grad:
        return ns.value_and_grad(lambda x, gain: (normalised(x)[0] * gain * weights).sum(), x, gain)
    (unit, deviation), g = normalised(x), weights * gain
    for_x = g - g.mean(axis=1, keepdims=True) - unit * (g * unit).mean(axis=1, keepdims=True)
    return [(unit * g).sum(), for_x / deviation, (unit * weights).sum(axis=0)]


@workload("fusion", vectors(4, "float32", low=0.5), n_states=3)
def adam(ns, weights, mean, square, gradient):
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient * gradient
    return [weights - 0.001 * mean / (ns.sqrt(square) + 1e-8), mean, square]


def _points(rng, scale):
    count, depth = max(round(1024 * scale ** (1 / 3)), 2), max(round(32 * scale ** (1 / 3)), 2)
    return [normal(rng, count, depth), normal(rng, count, depth)]


@workload("fusion", _points)
def pairwise(ns, a, b):
    return [ns.sqrt(((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=2))]


@workload("fusion", matrix(2050, 2050))
def stencil(ns, u):
    return [u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]]


@workload("small", lambda rng, scale: [normal(rng, 3, 4) for _ in range(3)])
def tiny_add(ns, a, b, c):
    return [a + b + c]


def grouped_rows(rng, scale):
    rows = [normal(rng, 919, dtype="float64") for _ in range(2)]
    return [
        normal(rng, 85, dtype="float64"),
        np.array(0.4),
        np.array(0.1),
        *rows,
        rng.integers(0, 85, 919),
    ]


@workload("small", grouped_rows)
def hierarchical_logp(ns, intercepts, slope, log_scale, x, y, group):
    def residuals(intercepts, slope, log_scale):
        return (y - intercepts[group] - slope * x) * ns.exp(-log_scale)

    def logp(intercepts, slope, log_scale):
        z = residuals(intercepts, slope, log_scale)
        return (-0.5 * z * z - log_scale).sum() - 0.5 * (intercepts * intercepts).sum()

    parameters = intercepts, slope, log_scale
    if ns.value_and_grad:
        return ns.value_and_grad(logp, *parameters)
    z = residuals(*parameters)
    pull, squares = z * np.exp(-log_scale), z @ z
    value = -0.5 * squares - len(z) * log_scale - 0.5 * intercepts @ intercepts
    return [
        value,
        np.bincount(group, pull, len(intercepts)) - intercepts,
        pull @ x,
        squares - len(z),
    ]
