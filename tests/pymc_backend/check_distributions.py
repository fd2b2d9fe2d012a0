"""PyMC's distributions against PyTensor's Python mode: draws, densities, gradients and tails."""

import contextlib

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.pytensorf import compile
from pytensor.compile.mode import Mode

import graphc.pytensor

pytestmark = pytest.mark.filterwarnings("error::graphc.pytensor.UntranslatedOpWarning")

MODES = graphc.pytensor.GRAPHC, Mode("vm", "fast_compile").including("stabilize")
parameters = pt.vector("parameters", shape=(4,))
m, a, b, p = parameters
POINT = np.array([0.3, 2.6, 1.7, 0.35])
means, weights = m * np.arange(3.0), pt.stack([p, p / 2, 1 - 1.5 * p])
covariance = a * np.eye(3) + b * np.ones((3, 3)) / 3
ring = np.roll(np.eye(5, dtype=int), 1, 0) + np.roll(np.eye(5, dtype=int), -1, 0)


def normal(*shape):
    return pm.Normal.dist(m, a, shape=shape or None)


UNIVARIATE = {
    "AsymmetricLaplace": {"kappa": a, "mu": m, "b": b},
    "Bernoulli": {"p": p},
    "Beta": {"alpha": a, "beta": b},
    "BetaBinomial": {"n": 9, "alpha": a, "beta": b},
    "Binomial": {"n": 9, "p": p},
    "Categorical": {"p": weights},
    "Cauchy": {"alpha": m, "beta": b},
    "Censored": {"dist": normal(), "lower": -1, "upper": 2},
    "ChiSquared": {"nu": a},
    "DiscreteWeibull": {"q": p, "beta": b},
    "ExGaussian": {"mu": m, "sigma": a, "nu": b},
    "Exponential": {"lam": a},
    "Gamma": {"alpha": a, "beta": b},
    "Geometric": {"p": p},
    "Gumbel": {"mu": m, "beta": b},
    "HalfCauchy": {"beta": b},
    "HalfNormal": {"sigma": a},
    "HalfStudentT": {"nu": a, "sigma": b},
    "HurdleGamma": {"psi": p, "alpha": a, "beta": b},
    "HurdleLogNormal": {"psi": p, "mu": m, "sigma": b},
    "HurdlePoisson": {"psi": p, "mu": a},
    "HyperGeometric": {"N": 20, "k": 7, "n": 9},
    "InverseGamma": {"alpha": a, "beta": b},
    "Kumaraswamy": {"a": a, "b": b},
    "Laplace": {"mu": m, "b": b},
    "Logistic": {"mu": m, "s": b},
    "LogitNormal": {"mu": m, "sigma": b},
    "LogNormal": {"mu": m, "sigma": b},
    "Mixture": {"w": [p, 1 - p], "comp_dists": [normal(), pm.StudentT.dist(b)]},
    "Moyal": {"mu": m, "sigma": b},
    "NegativeBinomial": {"mu": a, "alpha": b},
    "Normal": {"mu": m, "sigma": b},
    "OrderedLogistic": {"eta": a, "cutpoints": means},
    "OrderedProbit": {"eta": p, "cutpoints": means, "sigma": b},
    "Pareto": {"alpha": a, "m": b},
    "Poisson": {"mu": a},
    "Rice": {"nu": a, "sigma": b},
    "SkewNormal": {"alpha": a, "mu": m, "sigma": b},
    "SkewStudentT": {"a": a, "b": b, "mu": m},
    "StudentT": {"nu": a, "mu": m, "sigma": b},
    "Triangular": {"lower": m, "c": b, "upper": a},
    "Truncated": {"dist": pm.Gamma.dist(a, b), "lower": 0.5, "upper": 4},
    "TruncatedNormal": {"mu": m, "sigma": a, "lower": -1, "upper": b},
    "Uniform": {"lower": m, "upper": a},
    "VonMises": {"mu": m, "kappa": a},
    "Wald": {"mu": a, "lam": b},
    "Weibull": {"alpha": a, "beta": b},
    "ZeroInflatedBinomial": {"psi": p, "n": 9, "p": m},
    "ZeroInflatedNegativeBinomial": {"psi": p, "mu": a, "alpha": b},
    "ZeroInflatedPoisson": {"psi": p, "mu": a},
}

MULTIVARIATE = {
    "AR": {"rho": [m, p], "sigma": b, "init_dist": normal(2), "steps": 6},
    "CAR": {"mu": m * np.ones(5), "W": ring, "alpha": p, "tau": a},
    "Dirichlet": {"a": weights + a},
    "DirichletMultinomial": {"n": 9, "a": weights * a},
    "EulerMaruyama": {
        "dt": 0.1,
        "sde_fn": lambda x, pull, noise: (-pull * x, noise),
        "sde_pars": (a, b),
        "init_dist": normal(),
        "steps": 6,
    },
    "GARCH11": {"omega": a, "alpha_1": m, "beta_1": p, "initial_vol": b, "steps": 6},
    "KroneckerNormal": {"mu": m * np.ones(6), "covs": [covariance, np.diag([1.0, 2]) * b]},
    "LKJCorr": {"n": 3, "eta": 2},
    "MatrixNormal": {"mu": covariance * m, "rowcov": covariance, "colchol": b * pt.eye(3)},
    "Multinomial": {"n": 9, "p": weights},
    "MvGaussianRandomWalk": {
        "mu": means,
        "cov": covariance,
        "init_dist": pm.MvNormal.dist(means, tau=covariance),
        "steps": 4,
    },
    "MvNormal": {"mu": means, "cov": covariance},
    "MvStudentT": {"nu": a, "mu": means, "scale": covariance},
    "OrderedMultinomial": {"eta": a, "cutpoints": means, "n": 9},
    "StickBreakingWeights": {"alpha": a, "K": 4},
    "ZeroSumNormal": {"sigma": a, "support_shape": (4,)},
}


def agreed(outputs):
    ours, theirs = (
        compile([parameters], outputs, random_seed=1, mode=mode, on_unused_input="ignore")(POINT)
        for mode in MODES
    )
    for mine, expected in zip(ours, theirs, strict=True):
        assert not np.isnan(expected).any()
        np.testing.assert_allclose(mine, expected, 1e-8, 1e-8)
    return ours


def with_gradient(y):
    return [y, pytensor.grad(y.sum(), parameters, disconnected_inputs="ignore")]


@pytest.mark.parametrize("name", UNIVARIATE | MULTIVARIATE)
def test_a_distribution(name):
    size = None if name in ("LKJCorr", "MatrixNormal") else 7  # PyMC 5 takes no batch of these
    variable = getattr(pm, name).dist(**(UNIVARIATE | MULTIVARIATE)[name], size=size)
    (values,) = agreed([variable])
    outputs = with_gradient(pm.logp(variable, values))
    if name in UNIVARIATE:
        with contextlib.suppress(NotImplementedError):
            takes_one = name in ("BetaBinomial", "HyperGeometric")
            one = getattr(pm, name).dist(**UNIVARIATE[name])
            outputs.append(pm.logcdf(one, values[0] if takes_one else values))
        with contextlib.suppress(NotImplementedError):
            outputs.append(pm.icdf(variable, np.linspace(0.01, 0.99, 7)))
    agreed(outputs)


@pytest.mark.parametrize(
    "name", ["Beta", "Gamma", "LogNormal", "NegativeBinomial", "Poisson", "StudentT", "Weibull"]
)
def test_the_gradient_of_a_distribution_function(name):
    variable = getattr(pm, name).dist(**UNIVARIATE[name])
    values = pm.draw(variable, 5, random_seed=1, mode="GRAPHC", givens={parameters: POINT})
    agreed(with_gradient(pm.logcdf(variable, values)))
