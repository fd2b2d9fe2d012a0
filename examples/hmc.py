"""Hamiltonian Monte Carlo for a regression with an intercept for each group."""

import numpy as np

import graphc
import graphc.tensor as T
from graphc.ifelse import ifelse
from graphc.tensor.random import RandomStreams

GROUPS, SLOPE, STEP = 8, 0.7, 0.02
rng = np.random.default_rng(0)
group, x = rng.integers(0, GROUPS, 200), rng.normal(size=200)
y = rng.normal(size=GROUPS)[group] + SLOPE * x + rng.normal(0, 0.5, 200)


def energy(position):
    """The negative log-density of the intercepts, the slope, and the log of the groups' spread."""
    intercepts, slope, log_spread = position[:GROUPS], position[GROUPS], position[GROUPS + 1]
    misfit = (((y - intercepts[group] - slope * x) / 0.5) ** 2).sum() / 2
    prior = ((intercepts * T.exp(-log_spread)) ** 2).sum() / 2 + GROUPS * log_spread
    return misfit + prior + (slope**2 + log_spread**2) / 2


def leapfrog(position, momentum):
    halfway = momentum - STEP / 2 * graphc.grad(energy(position), position)
    position = position + STEP * halfway
    return position, halfway - STEP / 2 * graphc.grad(energy(position), position)


streams, current = RandomStreams(0), graphc.shared(np.zeros(GROUPS + 2))
push = streams.normal(current.shape)
(positions, momenta), _ = graphc.scan(leapfrog, None, [current, push], n_steps=12)
gain = energy(current) - energy(positions[-1]) + (push @ push - momenta[-1] @ momenta[-1]) / 2
following = ifelse(T.log(streams.uniform(())) < gain, positions[-1], current)
draw = graphc.function([], following, updates={current: following})

slopes = np.array([draw()[GROUPS] for _ in range(600)])[100:]
print(f"slope: {slopes.mean():.3f} +- {slopes.std():.3f} (the data were made with {SLOPE})")
assert abs(slopes.mean() - SLOPE) < 3 * slopes.std() < 0.2
