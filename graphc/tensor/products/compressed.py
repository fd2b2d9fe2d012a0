"""Products with a sparse matrix that is given as the three arrays of its compressed rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from graphc import scalar
from graphc.graph import Apply, Variable, disconnected
from graphc.graph.op import Shapes, parametrized
from graphc.graph.size import Size
from graphc.scalar.dtypes import half_dtypes, upcast
from graphc.scalar.holomorphic import is_complex
from graphc.tensor.elemwise import cast
from graphc.tensor.host import HostOp, plain
from graphc.tensor.shaping.shapes import reshape, sizes_of
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable as Tensor

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

_PRODUCTS_AT_ONCE = 1 << 18


class Pattern(NamedTuple):
    """Where a matrix with ``width`` columns stores its elements, as in SciPy's CSR format."""

    indices: Tensor
    indptr: Tensor
    width: Tensor


def csr_matrix(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: np.ndarray
) -> scipy.sparse.csr_matrix:
    """Return SciPy's matrix, after a check of the indices, which its routines trust."""
    matrix = scipy.sparse.csr_matrix((data, indices, indptr), (len(indptr) - 1, int(width)))
    matrix.check_format()
    if matrix.nnz != len(data):
        raise ValueError(f"indptr ends at {matrix.nnz}, but data holds {len(data)}")
    return matrix


def _check_operands(factors: Sequence[Tensor], ranks: Sequence[int], pattern: Pattern) -> None:
    if [x.ndim for x in (*factors, *pattern)] != [*ranks, 1, 1, 0]:
        raise TypeError(f"expected factors of {ranks} axes, and a pattern")
    if factors[0].dtype != factors[1].dtype or factors[0].type.numpy_dtype.kind not in "iuf":
        raise TypeError(f"expected real factors of one dtype, got {[x.dtype for x in factors]}")
    if any(x.type.numpy_dtype.kind != "i" for x in pattern):
        raise TypeError(f"a pattern is of signed integers, got {[x.dtype for x in pattern]}")


class _PatternOp(HostOp):
    """Its inputs are two real factors of one dtype, and a ``Pattern``."""

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [True], [False], [False], [False]]


@parametrized
class CompressedDot(_PatternOp):
    """A sparse matrix, or its transpose, times a dense one. The first input is what it stores."""

    transposed: bool = False

    def output_types(self, data: Tensor, x: Tensor, *pattern: Tensor) -> list[TensorType]:
        _check_operands([data, x], [1, 2], Pattern(*pattern))
        return [TensorType(x.dtype, shape=(None, x.type.shape[1]))]

    def result_rows(self, matrix: tuple[Size, Size], x: Sequence[Size]) -> Size:
        """Raise ``ValueError`` unless the shapes can be multiplied."""
        rows, depth = matrix[::-1] if self.transposed else matrix
        if depth != x[0]:
            raise ValueError(f"shapes {(rows, depth)} and {x} do not line up for a product")
        return rows

    def compute(self, data: np.ndarray, x: np.ndarray, *pattern: np.ndarray) -> np.ndarray:
        matrix = csr_matrix(data, *pattern)
        self.result_rows(matrix.shape, x.shape)
        return np.asarray((matrix.T if self.transposed else matrix) @ x)

    def grad(self, inputs: Sequence[Tensor], output_grads: Sequence[Tensor]) -> list[Variable]:
        (data, x, *pattern), (g,) = inputs, output_grads
        return [
            CompressedSamples()(*((x, g) if self.transposed else (g, x)), *pattern),
            CompressedDot(not self.transposed)(data, g, *pattern),
            *(disconnected() for _ in pattern),
        ]

    def batched(self, batch: Batch) -> Sequence[Tensor] | None:
        if batch.mapped[0] or not batch.shares(2):
            return None
        (data, x, *pattern), (depth, columns) = batch.inputs, batch.sizes(1)
        y = self(data, reshape(x.dimshuffle(1, 0, 2), [depth, batch.size * columns]), *pattern)
        return [reshape(y, [sizes_of(y)[0], batch.size, columns]).dimshuffle(1, 0, 2)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [(node.inputs[4] if self.transposed else shapes[3][0] - 1, shapes[1][1])]


class CompressedSamples(_PatternOp):
    """The elements of ``a @ b.T`` at the places of a pattern."""

    def output_types(self, a: Tensor, b: Tensor, *pattern: Tensor) -> list[TensorType]:
        _check_operands([a, b], [2, 2], Pattern(*pattern))
        return [plain(a.dtype, 1)]

    @staticmethod
    def check(matrix: tuple[Size, Size], a: Sequence[Size], b: Sequence[Size]) -> None:
        if matrix != (a[0], b[0]) or a[1] != b[1]:
            raise ValueError(f"{a} by {b[::-1]} does not make the shape {matrix}")

    def compute(self, a: np.ndarray, b: np.ndarray, *pattern: np.ndarray) -> np.ndarray:
        places = csr_matrix(np.zeros(len(pattern[0]), a.dtype), *pattern).tocoo()
        self.check(places.shape, a.shape, b.shape)
        samples, step = places.data, _PRODUCTS_AT_ONCE // (a.shape[1] + 1) + 1
        for part in (slice(start, start + step) for start in range(0, len(samples), step)):
            samples[part] = np.einsum("ij,ij->i", a[places.row[part]], b[places.col[part]])
        return samples

    def grad(self, inputs: Sequence[Tensor], output_grads: Sequence[Tensor]) -> list[Variable]:
        (a, b, *pattern), (g,) = inputs, output_grads
        terms = CompressedDot()(g, b, *pattern), CompressedDot(True)(g, a, *pattern)
        return [*terms, *(disconnected() for _ in pattern)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[2]]


def _bilinear(op: Callable[..., Tensor], a: Tensor, b: Tensor, pattern: Pattern) -> Tensor:
    """Apply an op that takes real factors of one dtype to any two."""
    dtype = upcast(a.dtype, b.dtype)

    def product(x: Tensor, y: Tensor) -> Tensor:
        return op(cast(x, part), cast(y, part), *pattern)

    part = np.empty(0, dtype).real.dtype.name
    if is_complex(a) and is_complex(b):
        re = product(a.real, b.real) - product(a.imag, b.imag)
        return scalar.complex(re, product(a.real, b.imag) + product(a.imag, b.real))
    if is_complex(a):
        return scalar.complex(product(a.real, b), product(a.imag, b))
    return (
        scalar.complex(product(a, b.real), product(a, b.imag)) if is_complex(b) else product(a, b)
    )


def has_compressed_form(*dtypes: str) -> bool:
    """Say whether the functions below take factors of these dtypes."""
    return upcast(*dtypes) not in ("bool", *half_dtypes)


def compressed_dot(data: Tensor, pattern: Pattern, format: str, x: Tensor, is_left: bool) -> Tensor:
    """Multiply a ``"csr"`` or ``"csc"`` matrix, which may be the left factor, and a dense value."""
    if x.ndim not in (1, 2):
        raise TypeError(f"a sparse matrix multiplies a vector or a matrix, got {x.type}")
    columns = x.dimshuffle(0, "x") if x.ndim == 1 else x if is_left else x.T
    y = _bilinear(CompressedDot((format == "csc") == is_left), data, columns, pattern)
    return y.dimshuffle(0) if x.ndim == 1 else y if is_left else y.T


def compressed_samples(pattern: Pattern, format: str, a: Tensor, b: Tensor) -> Tensor:
    """Return the elements of ``a @ b`` where a ``"csr"`` or ``"csc"`` matrix stores one."""
    first, second = (a, b.T) if format == "csr" else (b.T, a)
    return _bilinear(CompressedSamples(), first, second, pattern)
