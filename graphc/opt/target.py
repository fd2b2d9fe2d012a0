"""What the optimizer may know about the place where a graph will run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from graphc.graph import Apply


@dataclass(frozen=True)
class Target:
    """The default is a machine that runs no kernels."""

    has_device: bool = False

    has_kernel: Callable[[Apply], bool] = lambda node: False
    """Whether the device can compute a node, given its op and dtypes."""

    host_inputs: Callable[[Apply], range] = lambda node: range(0)
    """Which inputs of a node with a kernel are sizes, bounds or conditions, and stay on the host."""

    max_operands: int = 32
    """How many inputs and outputs one fused node may have."""

    has_host_kernel: Callable[[Apply], bool] = lambda node: False
    """Whether a kernel on the host can compute a node that the device cannot."""

    has_fast_doubles: bool = True
    """Whether float32 work may be done in float64 at little cost."""
