"""``pm.sample``'s arguments and results, around nutpie's chains or PyMC's own samplers."""

from __future__ import annotations

import inspect
import json
from collections.abc import Mapping
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor
from pymc.stats.convergence import log_warnings, run_convergence_checks
from pymc.util import get_random_generator
from pytensor.gradient import NullTypeGradError
from xarray import DataTree

from graphc.backends import registry
from graphc.pymc.chains import Chains, log
from graphc.pymc.functions import functions_of
from graphc.pytensor import GRAPHC

_PARAMETERS = inspect.signature(pm.sample).parameters
_ONLY_FOR_PYMC = "step", "init", "trace", "callback", "return_inferencedata"
_FOR_NUTS = {"target_accept": "target_accept", "max_treedepth": "maxdepth"}
_MOST_CORES, _FEWEST_CHAINS = 4, 2


def _obstacle(model: pm.Model, given: Mapping[str, object]) -> str | None:
    """Say why nutpie cannot take a call."""
    if model.discrete_value_vars:
        return f"{model.discrete_value_vars[0].name!r} is discrete"
    if not model.free_RVs:
        return "the model has no free variable"
    if given.get("nuts_sampler") == "pymc":
        return "`nuts_sampler` asks for them"
    if not isinstance(given.get("initvals") or {}, Mapping):
        return "nutpie takes one set of initial values for all chains"
    names = [x for x in _ONLY_FOR_PYMC if x in given and given[x] != _PARAMETERS[x].default]
    names += [x for x in given if x not in (*_PARAMETERS, *_FOR_NUTS, "nuts")]
    return f"nutpie does not take `{names[0]}`" if names else None


def _by_pymc(reason: str, given: SimpleNamespace, arguments: Mapping[str, object]) -> DataTree:
    method = f"PyMC's own samplers, as {reason}"
    if not given.quiet:
        log.info("graphc samples with %s", method)
    own = {
        "compile_kwargs": {**(given.compile_kwargs or {}), "mode": GRAPHC},
        "nuts_sampler": "pymc",
    }
    with pytensor.config.change_flags(mode=GRAPHC):  # which PyMC compiles its traces in
        result = pm.sample(**{**arguments, **own})
    if hasattr(result, "posterior"):
        result.posterior.attrs["graphc_method"] = method
    return result


def _nutpie_settings(given: SimpleNamespace, arguments: Mapping[str, object]) -> dict[str, object]:
    own = {**(given.nuts_sampler_kwargs or {}), **getattr(given, "nuts", {})}
    if twice := own.keys() & arguments.keys() & _FOR_NUTS.keys():
        raise ValueError(f"`{twice.pop()}` is given twice")
    own |= {name: arguments[name] for name in _FOR_NUTS if name in arguments}
    cores = given.cores or min(_MOST_CORES, registry.host().machine.units)
    return {
        "draws": given.draws,
        "tune": None if given.tune is None else max(given.tune, 1),  # nutpie needs a step
        "chains": given.chains or max(_FEWEST_CHAINS, cores),
        "cores": cores,
        "seed": int(get_random_generator(given.random_seed).integers(2**30)),
        "save_warmup": not given.discard_tuned_samples,
        "progress_bar": bool(given.progressbar) and not given.quiet,
    } | {_FOR_NUTS.get(name, name): value for name, value in own.items()}


def _add_data(result: DataTree, model: pm.Model, options: Mapping[str, object]) -> None:
    """Add the groups that follow from the model: its data, and likelihoods if they are asked for."""
    known = pm.to_inference_data(prior={}, model=model)
    for group in ("observed_data", "constant_data"):
        if group in known:
            result[group] = known[group]
    for name in ("log_likelihood", "log_prior"):
        if wanted := options.get(name):
            getattr(pm, f"compute_{name}")(
                result,
                var_names=None if wanted is True else wanted,
                model=model,
                progressbar=False,
                compile_kwargs={"mode": GRAPHC},
            )


def _report(result: DataTree, model: pm.Model, checks_convergence: bool) -> None:
    if checks_convergence:
        log_warnings(run_convergence_checks(result, model))
    elif count := int(np.sum(result.sample_stats["diverging"].values)):
        log.warning("There were %d divergences after tuning. Raise `target_accept`.", count)


def sample(draws: int = 1000, **arguments: object) -> DataTree:
    """Draw from the posterior of a PyMC model. It takes and returns what ``pm.sample`` does.

    nutpie's NUTS runs each chain on a thread, and calls graphc's native code with no Python between.
    Where that cannot be, such as with discrete variables, PyMC's own samplers run on graphc.
    PyMC's log says which way was taken, and so does ``result.posterior.attrs["graphc_method"]``.

    A second call on the same model compiles nothing, also after ``pm.set_data``.
    """
    if arguments.pop("backend", None) not in (None, "graphc", "GRAPHC"):
        raise ValueError("this samples on graphc; for another backend, call pm.sample")
    if (sampler := arguments.get("nuts_sampler")) not in (None, "nutpie", "pymc"):
        raise ValueError(f"{sampler} compiles models itself, so call pm.sample for it")
    arguments["draws"], arguments["model"] = draws, pm.modelcontext(arguments.get("model"))
    given = SimpleNamespace(**{name: x.default for name, x in _PARAMETERS.items()} | arguments)
    model, for_result = given.model, given.idata_kwargs or {}
    if reason := _obstacle(model, arguments):
        return _by_pymc(reason, given, arguments)
    if unknown := for_result.keys() - {"log_likelihood", "log_prior", "include_transformed"}:
        return _by_pymc(f"nutpie does not take `{min(unknown)}`", given, arguments)
    settings = _nutpie_settings(given, arguments)
    options = {name: x for name, x in (given.compile_kwargs or {}).items() if name != "mode"}
    has_transformed = for_result.get("include_transformed", False)
    try:
        functions = functions_of(model, given.var_names, has_transformed, options)
    except (NotImplementedError, NullTypeGradError) as error:
        return _by_pymc(f"the model has no gradient ({error})", given, arguments)
    chains = Chains(model, functions, given.initvals)
    if not given.quiet:
        log.info("graphc samples %s with %s", model.free_RVs, chains.method)
    result = chains.sample(**settings)
    tuned = json.loads(result.sample_stats.attrs.get("inference_library_settings", "{}"))
    steps = tuned.get("settings", {}).get("num_tune", settings["tune"])
    result.posterior.attrs.update(graphc_method=chains.method, tuning_steps=steps)
    _add_data(result, model, for_result)
    if not given.quiet and given.compute_convergence_checks:
        _report(result, model, "compute_convergence_checks" in arguments)
    return result
