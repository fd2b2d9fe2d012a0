"""``Variable.eval``."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from graphc.compile.function import function
from graphc.compile.mode import get_mode
from graphc.graph import Variable
from graphc.graph.traversal import ancestors


def evaluate(variable: Variable, values: Mapping[Any, object]) -> object:
    """Compute a variable with the NumPy reference, which builds no kernel.

    The function is kept on the variable, for the next call with the same inputs.
    """
    named = (
        {x.name: x for x in ancestors([variable])}
        if any(isinstance(k, str) for k in values)
        else {}
    )
    inputs = tuple(named.get(key, key) for key in values)
    evaluators = vars(variable).setdefault("evaluators", {})
    if inputs not in evaluators:
        mode = copy.copy(get_mode(None))
        mode.linker, mode.include = "numpy", mode.include - {"gpu"}
        evaluators[inputs] = function(inputs, variable, mode)
    return evaluators[inputs](*values.values())
