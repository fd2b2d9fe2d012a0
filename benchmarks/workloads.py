"""The workloads, each written once against a small namespace that every system provides."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

M = 2**22


@dataclass(frozen=True)
class Workload:
    """``formula(ns, *arguments)`` returns a list; its last ``n_states`` replace the first arguments.

    ``data(rng, scale)`` makes the arguments, with about ``scale`` times the standard elements.
    """

    name: str
    group: str
    formula: Callable
    data: Callable
    n_states: int = 0
    needs_grad: bool = False


WORKLOADS: dict[str, Workload] = {}


def workload(group, data, n_states=0, needs_grad=False):
    def register(formula):
        WORKLOADS[formula.__name__] = Workload(
            formula.__name__, group, formula, data, n_states, needs_grad
        )
        return formula

    return register


def normal(rng, *shape, dtype="float32", scale=1.0):
    return (rng.standard_normal(shape) * scale).astype(dtype)


def vectors(count, dtype, size=M, low=-1.0, high=1.0):
    return lambda rng, scale: [
        rng.uniform(low, high, round(size * scale)).astype(dtype) for _ in range(count)
    ]


def sides(rows, columns, scale):
    return max(round(rows * math.sqrt(scale)), 3), max(round(columns * math.sqrt(scale)), 3)


def matrix(rows, columns, *extras):
    """A matrix, and for each extra another one (2) or a row's worth (1)."""

    def data(rng, scale):
        shape = sides(rows, columns, scale)
        return [normal(rng, *shape[-ndim:]) for ndim in (2, *extras)]

    return data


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


def _groups(rng, scale):
    rows = [normal(rng, 919, dtype="float64") for _ in range(2)]
    return [
        normal(rng, 85, dtype="float64"),
        np.array(0.4),
        np.array(0.1),
        *rows,
        rng.integers(0, 85, 919),
    ]


@workload("small", _groups)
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


def _descend(ns, loss, parameters):
    value, *gradients = ns.value_and_grad(loss, *parameters)
    return [value, *[p - 0.01 * g for p, g in zip(parameters, gradients)]]


def _model(*shapes, batch):
    def data(rng, scale):
        weights = [normal(rng, *shape, scale=0.05) for shape in shapes]
        return [
            *weights,
            normal(rng, *batch),
            rng.integers(0, 10, batch[1] if len(batch) == 3 else batch[0]),
        ]

    return data


@workload("model", _model((784, 500), (500,), (500, 10), (10,), batch=(60, 784)), 4, True)
def mlp(ns, *arguments):
    *parameters, x, labels = arguments
    return _descend(
        ns, lambda w, b, v, c: ns.cross_entropy(ns.tanh(x @ w + b) @ v + c, labels), parameters
    )


@workload("model", _model((128, 512), (128, 512), (512,), (128, 10), batch=(50, 32, 128)), 4, True)
def lstm(ns, *arguments):
    *parameters, xs, labels = arguments

    def loss(w, u, b, v):
        def step(x, h, c):
            gates = x @ w + h @ u + b
            enter, keep, show = (ns.sigmoid(gates[:, k * 128 : (k + 1) * 128]) for k in range(3))
            c = keep * c + enter * ns.tanh(gates[:, 384:])
            return [show * ns.tanh(c), c]

        return ns.cross_entropy(ns.fold(step, xs, [ns.zeros_like(xs[0])] * 2)[0] @ v, labels)

    return _descend(ns, loss, parameters)


@workload(
    "model",
    _model((20, 1, 5, 5), (20,), (50, 20, 5, 5), (50,), (800, 10), (10,), batch=(60, 1, 28, 28)),
    6,
    True,
)
def lenet(ns, *arguments):
    *parameters, x, labels = arguments

    def loss(k1, b1, k2, b2, w, b):
        maps = x
        for filters, bias in ((k1, b1), (k2, b2)):
            maps = ns.tanh(ns.max_pool(ns.correlate(maps, filters)) + bias[None, :, None, None])
        return ns.cross_entropy(maps.reshape((-1, 800)) @ w + b, labels)

    return _descend(ns, loss, parameters)


@workload("other", lambda rng, scale: [normal(rng, 5000, 4), normal(rng, 4)])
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


@workload("other", _model((50, 97), (97, 97), (97,), (97, 10), batch=(70, 17, 50)), 4, True)
def small_rnn(ns, *arguments):
    *parameters, xs, labels = arguments

    def loss(w, u, b, v):
        start = ns.zeros_like(xs[0] @ w)
        (last,) = ns.fold(lambda x, h: [ns.tanh(x @ w + h @ u + b)], xs, [start])
        return ns.cross_entropy(last @ v, labels)

    return _descend(ns, loss, parameters)
