"""The two functions of a model that a sampler calls, compiled once for as long as the model stays."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_in_model, rewrite_pregrad
from pytensor.graph.basic import Variable

from graphc.compile.mode import get_mode
from graphc.config import change_flags
from graphc.pytensor import GRAPHC

_OVERFLOW_GUARD = "share_of_exponentials"
"""This rule can double a gradient's time. Without it, a step that overflows is rejected, as by pm.sample."""


class Functions(NamedTuple):
    """Both take a float64 array for each of the model's value variables, and give such arrays."""

    density: pytensor.compile.Function
    """The log-density, and its gradient for each value."""
    expansion: pytensor.compile.Function
    """The variables that the trace holds."""
    names: list[str]
    """Of those."""
    kept: list[object]
    """The last run's entry points, so that the next finds their kernels in memory."""


_compiled = weakref.WeakKeyDictionary[pm.Model, tuple[list[object], object, Functions]]()


def _as_double(x: Variable) -> Variable:
    return pt.cast(x if isinstance(x, pt.TensorVariable) else x.values, "float64")


def _function(
    values: Sequence[Variable],
    outputs: Sequence[Variable],
    options: Mapping[str, object],
    *excluded: str,
) -> pytensor.compile.Function:
    inputs = [
        x if x.type.dtype == "float64" else x.type.clone(dtype="float64")(x.name) for x in values
    ]
    givens = [(x, new.astype(x.type.dtype)) for x, new in zip(values, inputs) if new is not x]
    outputs = list(map(_as_double, outputs))
    mode = get_mode(None).excluding(*excluded)
    with change_flags(threads=1, mode=mode):  # the chains share the cores
        return compile_in_model(
            inputs, outputs, mode=GRAPHC, givens=givens, on_unused_input="ignore", **options
        )


def _traced(model: pm.Model, names: Sequence[str] | None, has_transformed: bool) -> list[Variable]:
    own = {x.name for x in model.unobserved_RVs}
    if unknown := sorted(set(names or ()) - own):
        raise ValueError(f"the model has no unobserved variable named {unknown[0]!r}")
    wanted = own if names is None else set(names)
    if has_transformed:
        wanted |= {model.rvs_to_values[x].name for x in model.free_RVs if x.name in wanted}
    return [x for x in model.unobserved_value_vars if x.name in wanted]


def _parts(model: pm.Model) -> list[object]:
    """List all that a model's functions follow from, but the values of its data."""
    tables = model.rvs_to_values, model.rvs_to_transforms
    variables = [*model.basic_RVs, *model.deterministics, *model.potentials]
    return [*variables, *(x for table in tables for x in table.values()), model.check_bounds]


def functions_of(
    model: pm.Model,
    names: Sequence[str] | None,
    has_transformed: bool,
    options: Mapping[str, object],
) -> Functions:
    """The trace is to hold the variables of these ``names``, or by default all."""
    parts, request = _parts(model), (names and list(names), has_transformed, dict(options))
    earlier_parts, earlier_request, functions = _compiled.get(model, ([], None, None))
    if functions and [*map(id, parts)] == [*map(id, earlier_parts)] and request == earlier_request:
        return functions
    values, traced = model.value_vars, _traced(model, names, has_transformed)
    with model:
        density = rewrite_pregrad(model.logp())
        gradients = pytensor.grad(density, values, disconnected_inputs="ignore")
        functions = Functions(
            _function(values, [density, *gradients], options, _OVERFLOW_GUARD),
            _function(values, traced, options),
            [x.name for x in traced],
            [],
        )
    _compiled[model] = parts, request, functions
    return functions
