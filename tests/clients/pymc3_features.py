"""Metropolis steps, minibatches, an ODE, LaTeX and profiles in PyMC3. Prints figures as JSON."""

import io
import json

import numpy as np
import pymc3 as pm
import theano
import theano.tensor as T

if __name__ == "__main__":
    rng = np.random.RandomState(0)
    data = 1.5 + 0.5 * rng.randn(400)
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 3)
        pm.Poisson("count", 3)
        pm.Normal("y", mean, 0.5, observed=data)
        options = {"chains": 1, "random_seed": 1, "progressbar": False}
        trace = pm.sample(300, tune=300, step=pm.Metropolis(), **options)
    figures = {"metropolis": [trace["mean"].mean(), trace["count"].mean()]}
    assert r"\text{Normal}" in model._repr_latex_()
    profile = model.profile(model.logpt, n=10)
    assert profile.fct_callcount == 10
    profile.summary(file=io.StringIO())

    with pm.Model():
        mean = pm.Normal("mean", 0, 3)
        pm.Normal("y", mean, 0.5, observed=pm.Minibatch(data, 50), total_size=len(data))
        optimizer = pm.adam(learning_rate=0.02)
        fitted = pm.fit(1500, random_seed=1, progressbar=False, obj_optimizer=optimizer)
    assert abs(fitted.mean.eval()[0] - data.mean()) < 0.1

    x = T.dscalar()
    x.tag.test_value = 0.5
    logcdf = theano.function([x], pm.Beta.dist(2.0, 5.0).logcdf(x))
    figures["beta"] = [float(logcdf(value)) for value in (0.05, 0.3, 0.9)]

    times = np.arange(1, 6) / 2
    decay = pm.ode.DifferentialEquation(
        lambda y, t, p: -p[0] * y[0], times, n_states=1, n_theta=1, t0=0
    )
    with pm.Model() as model:
        path = decay(y0=[2.0], theta=[pm.HalfNormal("rate", 1)])
        pm.Normal("y", path, 0.1, observed=2 * np.exp(-0.6 * times)[:, None])
    figures["ode"] = [float(model.logp(model.test_point)), *model.dlogp()(model.test_point)]
    print(json.dumps({"version": pm.__version__, **figures}))
