"""A hierarchical model and a Gaussian process in PyMC3. Prints figures as JSON."""

import json

import numpy as np
import pymc3 as pm

if __name__ == "__main__":
    rng = np.random.RandomState(0)
    group = np.arange(120) % 6
    x = rng.randn(120)
    y = rng.randn(6)[group] + 0.7 * x + 0.3 * rng.randn(120)
    with pm.Model() as model:
        intercepts = pm.Normal(
            "intercepts", pm.Normal("centre", 0, 2), pm.Gamma("spread", 4, 4), shape=6
        )
        slope, noise = pm.Normal("slope", 0, 2), pm.HalfCauchy("noise", 1)
        pm.Normal("y", intercepts[group] + slope * x, noise, observed=y)
        figures = {
            "logp": [float(model.logp(model.test_point))],
            "dlogp": sorted(model.dlogp()(model.test_point).tolist()),
            "map": [float(pm.find_MAP(progressbar=False)["slope"])],
        }
        trace = pm.sample(250, tune=250, chains=2, cores=2, random_seed=1, progressbar=False)
        fitted = pm.fit(
            6000, random_seed=1, progressbar=False, obj_optimizer=pm.adam(learning_rate=0.01)
        )
        for draws in (trace, fitted.sample(500)):
            assert abs(draws["slope"].mean() - figures["map"][0]) < 0.05
    with pm.Model() as model:
        covariance = pm.gp.cov.ExpQuad(1, pm.Gamma("length", 2, 2))
        process = pm.gp.Marginal(cov_func=covariance)
        process.marginal_likelihood("y", x[:30, None], np.sin(2 * x[:30]), noise=0.1)
        best = pm.find_MAP(progressbar=False)
        figures["gp"] = [float(best["length"]), *process.predict(np.array([[0.3]]), point=best)[0]]
    print(json.dumps({"version": pm.__version__, **figures}))
