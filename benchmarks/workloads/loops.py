"""Filters, solvers, samplers and recurrent networks."""

import numpy as np

from benchmarks.workloads.fusion import grouped_rows
from benchmarks.workloads.models import descend, model
from benchmarks.workloads.registry import normal, workload

UNROLLS = ("torch.compile",)
"""It would write out every one of a thousand steps."""


@workload("loops", model((50, 97), (97, 97), (97,), (97, 10), batch=(70, 17, 50)), 4, True)
def small_rnn(ns, *arguments):
    *parameters, xs, labels = arguments

    def loss(w, u, b, v):
        start = ns.zeros_like(xs[0] @ w)
        (last,) = ns.fold(lambda x, h: [ns.tanh(x @ w + h @ u + b)], xs, [start])
        return ns.cross_entropy(last @ v, labels)

    return descend(ns, loss, parameters)


def filter_data(rng, scale, states=4, observed=3, steps=1000):
    def random(*shape):
        return normal(rng, *shape, dtype="float64")

    moves = 0.8 * np.linalg.qr(random(states, states))[0]
    return [
        moves,
        random(observed, states),
        0.1 * np.eye(states),
        np.eye(observed),
        random(steps, observed),
    ]


def filter_likelihood(ns, arguments, cleaned=lambda y: y):
    *parameters, observations = arguments

    def logp(moves, sees, drift, noise):
        def step(y, mean, spread, total):
            mean, spread = moves @ mean, moves @ spread @ moves.T + drift
            surprise, doubt = cleaned(y) - sees @ mean, sees @ spread @ sees.T + noise
            gain = ns.solve(doubt, sees @ spread).T
            cost = (surprise * ns.solve(doubt, surprise)).sum() + ns.log_determinant(doubt)
            return [mean + gain @ surprise, spread - gain @ sees @ spread, total - 0.5 * cost]

        start = [ns.zeros_like(moves[0]), drift, ns.zeros_like(moves[0, 0])]
        return ns.fold(step, observations, start)[2]

    return ns.value_and_grad(logp, *parameters)


@workload("loops", filter_data, 0, True, UNROLLS)
def kalman(ns, *arguments):
    return filter_likelihood(ns, arguments)


def _orbit(rng, scale):
    return [np.array([1.1, 0.4, 0.1, 0.4]), np.array([5.0, 2.0]), rng.uniform(1, 5, (1000, 2))]


@workload("loops", _orbit, 0, True, UNROLLS)
def rk4(ns, rates, start, observed):
    dt = 0.01

    def loss(p):
        def slope(s):
            return ns.stack([p[0] * s[0] - p[1] * s[0] * s[1], p[2] * s[0] * s[1] - p[3] * s[1]])

        def step(seen, s, total):
            k1 = slope(s)
            k2 = slope(s + dt / 2 * k1)
            k3 = slope(s + dt / 2 * k2)
            s = s + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(s + dt * k3))
            return [s, total + ((s - seen) ** 2).sum()]

        return ns.fold(step, observed, [start, ns.zeros_like(start[0])])[1]

    return ns.value_and_grad(loss, rates)


def _chain(rng, scale):
    """Each system has its own random numbers. They are scaled away, so that results compare."""
    intercepts, slope, log_scale, *rows = grouped_rows(rng, scale)
    kick = normal(rng, 87, dtype="float64")
    return [
        np.array([*intercepts, slope, log_scale]),
        kick,
        np.array(1e-30),
        np.full(32, 0.002),
        *rows,
    ]


@workload("loops", _chain, 0, True, draws=True)
def hmc(ns, start, kick, heat, ticks, x, y, group):
    def logp(q):
        intercepts, slope, log_scale = q[:-2], q[-2], q[-1]
        z = (y - intercepts[group] - slope * x) * ns.exp(-log_scale)
        return (-0.5 * z * z - log_scale).sum() - 0.5 * (intercepts * intercepts).sum()

    def step(dt, q, p, force, _):
        p = p + dt / 2 * force
        q = q + dt * p
        density, force = ns.value_and_grad(logp, q)
        return [q, p + dt / 2 * force, force, density]

    momenta, (before, force) = kick + heat * ns.normal(start), ns.value_and_grad(logp, start)
    q, p, _, after = ns.fold(step, ticks, [start, momenta, force, before])
    gain = after - before - 0.5 * ((p * p).sum() - (momenta * momenta).sum())
    return [ns.where(ns.log(heat * ns.uniform(heat)) < gain, q, start), gain]


def _hidden_states(rng, scale):
    tables = [np.log(rng.dirichlet(np.ones(n), 16)) for n in (16, 32)]
    return [*tables, rng.integers(0, 32, 2000)]


@workload("loops", _hidden_states, 0, True, UNROLLS)
def hmm(ns, moves, emissions, symbols):
    def logp(moves, emissions):
        def step(symbol, belief):
            return [ns.logsumexp(belief[:, None] + moves, 0) + emissions[:, symbol]]

        return ns.logsumexp(ns.fold(step, symbols, [ns.zeros_like(moves[0])])[0], 0)

    return ns.value_and_grad(logp, moves, emissions)


def _membrane(rng, scale):
    bump = np.exp(-(np.linspace(-8, 8, 128, dtype="float32") ** 2))
    return [
        rng.uniform(0.4, 0.6, (128, 128)).astype("float32"),
        np.outer(bump, bump),
        np.full(1000, 0.5, "float32"),
    ]


@workload("loops", _membrane, 0, True, UNROLLS)
def wave(ns, speed, start, ticks):
    def loss(speed):
        def step(dt, u, before):
            inner = u[1:-1, 1:-1]
            bend = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner
            after = 2 * inner - before[1:-1, 1:-1] + (dt * speed[1:-1, 1:-1]) ** 2 * bend
            return [ns.with_interior(ns.zeros_like(u), after), u]

        return (ns.fold(step, ticks, [start, start])[0] ** 2).sum()

    return ns.value_and_grad(loss, speed)
