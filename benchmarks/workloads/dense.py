"""Programs that spend their time in products, convolutions and factorizations."""

import math

import numpy as np

from benchmarks.workloads.models import PYTENSOR, descend
from benchmarks.workloads.registry import normal, workload

WIDTH, HEADS, LAYERS, SYMBOLS = 128, 4, 2, 256


@workload(
    "dense", lambda rng, scale: [normal(rng, 512, 1024), normal(rng, 1024, 1024), normal(rng, 1024)]
)
def dense_relu(ns, x, w, b):
    return [ns.relu(x @ w + b)]


def _attend(ns, q, k, v, width):
    places = ns.positions(q, -2)
    scores = q @ ns.swap(k, -1, -2) * (1 / math.sqrt(width))
    return ns.last_softmax(ns.where(places[:, None] >= places[None, :], scores, -1e9)) @ v


@workload("dense", lambda rng, scale: [normal(rng, 8, 1024, 64) for _ in range(3)])
def attention(ns, q, k, v):
    return [_attend(ns, q, k, v, 64)]


def gpt_weights(rng, context):
    layer = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    shapes = [(SYMBOLS, WIDTH), (context, WIDTH), *layer * LAYERS, (WIDTH, SYMBOLS)]
    return [normal(rng, *shape, scale=0.05) for shape in shapes]


def _normalised(ns, x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / ns.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)


def gpt_features(ns, weights, tokens, dropout=lambda x: x):
    """Return what the last matrix turns into scores, for a batch of rows of tokens."""
    symbols, places, *layers, _ = weights
    batch, length = tokens.shape[0], tokens.shape[1]
    x = symbols[tokens] + places[:length]
    for k in range(LAYERS):
        mix, merge, widen, narrow = layers[4 * k : 4 * k + 4]
        mixed = (_normalised(ns, x) @ mix).reshape((batch, length, 3, HEADS, WIDTH // HEADS))
        heads = _attend(ns, *[ns.swap(mixed[:, :, n], 1, 2) for n in range(3)], WIDTH // HEADS)
        x = x + dropout(ns.swap(heads, 1, 2).reshape((batch, length, WIDTH)) @ merge)
        u = _normalised(ns, x) @ widen
        gelu = 0.5 * u * (1 + ns.tanh(math.sqrt(2 / math.pi) * (u + 0.044715 * u * u * u)))
        x = x + dropout(gelu @ narrow)
    return _normalised(ns, x)


_GPT_WEIGHTS = 3 + 4 * LAYERS


def _gpt_data(rng, scale):
    """Nothing is dropped, so that results compare, but each system draws its masks."""
    weights = gpt_weights(rng, 128)
    moments = [np.full_like(w, start) for start in (0, 1e-4) for w in weights]
    return [*weights, *moments, np.array(0, "float32"), *rng.integers(0, SYMBOLS, (2, 16, 128))]


@workload("dense", _gpt_data, 3 * _GPT_WEIGHTS, True, draws=True)
def gpt(ns, *arguments):
    *states, rate, tokens, targets = arguments
    weights, means, squares = (states[k * _GPT_WEIGHTS :][:_GPT_WEIGHTS] for k in range(3))

    def dropout(x):
        return ns.where(ns.uniform(x) >= rate, x / (1 - rate), 0)

    def loss(*weights):
        scores = gpt_features(ns, weights, tokens, dropout) @ weights[-1]
        return ns.cross_entropy(scores.reshape((-1, SYMBOLS)), targets.reshape((-1,)))

    value, *slopes = ns.value_and_grad(loss, *weights)
    means = [0.9 * m + 0.1 * g for m, g in zip(means, slopes)]
    squares = [0.999 * s + 0.001 * g * g for s, g in zip(squares, slopes)]
    steps = [m / (ns.sqrt(s) + 1e-8) + 0.01 * w for w, m, s in zip(weights, means, squares)]
    return [value, *[w - 0.001 * step for w, step in zip(weights, steps)], *means, *squares]


def _block(rng, scale):
    layer = [normal(rng, 32, 32, 3, 3, scale=0.05), np.ones(32, "float32"), np.zeros(32, "float32")]
    return [*layer, *[x[::-1].copy() for x in layer], normal(rng, 32, 32, 32, 32)]


@workload("dense", _block, 6, True, PYTENSOR)
def resnet(ns, *arguments):
    *parameters, x = arguments

    def layer(maps, filters, gain, shift):
        maps = ns.padded_correlate(maps, filters, 1)
        centred = maps - maps.mean(axis=(0, 2, 3), keepdims=True)
        deviation = ns.sqrt((centred * centred).mean(axis=(0, 2, 3), keepdims=True) + 1e-5)
        return centred / deviation * gain[None, :, None, None] + shift[None, :, None, None]

    def loss(*p):
        return (ns.relu(x + layer(ns.relu(layer(x, *p[:3])), *p[3:])) ** 2).mean()

    return descend(ns, loss, parameters)


def _separable(rng, scale):
    return [normal(rng, 16, 64, 56, 56), normal(rng, 64, 1, 3, 3), normal(rng, 64, 64, 1, 1)]


@workload("dense", _separable, lacking=("numpy", *PYTENSOR))
def depthwise(ns, x, each, across):
    return [ns.correlate(ns.padded_correlate(x, each, 64), across)]


def _observations(rng, scale):
    x = rng.uniform(-3, 3, (500, 2))
    return [np.array([0.1, -0.2, -1.0]), x, np.sin(x).sum(axis=1)]


@workload("dense", _observations, 0, True)
def gp(ns, logarithms, x, y):
    def logp(p):
        squares, places = ((x[:, None, :] - x[None, :, :]) ** 2).sum(axis=2), ns.positions(x, 0)
        noise = ns.where(ns.equal(places[:, None], places[None, :]), ns.exp(p[2]), 0)
        factor = ns.cholesky(ns.exp(p[0] - 0.5 * squares * ns.exp(-2 * p[1])) + noise)
        whitened = ns.solve_lower(factor, y[:, None])
        return -0.5 * (whitened * whitened).sum() - ns.log(ns.diagonals(factor)).sum()

    return ns.value_and_grad(logp, logarithms)


def _roots(rng, scale):
    return [normal(rng, 2000, 4, 4, dtype="float64"), np.eye(4)]


@workload("dense", _roots, 0, True)
def small_cholesky(ns, roots, ridge):
    def total(roots):
        return 2 * ns.log(ns.diagonals(ns.cholesky(roots @ ns.swap(roots, 1, 2) + ridge))).sum()

    return ns.value_and_grad(total, roots)
