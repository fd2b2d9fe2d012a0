"""The lazy conditional."""

from graphc.tensor.branching import IfElse, ifelse

__all__ = ["IfElse", "ifelse"]
