"""A tall Jacobian and a Hessian, beside JAX: ``python -m benchmarks.derivatives``."""

import statistics
import time

import jax
import numpy as np

import graphc
import graphc.tensor as T

TIMES = np.linspace(0, 10, 5000)
ROUNDS, CALLS = 15, 20


def damped_wave(xp, p):
    """The model of a curve fit: 5,000 points, from 5 parameters."""
    return p[0] * xp.exp(-p[1] * TIMES) * xp.cos(p[2] * TIMES + p[3]) + p[4]


def rosenbrock(xp, x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


WORKLOADS = {
    "Jacobian, 5,000 x 5": (damped_wave, T.jacobian, jax.jacfwd, np.array([2, 0.3, 3, 0.5, 1])),
    "Hessian, 500 x 500": (rosenbrock, T.hessian, jax.hessian, np.linspace(-1, 2, 500)),
}


def milliseconds(formula, ours, theirs, point):
    """Return each system's median time for a call. The two take turns."""
    x = T.dvector()
    compiled = jax.jit(theirs(lambda p: formula(jax.numpy, p)))
    systems = {
        "graphc": graphc.function([x], ours(formula(T, x), x)),
        "JAX": lambda p: np.asarray(compiled(p)),
    }
    np.testing.assert_allclose(*[f(point) for f in systems.values()], 1e-9, 1e-9)
    samples = {name: [] for name in systems}
    for _ in range(ROUNDS):
        for name, f in systems.items():
            started = time.perf_counter()
            for _ in range(CALLS):
                f(point)
            samples[name].append((time.perf_counter() - started) / CALLS * 1e3)
    return {name: statistics.median(times) for name, times in samples.items()}


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for title, workload in WORKLOADS.items():
        times = milliseconds(*workload)
        print(f"{title}: " + ", ".join(f"{name} {ms:.3f} ms" for name, ms in times.items()))
