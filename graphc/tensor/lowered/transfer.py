"""Moving tensors between the host and an OpenCL device. Only the placement pass adds these."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph import Apply, Op
from graphc.graph.op import Cells, Shapes


class _Transfer(Op):
    __props__ = ()
    destination: str

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [x], [x.type.clone(device=self.destination).make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        """The reference backend keeps every value on the host, where a transfer is a copy."""
        outputs[0][0] = np.array(inputs[0])

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return list(shapes)

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def fails_on_values(self, node: Apply) -> bool:
        return False


class ToDevice(_Transfer):
    """A copy of a host tensor in the device's memory."""

    destination = "opencl"


class ToHost(_Transfer):
    """A copy of a device tensor in the host's memory."""

    destination = "host"
