"""Test values: evaluating each node as it is built."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from typing import Any

from graphc.config import config
from graphc.errors import MissingTestValueError
from graphc.graph.interpreter import perform_purely
from graphc.graph.shared import SharedVariable
from graphc.graph.trace import describe
from graphc.graph.traversal import toposort
from graphc.graph.variable import Apply, Constant, Variable


def get_test_value(variable: Any) -> Any:
    """Return the value that stands for a variable while a graph is being built."""
    if not isinstance(variable, Variable):
        return variable
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable):
        return variable.container.value
    if not hasattr(variable.tag, "test_value"):
        raise MissingTestValueError(f"{describe(variable)} has no tag.test_value")
    try:
        return variable.type.filter(variable.tag.test_value)
    except TypeError as error:
        error.add_note(f"in the test value of {describe(variable)}")
        raise


def compute_test_values(node: Apply) -> None:
    """Give the node's outputs test values, as ``config.compute_test_value`` asks."""
    try:
        values = [get_test_value(variable) for variable in node.inputs]
    except MissingTestValueError as error:
        if config.compute_test_value == "raise":
            raise ValueError(f"cannot compute the test value of {node.op}: {error}") from None
        if config.compute_test_value == "warn":
            warnings.warn(f"cannot compute the test value of {node.op}: {error}", stacklevel=3)
        return
    for output, value in zip(node.outputs, perform_purely(node, values)):
        output.tag.test_value = value


def fill_test_values(outputs: Sequence[Variable], known: Collection[Variable]) -> None:
    """Give test values, if they are on, to what was built from ``known`` while they were off."""
    if config.compute_test_value != "off":
        for node in toposort(outputs, known):
            compute_test_values(node)
