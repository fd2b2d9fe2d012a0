"""The lazy conditional."""

from graphc.tensor.flow.branching import IfElse, ifelse

__all__ = ["IfElse", "ifelse"]
