"""Draws that take a varying number of random bits, made in turn from a stream's state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.graph import Apply, disconnected
from graphc.graph.op import Shapes, parametrized
from graphc.scalar.special import gamma_density, gamma_slope_in_shape
from graphc.tensor.host import HostOp, plain
from graphc.tensor.reductions.reduction import sum_broadcast_axes
from graphc.tensor.shaping.shapes import as_sizes, make_vector
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


@parametrized
class Sample(HostOp):
    """``distribution``, from ``(state, size, *parameters)``, by NumPy's own Philox generator."""

    distribution: str
    ndim: int

    def __post_init__(self) -> None:
        if self.distribution not in ("binomial", "poisson", "multinomial", "standard_gamma"):
            raise ValueError(f"there is no sampler for {self.distribution!r}")

    def output_types(self, *inputs: Any) -> list[Any]:
        return [plain("float64" if self.distribution == "standard_gamma" else "int64", self.ndim)]

    def compute(self, state: Any, size: Any, *parameters: Any) -> Any:
        generator = np.random.Generator(np.random.Philox(key=state))
        if self.distribution == "multinomial":
            n, chances = parameters[0], parameters[1].astype("float64")
            total = chances.sum(-1, keepdims=True)
            if (total > 1 + 1e-5).any():
                raise ValueError("the probabilities of a multinomial add up to more than 1")
            parameters = n, chances / np.maximum(total, 1)
        return getattr(generator, self.distribution)(*parameters, size=tuple(size))

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        if not batch.mapped[0] or batch.mapped[1]:
            return None
        # The examples' states add up to one more, from which all their elements are drawn.
        (states, size, *_), parameters = batch.inputs, batch.aligned()[2:]
        rank = self.ndim - (self.distribution == "multinomial")
        ranks = [*[rank] * (len(parameters) - 1), self.ndim]
        padded = [
            x.dimshuffle(0, *"x" * (n + 1 - x.ndim), *range(1, x.ndim))
            for x, n in zip(parameters, ranks)
        ]
        sizes = make_vector([batch.size, *as_sizes(size, rank)])
        return [Sample(self.distribution, self.ndim + 1)(states.sum(0), sizes, *padded)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        last = shapes[-1][-1:] if self.distribution == "multinomial" else ()
        return [(*as_sizes(node.inputs[1], self.ndim - len(last)), *last)]

    def L_op(
        self,
        inputs: Sequence[TensorVariable],
        outputs: Sequence[TensorVariable],
        output_grads: Sequence[TensorVariable],
    ) -> list[TensorVariable]:
        """A gamma draw moves with its shape so as to stay at the same quantile."""
        gradients = [disconnected() for _ in inputs]
        if self.distribution == "standard_gamma":
            shape, (draw,), (g,) = inputs[2], outputs, output_grads
            slope = -gamma_slope_in_shape(shape, draw) / gamma_density(shape, draw)
            gradients[2] = sum_broadcast_axes(g * slope, shape)
        return gradients

    def do_constant_folding(self, node: Apply) -> bool:
        return False


class GammaDraws(HostOp):
    """What ``Sample`` draws from ``(state, shapes)``, with a shape of at least 1 for each element."""

    def output_types(self, state: TensorVariable, shapes: TensorVariable) -> list[TensorType]:
        if (state.dtype, shapes.dtype) != ("uint64", "float64"):
            raise TypeError(f"expected uint64 and float64, got {state.type} and {shapes.type}")
        return [shapes.type]

    def compute(self, state: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        return np.random.Generator(np.random.Philox(key=state)).standard_gamma(shapes, shapes.shape)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[1]]
