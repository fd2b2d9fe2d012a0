"""``Variable.eval``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphc.compile.function import function


def evaluate(variable: Any, values: Mapping[Any, Any]) -> Any:
    return function(list(values), variable)(*values.values())
