"""The linker: from PyTensor's rewritten graph to a function of graphc."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Sequence

import numpy as np
import pytensor
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.link.basic import JITLinker
from pytensor.scalar import ScalarType

from graphc.compile.function import Function, function
from graphc.config import change_flags
from graphc.pytensor import ops  # noqa: F401  (importing them registers them)
from graphc.pytensor.ops.linalg import may_be_singular
from graphc.pytensor.rewrites import LEFT_TO_GRAPHC
from graphc.pytensor.slow_parts import warn_of_python_loop, warn_of_untranslated
from graphc.pytensor.translation import translate
from graphc.pytensor.variables import graphc_type, is_array


def _function(fgraph: FunctionGraph) -> Function:
    inputs = [graphc_type(x.type)(x.name) for x in fgraph.inputs]
    with change_flags(compute_test_value="off", floatX=pytensor.config.floatX):
        outputs = translate(fgraph.outputs, dict(zip(fgraph.inputs, inputs)))
        return function(inputs, outputs, on_unused_input="ignore")


def _narrowed(counts: np.ndarray, dtype: str) -> np.ndarray:
    """Return running totals in their declared dtype, or whole, as PyTensor does, if they outgrow it."""
    narrow = counts.astype(dtype)
    return narrow if np.array_equal(narrow, counts) else counts


class Call:
    """Runs a translated graph on the values in PyTensor's storage."""

    def __init__(self, fgraph: FunctionGraph) -> None:
        self.fgraph, self.function = fgraph, _function(fgraph)
        self.scalars = [k for k, y in enumerate(fgraph.outputs) if isinstance(y.type, ScalarType)]
        self.counts = {
            k: y.type.dtype
            for k, (y, ours) in enumerate(zip(fgraph.outputs, self.function.maker.fgraph.outputs))
            if is_array(y.type) and ours.type.dtype != y.type.dtype
        }
        warn_of_untranslated(self.function)
        self.may_warn = not warn_of_python_loop(self.function)

    def __call__(self, *values: object) -> Sequence[object] | None:
        try:
            results = self.function(*values)
        except np.linalg.LinAlgError:
            results = self.for_singular_systems(*values)
        if self.may_warn:
            self.may_warn = False
            warn_of_python_loop(self.function)
        for position, dtype in self.counts.items():
            results[position] = _narrowed(results[position], dtype)
        for position in self.scalars:
            results[position] = results[position][()]
        return results or None  # which PyTensor expects of a graph without outputs

    @functools.cached_property
    def for_singular_systems(self) -> Function:
        """A sampler that strays to such a system expects nan, and rejects the step."""
        context = contextvars.copy_context()
        context.run(may_be_singular.set, True)
        return context.run(_function, self.fgraph)


class GraphcLinker(JITLinker):  # type: ignore[misc]
    """Translates a graph of PyTensor's, for graphc to fuse and compile."""

    required_rewrites = (*JITLinker.required_rewrites, "graphc")
    incompatible_rewrites = LEFT_TO_GRAPHC

    def fgraph_convert(self, fgraph: FunctionGraph, **_: object) -> Call:
        return Call(fgraph)

    def jit_compile(self, fn: Call) -> Call:
        return fn

    def create_thunk_inputs(self, storage_map: dict[Variable, list[object]]) -> list[list[object]]:
        return [storage_map[x] for x in self.fgraph.inputs]


def compiled(theirs: pytensor.compile.Function) -> Function:
    """Return graphc's function behind one of PyTensor's, for ``explain`` and ``debugprint``."""
    call = getattr(theirs.vm, "jit_fn", None)
    if not isinstance(call, Call):
        raise TypeError("this function was not compiled in the mode 'GRAPHC'")
    return call.function
