"""Products in which each example uses only some blocks of a weight matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.graph import Apply, disconnected
from graphc.graph.op import Cells, UpdateOp, parametrized
from graphc.graph.size import AnySize
from graphc.scalar.dtypes import integer_dtypes, upcast
from graphc.scalar.holomorphic import holomorphic
from graphc.scalar.indexing import check_indices
from graphc.tensor.creation.filled import zeros_like
from graphc.tensor.elemwise import cast
from graphc.tensor.variable import TensorVariable, as_tensor_variable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

__all__ = [
    "SparseBlockGemv",
    "SparseBlockOuter",
    "sparse_block_dot",
    "sparse_block_gemv",
    "sparse_block_gemv_inplace",
    "sparse_block_outer",
    "sparse_block_outer_inplace",
]


@parametrized
class _BlockOp(UpdateOp):
    """Adds to its first input. ``axes`` names each axis of the five inputs with a letter."""

    inplace: bool = False
    axes = ("",) * 5

    def make_node(self, *inputs: Any) -> Apply:
        operands = [as_tensor_variable(x) for x in inputs]
        ranks, wanted = [x.ndim for x in operands], [len(letters) for letters in self.axes]
        if ranks != wanted:
            raise TypeError(f"{self} takes operands of ranks {wanted}, got {ranks}")
        if any(x.dtype not in integer_dtypes for x in operands[3:]):
            raise TypeError("block indices must be integers")
        dtype = upcast(*(x.dtype for x in operands[:3]))
        operands[:3] = [cast(x, dtype) for x in operands[:3]]
        return Apply(self, operands, [operands[0].type.make_variable()])

    def sizes(self, shapes: Sequence[tuple[AnySize, ...]]) -> dict[str, AnySize]:
        """Return each letter's size, or raise ``ValueError``."""
        sizes: dict[str, AnySize] = {}
        for letters, shape in zip(self.axes, shapes):
            if any(sizes.setdefault(letter, n) != n for letter, n in zip(letters, shape)):
                raise ValueError(f"shapes {list(shapes)} do not fit the axes {self.axes}")
        return sizes

    def add_example(self, total: Any, example: int, blocks: Any, first: Any, second: Any) -> None:
        raise NotImplementedError

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        start, first, second, picks_in, picks_out = inputs
        sizes = self.sizes([x.shape for x in inputs])
        check_indices((sizes["I"], sizes["O"]), (picks_in, picks_out))
        total = outputs[0][0] = start if self.inplace else start.copy()
        for example in range(sizes["b"]):
            blocks = np.ix_(picks_in[example], picks_out[example])
            self.add_example(total, example, blocks, first, second)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True]] * 3 + [[False]] * 2

    def __str__(self) -> str:
        return type(self).__name__


class SparseBlockGemv(_BlockOp):
    """``o[b, j] += dot(h[b, i], W[inputIdx[b, i], outputIdx[b, j]])`` for all b, i and j."""

    axes = ("bok", "IOjk", "bij", "bi", "bo")

    def add_example(self, total: Any, example: int, blocks: Any, first: Any, second: Any) -> None:
        total[example] += np.einsum("ij,iojk->ok", second[example], first[blocks])

    @holomorphic
    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (_, W, h, picks_in, picks_out), (g,) = inputs, output_grads
        for_W = sparse_block_outer(zeros_like(W), h, g, picks_in, picks_out)
        for_h = sparse_block_gemv(zeros_like(h), W.dimshuffle(1, 0, 3, 2), g, picks_out, picks_in)
        return [g, for_W, for_h, disconnected(), disconnected()]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        if batch.mapped[1]:
            return None
        o, h, picks_in, picks_out = map(batch.merged, (0, 2, 3, 4))
        return [batch.parted(sparse_block_gemv(o, batch.inputs[1], h, picks_in, picks_out), 0)]


class SparseBlockOuter(_BlockOp):
    """``o[xIdx[b, i], yIdx[b, j]] += alpha * outer(x[b, i], y[b, j])`` for all b, i and j."""

    axes = ("IOjk", "bij", "bok", "bi", "bo")

    def make_node(self, o: Any, x: Any, y: Any, xIdx: Any, yIdx: Any, alpha: Any = None) -> Apply:
        x = as_tensor_variable(x)
        return super().make_node(o, x if alpha is None else x * cast(alpha, x.dtype), y, xIdx, yIdx)

    def add_example(self, total: Any, example: int, blocks: Any, first: Any, second: Any) -> None:
        np.add.at(total, blocks, np.einsum("ij,ok->iojk", first[example], second[example]))

    @holomorphic
    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (_, x, y, picks_in, picks_out), (g,) = inputs, output_grads
        for_x = sparse_block_gemv(zeros_like(x), g.dimshuffle(1, 0, 3, 2), y, picks_out, picks_in)
        for_y = sparse_block_gemv(zeros_like(y), g, x, picks_in, picks_out)
        return [g, for_x, for_y, disconnected(), disconnected()]


sparse_block_gemv, sparse_block_gemv_inplace = SparseBlockGemv(), SparseBlockGemv(inplace=True)
sparse_block_outer, sparse_block_outer_inplace = SparseBlockOuter(), SparseBlockOuter(inplace=True)


def sparse_block_dot(W: Any, h: Any, inputIdx: Any, b: Any, outputIdx: Any) -> Any:
    """``b[outputIdx]`` plus the product of ``h`` with the picked blocks of ``W``.

    ``W`` is (input blocks, output blocks, input size, output size), ``h`` is (batch, picked
    inputs, input size), and the result is (batch, picked outputs, output size).
    """
    h, picks_in, picks_out = map(as_tensor_variable, (h, inputIdx, outputIdx))
    if h.ndim == 2:
        h, picks_in, picks_out = h[None], picks_in[None], picks_out[None]
    return sparse_block_gemv(as_tensor_variable(b)[picks_out], W, h, picks_in, picks_out)
