"""Running nutpie's chains on a model's functions."""

from __future__ import annotations

import dataclasses
import logging
import threading
import time
from collections.abc import Mapping

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from nutpie.compile_pymc import CompiledPyMCModel
from pymc.initial_point import make_initial_point_fn
from xarray import DataTree

from graphc.pymc.callbacks import Density, Expansion
from graphc.pymc.functions import Functions

log = logging.getLogger("pymc.graphc")
"""PyMC's own settings decide whether it is shown."""


def _coordinates(model: pm.Model) -> dict[str, pd.Index]:
    return {
        name: pd.RangeIndex(int(model.dim_lengths[name].eval(mode="FAST_COMPILE")))
        if labels is None
        else pd.Index(labels)
        for name, labels in model.coords.items()
    }


class Chains:
    """A model as nutpie takes it, with the data that it has now."""

    def __init__(
        self, model: pm.Model, functions: Functions, initvals: Mapping[object, object] | None
    ) -> None:
        self.model, self.names, self.lock = model, functions.names, threading.Lock()
        self.starts = make_initial_point_fn(
            model=model, overrides=initvals, jitter_rvs=set(model.free_RVs)
        )
        self.point = self._start(0)
        self.density = Density(functions.density, self.point)
        self.expansion = Expansion(functions.expansion, self.point)
        self.user_data = np.array([self.density.closure, self.expansion.closure, 0, 0], "int64")
        """Native code leaves a status for each in the last two words."""
        functions.kept[:] = self.density.entry, self.expansion.entry

    def _start(self, seed: int) -> list[np.ndarray]:
        with self.lock:
            values = self.starts(seed)
        return [np.asarray(values[x.name], "float64") for x in self.model.value_vars]

    @property
    def method(self) -> str:
        if self.density.reason:
            return f"nutpie, which calls Python for each gradient, as {self.density.reason}"
        if self.expansion.reason:
            return f"nutpie, which calls Python for each draw, as {self.expansion.reason}"
        return "nutpie, in native code"

    def _compiled_model(self) -> CompiledPyMCModel:
        """nutpie reads an ``address`` from each function. The fields that serve Numba stay empty."""
        length, shapes = sum(x.size for x in self.point), self.expansion.shapes
        known = {
            "compiled_logp_func": self.density,
            "compiled_expand_func": self.expansion,
            "user_data": self.user_data,
            "initial_point_func": lambda seed: np.concatenate(self._start(seed), axis=None),
            "n_expanded": self.expansion.length,
            "shape_info": (self.names, None, shapes),
            "dims": dict(self.model.named_vars_to_dims),
            "_n_dim": length,
            "_shapes": dict(zip(self.names, shapes)),
            "_coords": _coordinates(self.model)
            | {"unconstrained_parameter": pd.RangeIndex(length)},
        }
        fields = dataclasses.fields(CompiledPyMCModel)
        return CompiledPyMCModel(**{field.name: known.get(field.name) for field in fields})

    def _raise_failure(self) -> None:
        for callback, status in zip((self.density, self.expansion), self.user_data[2:].tolist()):
            if callback.errors:
                raise callback.errors[0]
            if status and callback.entry:
                raise pm.exceptions.SamplingError(callback.entry.message(status))

    def _check_start(self) -> None:
        if not np.isfinite(self.density.evaluate(self.point)[0]):
            names = [x.name for x in self.model.value_vars]
            self.model.check_start_vals(dict(zip(names, self.point)), mode="FAST_COMPILE")

    def sample(self, **settings: object) -> DataTree:
        started = time.perf_counter()
        try:
            result = nutpie.sample(self._compiled_model(), **settings)
        except RuntimeError:  # it knows only that it found no point to start from
            self._raise_failure()
            self._check_start()
            raise
        self._raise_failure()
        result.posterior.attrs.update(
            sampling_time=time.perf_counter() - started,
            inference_library="nutpie",
            inference_library_version=nutpie.__version__,
        )
        return result
