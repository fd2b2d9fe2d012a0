"""Ordinary array code off the beaten track: selection, FFTs, sparse products, odd ops in loops."""

import functools

import numpy as np
import scipy.sparse

from benchmarks.workloads.loops import UNROLLS, filter_data, filter_likelihood
from benchmarks.workloads.registry import normal, workload

PYTENSOR = ("pytensor-numba", "pytensor-c")
NODES, EDGES = 20_000, 200_000
SIDE = 100


@workload("everyday", lambda rng, scale: [normal(rng, 8, 50_257)])
def top_k(ns, scores):
    return list(ns.largest(scores, 50))


@workload("everyday", lambda rng, scale: [normal(rng, 2000, 3)])
def neighbours(ns, points):
    squares, places = ns.smallest(((points[:, None] - points[None]) ** 2).sum(-1), 16)
    return [squares, places.sum(-1)]  # rounding may swap two that are almost equally near


def _tensors(rng, scale, bond=48, site=4):
    shapes = (bond, site, bond), (bond, site, bond), (bond, bond), (site, site)
    return [normal(rng, *shape) for shape in shapes]


@workload("everyday", _tensors)
def network(ns, *tensors):
    return [ns.einsum("asb,ctd,ac,st->bd", *tensors)]


def _flow(rng, scale, side=128):
    down, across = np.fft.fftfreq(side, 1 / side)[:, None], np.fft.rfftfreq(side, 1 / side)[None]
    squares = down**2 + across**2
    start = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(side, side))) * np.exp(-squares / 100))
    slopes = [1j * np.broadcast_to(k, squares.shape) for k in (across, down)]
    decay = np.exp(-1e-5 * squares) * (squares < (side / 3) ** 2)
    return [10 * start, *slopes, 1 / np.maximum(squares, 1), decay, np.full(20, 0.01)]


@workload("everyday", _flow, 0, True, PYTENSOR)  # which differentiates no complex numbers
def vorticity(ns, start, dx, dy, inverse, decay, ticks):
    def step(dt, spin):
        stream = spin * inverse
        u, v, wx, wy = map(ns.fft.irfft2, (dy * stream, -dx * stream, dx * spin, dy * spin))
        return [(spin - dt * ns.fft.rfft2(u * wx + v * wy)) * decay]

    def enstrophy(w):
        return (ns.fft.irfft2(ns.fold(step, ticks, [ns.fft.rfft2(w)])[0]) ** 2).sum()

    return ns.value_and_grad(enstrophy, start)


def _particles(rng, scale, count=200, steps=500):
    """A step's row has the particles' noise, an observation and a uniform number."""
    rows = np.column_stack([rng.normal(size=(steps, count + 1)), rng.uniform(0.01, 0.99, steps)])
    return [rng.normal(size=count), np.arange(count) / count, rows]


@workload("everyday", _particles, lacking=UNROLLS)
def particle_filter(ns, start, strata, rows):
    def step(row, x, total):
        x = 0.9 * x + 0.5 * row[:-2]
        running = ns.cumsum(ns.exp(-0.5 * (row[-2] - x) ** 2), 0)
        picks = ns.searchsorted(running, (strata + row[-1] * strata[1]) * running[-1])
        return [x[picks], total + ns.log(running[-1] * strata[1])]

    return list(ns.fold(step, rows, [start, ns.zeros_like(start[0])]))


def _jacobians(rng, scale):
    return [np.eye(3), np.eye(3) + 0.1 * rng.normal(size=(2000, 3, 3))]


@workload("everyday", _jacobians, lacking=UNROLLS)
def lyapunov(ns, start, jacobians):
    def step(jacobian, frame, total):
        frame, stretch = ns.qr(jacobian @ frame)
        return [frame, total + ns.log(abs(ns.diagonals(stretch)))]

    return [ns.fold(step, jacobians, [start, ns.zeros_like(start[0])])[1]]


def _with_gaps(rng, scale):
    *parameters, observations = filter_data(rng, scale)
    return [*parameters, np.where(rng.uniform(size=observations.shape) < 0.1, np.nan, observations)]


@workload("everyday", _with_gaps, 0, True, UNROLLS)
def missing_kalman(ns, *arguments):
    return filter_likelihood(ns, arguments, ns.nan_to_zero)


def _maps(rng, scale):
    return [normal(rng, 8, 32, 64, 64), normal(rng, 132, 132)]


@workload("everyday", _maps, 0, True)
def decoder(ns, maps, target):
    def loss(x):
        return ((ns.repeat(ns.repeat(ns.reflect(x), 2, 2), 2, 3) - target) ** 2).mean()

    return ns.value_and_grad(loss, maps)


def _edges(rng, scale):
    return [normal(rng, EDGES), normal(rng, NODES), *rng.integers(0, NODES, (2, EDGES))]


@workload("everyday", _edges, 0, True, PYTENSOR)  # which has no maximum by segment
def graph_attention(ns, scores, features, senders, receivers):
    def loss(scores, features):
        powers = ns.exp(scores - ns.segment_max(ns.held(scores), receivers, NODES)[receivers])
        weights = powers / ns.segment_sum(powers, receivers, NODES)[receivers]
        return (ns.segment_sum(weights * features[senders], receivers, NODES) ** 2).sum()

    return ns.value_and_grad(loss, scores, features)


@functools.cache
def _laplacian():
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (SIDE, SIDE))
    return scipy.sparse.csr_matrix(scipy.sparse.kronsum(line, line))


@workload("everyday", lambda rng, scale: [rng.normal(size=SIDE**2)], 0, True)
def spatial(ns, field):
    return ns.value_and_grad(lambda x: (x * ns.sparse_dot(_laplacian, x)).sum(), field)
