"""PyMC's models from the built model to the result, by ``graphc.pymc.sample`` and by ``pm.sample``."""

import os
import statistics
import tempfile
import time
import warnings
from typing import NamedTuple

import numpy as np

from benchmarks.processes import in_new_process, use_caches_in

SAMPLERS = ("nutpie", "graphc")
_CHAINS, _MOST_ELEMENTS = 4, 200


class Run(NamedTuple):
    """The statistics are of each element of the free variables, or of an even sample of them."""

    seconds: float
    means: np.ndarray
    errors: np.ndarray
    effective_draws: np.ndarray


def _run(name, sampler, observations, draws, cache, seed):
    use_caches_in(cache)
    warnings.simplefilter("ignore")
    import arviz
    import pymc as pm

    import graphc.pymc
    from benchmarks.workloads.bayesian import MODELS, SMALL_MODELS

    model = (MODELS | SMALL_MODELS)[name](observations)
    sample = graphc.pymc.sample if sampler == "graphc" else pm.sample
    options = {"chains": _CHAINS, "cores": os.cpu_count(), "random_seed": seed, "quiet": True}
    started = time.perf_counter()
    result = sample(draws, model=model, nuts_sampler="nutpie", **options)
    seconds = time.perf_counter() - started
    arrays = [result.posterior[x.name].values.reshape(_CHAINS, draws, -1) for x in model.free_RVs]
    columns = [
        x[..., k] for x in arrays for k in range(0, x.shape[2], 1 + x.shape[2] // _MOST_ELEMENTS)
    ]
    figures = [(x.mean(), arviz.mcse(x), arviz.ess(x)) for x in columns]
    return Run(seconds, *np.array(figures, float).T)


def measure(name, observations, draws):
    """Return each sampler's run with empty caches, and its run again in another process."""
    runs = {sampler: [] for sampler in SAMPLERS}
    with tempfile.TemporaryDirectory() as caches:
        for seed in range(2):
            for sampler in SAMPLERS:
                arguments = name, sampler, observations, draws, os.path.join(caches, sampler), seed
                runs[sampler].append(in_new_process(_run, *arguments))
    return runs


def effective_draws(runs):
    """The median over the elements. The mean of a sampler's runs leaves less of it to chance."""
    return np.mean([np.median(run.effective_draws) for run in runs])


def largest_gap(runs):
    """Return the largest difference between the samplers' means, in Monte Carlo standard errors."""
    (a, b), (c, d) = runs.values()
    gaps = a.means + b.means - c.means - d.means
    return np.max(abs(gaps) / np.sqrt(sum(x.errors**2 for x in (a, b, c, d))))


def print_table(names, observations, draws):
    columns = "s with empty caches: nutpie", "s run again: nutpie"
    print(f"| model | {' | '.join(f'{x} | graphc | ratio' for x in columns)} | largest gap |")
    print("| --- |" + " --: |" * 7)
    ratios = []
    for name in names:
        runs = measure(name, observations, draws)
        gain = effective_draws(runs["graphc"]) / effective_draws(runs["nutpie"])
        pairs = [(theirs.seconds, ours.seconds) for theirs, ours in zip(*runs.values())]
        ratios.append([gain * theirs / ours for theirs, ours in pairs])
        cells = [f"{a:.1f} | {b:.2f} | {ratio:.1f}" for (a, b), ratio in zip(pairs, ratios[-1])]
        print(f"| {name} | {' | '.join(cells)} | {largest_gap(runs):.1f} |", flush=True)
    first, again = map(statistics.geometric_mean, zip(*ratios))
    print(f"| geometric mean | | | {first:.1f} | | | {again:.1f} | |")
