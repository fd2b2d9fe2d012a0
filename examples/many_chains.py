"""The eight schools of Rubin (1981), sampled by 64 chains at once. The code is for one chain."""

import numpy as np
from scipy import stats

import graphc
import graphc.tensor as T
from graphc.tensor.random import RandomStreams

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
CHAINS, DRAWS, WARM_UP, LEAPS = 64, 300, 100, 8
streams = RandomStreams(0)


def energy(q):
    """Minus the log density. The mean is N(0, 5), and the spread half-Cauchy(5)."""
    mean, spread, offsets = 5 * q[0], 5 * T.exp(q[1]), q[2:]
    misfit = (EFFECTS - (mean + spread * offsets)) / ERRORS
    squares = q[0] ** 2 + (offsets**2).sum() + (misfit**2).sum()
    return squares / 2 + T.log(1 + T.exp(2 * q[1])) - q[1]


def transition(q):
    """One step of Hamiltonian Monte Carlo."""
    momentum, step = streams.normal(q.shape), streams.uniform((), 0.05, 0.4)

    def leapfrog(x, p):
        middle = x + step / 2 * p
        p = p - step * graphc.grad(energy(middle), middle)
        return middle + step / 2 * p, p

    (path, momenta), _ = graphc.scan(leapfrog, outputs_info=[q, momentum], n_steps=LEAPS)
    gain = energy(q) - energy(path[-1]) + (momentum**2 - momenta[-1] ** 2).sum() / 2
    return graphc.ifelse(-streams.exponential(()) < gain, path[-1], q)


def chain(start):
    return graphc.scan(transition, outputs_info=start, n_steps=WARM_UP + DRAWS)[0][WARM_UP:]


def exact_means():
    """Given the spread, the model is Gaussian, so a sum over the spread is all it takes."""
    spread = np.linspace(0.005, 200, 20000)
    variances = ERRORS**2 + spread[:, None] ** 2
    precision = (1 / variances).sum(1) + 1 / 25
    mean = (EFFECTS / variances).sum(1) / precision
    evidence = stats.norm.pdf(EFFECTS, mean[:, None], np.sqrt(variances)).prod(1)
    weights = evidence * stats.norm.pdf(mean, 0, 5) / np.sqrt(precision) / (25 + spread**2)
    return np.average([mean, spread], 1, weights)


starts = T.dmatrix("starts")
sample = graphc.function([starts], graphc.vmap(chain)(starts))
draws = sample(np.random.default_rng(0).uniform(-1, 1, (CHAINS, 10)))

estimates = 5 * draws[..., 0].mean(), 5 * np.exp(draws[..., 1]).mean()
r_hat = np.sqrt(1 + draws.mean(1).var(0) / draws.var(1).mean(0)).max()
print(
    f"mean and spread {np.round(estimates, 2)}, exactly {exact_means().round(2)}; R-hat {r_hat:.3f}"
)
assert np.allclose(estimates, exact_means(), atol=0.2) and r_hat < 1.05
