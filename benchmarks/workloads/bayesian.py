"""Kinds of PyMC model, each a function from a generator and a number of observations."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit

MODELS, SMALL_MODELS = {}, {}
"""The small ones ignore that number. In them, a sampler's own work counts for most."""


def model(define, table=MODELS):
    def build(observations):
        with pm.Model() as built:
            define(np.random.default_rng(0), observations)
        return built

    table[define.__name__] = build
    return build


def small_model(define):
    return model(define, SMALL_MODELS)


def point_in(built, seed=0):
    """Return a value for each of a model's variables, near those that sampling starts from."""
    rng = np.random.default_rng(seed)
    return {k: v + rng.normal(0, 0.1, v.shape) for k, v in built.initial_point().items()}


@model
def hierarchical(rng, n):
    group, x = rng.integers(0, 85, n), rng.normal(size=n)
    y = rng.normal(1, 0.5, 85)[group] + rng.normal(-0.6, 0.2, 85)[group] * x + rng.normal(0, 0.7, n)
    mean, spread = pm.Normal("mean", 0, 5, shape=2), pm.HalfNormal("spread", 1, shape=2)
    intercept = mean[0] + spread[0] * pm.Normal("intercept", shape=85)
    slope = mean[1] + spread[1] * pm.Normal("slope", shape=85)
    pm.Normal("y", intercept[group] + slope[group] * x, pm.Exponential("noise", 1), observed=y)


@model
def logistic(rng, n):
    x = rng.normal(size=(n, 20))
    y = rng.random(n) < expit(x @ rng.normal(0, 0.5, 20))
    weights, bias = pm.Normal("weights", 0, 2, shape=20), pm.StudentT("bias", 3, 0, sigma=2.5)
    pm.Bernoulli("y", logit_p=x @ weights + bias, observed=y)


@model
def counts(rng, n):
    x = rng.normal(size=(n, 6))
    y = rng.negative_binomial(4, 4 / (4 + np.exp(1 + x @ rng.normal(0, 0.3, 6))))
    rate = pt.exp(pm.Normal("bias", 0, 2) + x @ pm.Normal("weights", shape=6))
    pm.NegativeBinomial("y", mu=rate, alpha=pm.Gamma("dispersion", 2, 0.5), observed=y)


@model
def gaussian_process(rng, n):
    """An exact one costs the cube of its points, so it gets a twentieth of the observations."""
    x = np.sort(rng.uniform(0, 10, n // 20))
    y = np.sin(x) + rng.normal(0, 0.3, len(x))
    covariance = pm.HalfNormal("height") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 1))
    process = pm.gp.Marginal(cov_func=covariance)
    process.marginal_likelihood("y", x[:, None], y, sigma=pm.HalfNormal("noise"))


@model
def mixture(rng, n):
    y = rng.normal(rng.choice([-3.0, 0.0, 4.0], n), 0.8)
    ordered = pm.distributions.transforms.ordered
    means = pm.Normal("means", 0, 5, shape=3, transform=ordered, initval=[-1, 0, 1])
    spreads = pm.HalfNormal("spreads", 2, shape=3)
    pm.NormalMixture("y", pm.Dirichlet("weights", np.ones(3)), means, spreads, observed=y)


@model
def volatility(rng, n):
    y = rng.standard_t(8, n) * np.exp(np.cumsum(rng.normal(0, 0.02, n)))
    step, start = pm.Exponential("step", 10), pm.Normal.dist(0, 1)
    level = pm.GaussianRandomWalk("level", sigma=step, init_dist=start, shape=n)
    pm.StudentT("y", pm.Exponential("freedom", 0.1), sigma=pt.exp(level), observed=y)


@model
def lkj(rng, n):
    y = rng.normal(size=(n, 5)) @ rng.normal(size=(5, 5))
    spreads = pm.Exponential.dist(1, shape=5)
    factor, _, _ = pm.LKJCholeskyCov("covariance", n=5, eta=2, sd_dist=spreads)
    pm.MvNormal("y", pm.Normal("mean", 0, 2, shape=5), chol=factor, observed=y)


@model
def ordered(rng, n):
    x = rng.normal(size=(n, 4))
    y = np.digitize(x @ rng.normal(size=4) + rng.logistic(size=n), [-2, -0.5, 0.5, 2])
    rising = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", 0, 3, shape=4, transform=rising, initval=[-3, -1, 1, 3])
    pm.OrderedLogistic("y", x @ pm.Normal("weights", shape=4), cuts, compute_p=False, observed=y)


@model
def censored(rng, n):
    x = rng.normal(size=(n, 3))
    y = np.clip(x @ rng.normal(size=3) + rng.normal(size=n), -1, 1.5)
    mean = pm.Normal("bias") + x @ pm.Normal("weights", shape=3)
    pm.Censored("y", pm.Normal.dist(mean, pm.HalfNormal("noise", 2)), -1, 1.5, observed=y)


@model
def garch(rng, n):
    y = rng.standard_t(6, n)
    floor, shock = pm.HalfNormal("floor"), pm.Uniform("shock", 0, 1)
    memory = (1 - shock) * pm.Uniform("memory", 0, 1)
    pm.GARCH11("y", floor, shock, memory, initial_vol=1.0, observed=y)


@small_model
def eight_schools(rng, _):
    """The effects of coaching, from Rubin (1981)."""
    effects, errors = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]
    schools = pm.Normal("mean", 0, 5) + pm.HalfCauchy("spread", 5) * pm.Normal("offsets", shape=8)
    pm.Normal("y", pm.Deterministic("schools", schools), errors, observed=effects)


@small_model
def line(rng, _):
    x = rng.normal(size=100)
    mean = pm.Normal("bias", 0, 5) + pm.Normal("slope", 0, 5) * pm.Data("x", x)
    pm.Normal("y", mean, pm.HalfNormal("noise"), observed=rng.normal(1 - 2 * x, 0.5))


@small_model
def hilbert_space(rng, _):
    x = np.sort(rng.uniform(0, 10, 200))
    covariance = pm.HalfNormal("height") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 4, 2))
    curve = pm.gp.HSGP(m=[20], c=1.5, cov_func=covariance).prior("curve", x[:, None])
    pm.Normal("y", curve, pm.HalfNormal("noise"), observed=rng.normal(np.sin(x), 0.7))
