"""The test of whether arguments are plain arrays of the layouts that some code was written for."""

from __future__ import annotations

from collections.abc import Mapping

from graphc.backends.driver.source import Code, listed
from graphc.backends.native.runtime import Pattern, packed_patterns, runtime


def mismatch(code: Code, patterns: Mapping[str, Pattern]) -> str:
    """Return the expression that is true if any of the named variables does not fit its pattern."""
    words = code.name(packed_patterns(list(patterns.values())))
    code.name([dtype for dtype, _, _ in patterns.values()])  # which keeps them alive
    return f"{code.name(runtime().differs)}({words}, {listed(patterns)})"
