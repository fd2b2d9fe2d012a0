"""Linear systems, inverses, and the Cholesky factor."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc import scalar
from graphc.graph import Apply
from graphc.graph.op import Cells, Shapes, parametrized
from graphc.scalar.holomorphic import holomorphic, is_complex
from graphc.tensor.creation.ranges import tril, triu
from graphc.tensor.elemwise import broadcast_shapes, broadcast_symbolic_shapes
from graphc.tensor.linalg.stacks import (
    MatrixMap,
    MatrixOp,
    Tensors,
    adjoint,
    as_diagonal,
    as_matrices,
    diagonal,
    identity_for,
    mirrored,
    on_diagonal,
)
from graphc.tensor.reductions.reduction import sum_broadcast_axes
from graphc.tensor.shaping.axes import moveaxis
from graphc.tensor.shaping.shapes import product_of, reshape, sizes_of
from graphc.tensor.shaping.views import pad_left, patternbroadcast
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


class MatrixInverse(MatrixMap):
    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.linalg.inv(x)

    @holomorphic
    def L_op(
        self, inputs: Tensors, outputs: Tensors, output_grads: Tensors
    ) -> list[TensorVariable]:
        return [-(outputs[0].mT @ output_grads[0] @ outputs[0].mT)]


def _node_of(
    function: Callable[..., TensorVariable],
    inputs: Sequence[TensorLike],
    options: dict[str, object],
) -> Apply:
    return scalar.identity(function(*inputs, **options)).owner


@parametrized
class Cholesky(MatrixMap):
    """The triangular factor of a positive definite matrix; ``on_error`` is "raise" or "nan"."""

    lower: bool = True
    on_error: str = "raise"

    def make_node(self, *inputs: TensorLike, **options: object) -> Apply:
        """With options, do as ``cholesky`` does."""
        given = {"lower": self.lower, "on_error": self.on_error, **options}
        return _node_of(cholesky, inputs, given) if options else super().make_node(*inputs)

    def compute(self, x: np.ndarray) -> np.ndarray:
        try:
            given = x if self.lower else x.mT
            if not np.isfinite(x).all():
                np.asarray_chkfinite(np.tril(given))
            return np.linalg.cholesky(given) if self.lower else np.linalg.cholesky(given).mT
        except (np.linalg.LinAlgError, ValueError):
            if self.on_error != "nan" or x.shape[-2] != x.shape[-1]:
                raise
        return np.array(list(map(self.compute, x))) if x.ndim > 2 else np.full_like(x, np.nan)

    def L_op(
        self, inputs: Tensors, outputs: Tensors, output_grads: Tensors
    ) -> list[TensorVariable]:
        # A factor that failed is all nan, which the solution passes on.
        factor, g = (x if self.lower else x.mT for x in (outputs[0], output_grads[0]))
        total = _lower_half((_hermitian_solve if is_complex(g) else SymmetricSolve())(factor, g))
        if self.on_error == "nan":
            total = scalar.switch(scalar.isnan(factor), factor, total)
        return [total if self.lower else total.mT]


class SymmetricSolve(MatrixMap):
    """The symmetric ``x`` for which ``x @ factor`` and ``b`` have the same lower triangle.

    That is a Cholesky factor's gradient, and it takes only twice the work of the factor.
    """

    def make_node(self, *inputs: TensorLike, **options: object) -> Apply:
        factor, b = map(as_matrices, inputs)
        if factor.broadcastable[:-2] != b.broadcastable[:-2]:
            factor, b = scalar.second(b, factor), scalar.second(factor, b)
        return super().make_node(factor, b)

    def compute(self, factor: np.ndarray, b: np.ndarray) -> np.ndarray:
        # Murray, "Differentiation of the Cholesky decomposition" (2016).
        lower = np.tril(factor.mT @ np.tril(b))
        half = _substituted(factor.mT, lower + np.tril(lower, -1).mT, lower=False)
        return _substituted(factor.mT, half.mT, lower=False)

    @holomorphic
    def L_op(
        self, inputs: Tensors, outputs: Tensors, output_grads: Tensors
    ) -> list[TensorVariable]:
        factor, (g,), forwards = inputs[0], output_grads, Solve("lower_triangular", lower=True)
        for_b = factor @ _lower_half(forwards(factor, forwards(factor, g + g.mT).mT))
        return [-tril(outputs[0] @ for_b), for_b]


def _hermitian_solve(factor: TensorVariable, b: TensorVariable) -> TensorVariable:
    """``SymmetricSolve`` with adjoints in place of transposes."""
    upper, backwards = adjoint(factor), Solve("upper_triangular")
    half = backwards(upper, mirrored(upper @ tril(b), lower=True))
    return backwards(upper, adjoint(half))


def _lower_half(x: TensorVariable) -> TensorVariable:
    """The lower triangle, with its diagonal halved."""
    return scalar.switch(on_diagonal(x), x / 2, tril(x))


def _substituted(a: np.ndarray, b: np.ndarray, lower: bool) -> np.ndarray:
    """Solve triangular systems: small ones a row at a time, all together, and others by LAPACK."""
    lead, n = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-1]
    if a.shape[-2] != n or b.shape[-2] != n:
        raise ValueError(f"a triangle of shape {a.shape} does not fit a right side of {b.shape}")
    a, x = np.broadcast_to(a, (*lead, n, n)), np.array(np.broadcast_to(b, (*lead, *b.shape[-2:])))
    if np.prod(lead) <= n:
        scipy = importlib.import_module("scipy.linalg")
        for k in np.ndindex(lead):
            x[k] = scipy.solve_triangular(a[k], x[k], lower=lower, check_finite=False)
        return x
    if not a.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError("singular matrix: a triangle has a zero on its diagonal")
    for i in range(n) if lower else reversed(range(n)):
        row, solved = slice(i, i + 1), slice(i) if lower else slice(i + 1, n)
        x[..., row, :] -= a[..., row, solved] @ x[..., solved, :]
        x[..., row, :] /= a[..., row, row]
    return x


@parametrized
class Solve(MatrixOp):
    """The ``x`` for which ``A @ x == b``. Only a triangular ``A_structure`` changes the method.

    Both operands have equally many batch axes, so ``b`` holds vectors if it has one axis fewer.
    """

    A_structure: str = "general"
    lower: bool = False
    overwrite_A: bool = False
    overwrite_b: bool = False

    def make_node(self, *inputs: TensorLike, **options: object) -> Apply:
        """With options, do as ``solve`` does."""
        if options:
            structure = self.A_structure.replace("_", " ") if self.is_triangular else "gen"
            return _node_of(solve, inputs, {"assume_a": structure, **options})
        a, b = map(as_tensor_variable, inputs)
        a = as_matrices(a)
        if b.ndim == 0:
            raise TypeError(f"the right-hand side must be a vector or a matrix, got {b.type}")
        a = pad_left(a, b.ndim)
        return super().make_node(a, pad_left(b, a.ndim - (b.ndim in (1, a.ndim - 1))))

    @property
    def is_triangular(self) -> bool:
        return self.A_structure.endswith("triangular")

    def output_types(self, a: TensorVariable, b: TensorVariable) -> list[TensorType]:
        lead = [m if n == 1 else n for m, n in zip(a.type.shape[:-2], b.type.shape)]
        return [TensorType(self.result_dtype(a, b), shape=(*lead, *b.type.shape[len(lead) :]))]

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Cells) -> None:
        count = inputs[0].ndim - 2
        broadcast_shapes([x.broadcastable for x in node.inputs], [x.shape[:count] for x in inputs])
        super().perform(node, inputs, outputs)

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if b.ndim < a.ndim:
            return self.compute(a, b[..., None])[..., 0]
        if self.is_triangular:
            return _substituted(a, b, self.A_structure == "lower_triangular")
        return np.linalg.solve(a, b)

    @holomorphic
    def L_op(
        self, inputs: Tensors, outputs: Tensors, output_grads: Tensors
    ) -> list[TensorVariable]:
        (a, b), (x,), (g,) = inputs, outputs, output_grads
        transposed, part = {
            "lower_triangular": (Solve("upper_triangular"), tril),
            "upper_triangular": (Solve("lower_triangular", lower=True), triu),
        }.get(self.A_structure, (self, as_tensor_variable))
        for_b = transposed(a.mT, g)
        for_a = for_b[..., :, None] * x[..., None, :] if x.ndim < a.ndim else for_b @ x.mT
        for_b = patternbroadcast(for_b, x.broadcastable)
        return [part(-sum_broadcast_axes(for_a, a)), sum_broadcast_axes(for_b, b)]

    def batched(self, batch: Batch) -> Tensors | None:
        a, b = batch.inputs
        return [self(*batch.aligned()) if batch.mapped[0] or a.ndim > 2 else self.for_each(a, b)]

    def for_each(self, a: TensorVariable, b: TensorVariable) -> TensorVariable:
        """Solve for right sides along the first axis of ``b``, with one factorization of ``a``."""
        sides = moveaxis(b, 0, -1)
        solved = self(a, sides.flatten(2))
        return moveaxis(solved if sides.ndim == 2 else reshape(solved, sizes_of(sides)), -1, 0)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        count = len(shapes[0]) - 2
        lead = broadcast_symbolic_shapes(node.inputs, [shape[:count] for shape in shapes])
        return [(*lead, *shapes[1][count:])]


def inv(a: TensorLike) -> TensorVariable:
    """The inverse. A singular matrix raises ``LinAlgError``."""
    return MatrixInverse()(a)


def cholesky(
    a: TensorLike,
    lower: bool = True,
    *,
    upper: bool = False,
    on_error: str = "raise",
    check_finite: bool = True,
) -> TensorVariable:
    """The triangular factor of a positive definite matrix, of which only that triangle is read.

    Any other matrix raises, or with ``on_error="nan"`` has a factor of nan.
    """
    if on_error not in ("raise", "nan"):
        raise ValueError(f"on_error is 'raise' or 'nan', got {on_error!r}")
    return Cholesky(lower and not upper, on_error)(a)


def _solved(op: Solve, a: TensorVariable, b: TensorLike, b_ndim: int | None) -> TensorVariable:
    sides = as_tensor_variable(b)
    rank = min(sides.ndim, 2) if b_ndim is None else b_ndim
    if rank not in (1, 2) or rank > sides.ndim:
        raise TypeError(f"the right-hand side must hold vectors or matrices, got {sides.type}")
    count = max(a.ndim - 2, sides.ndim - rank)
    if a.ndim == 2 and count == 1:
        return op.for_each(a, sides)
    return op(pad_left(a, count + 2), pad_left(sides, count + rank))


def solve_triangular(
    a: TensorLike,
    b: TensorLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
    b_ndim: int | None = None,
) -> TensorVariable:
    """Like ``solve``, for one triangle of ``a``. ``trans`` is 1 or "T" for its transpose."""
    triangle = as_matrices(a)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans is 0, 1, 2, 'N', 'T' or 'C', got {trans!r}")
    if trans not in (0, "N"):
        triangle, lower = triangle.mT if trans in (1, "T") else adjoint(triangle), not lower
    if unit_diagonal:
        triangle = scalar.switch(on_diagonal(triangle), identity_for(triangle), triangle)
    op = Solve("lower_triangular", lower=True) if lower else Solve("upper_triangular")
    return _solved(op, triangle, b, b_ndim)


def cho_solve(
    c_and_lower: tuple[TensorLike, bool],
    b: TensorLike,
    *,
    check_finite: bool = True,
    b_ndim: int | None = None,
) -> TensorVariable:
    """Like ``solve``, from a Cholesky factor and whether it is the lower one."""
    if not isinstance(c_and_lower, (tuple, list)):
        raise TypeError("cho_solve takes the factor and whether it is lower: write (factor, True)")
    factor, lower = c_and_lower
    b_ndim = b_ndim or min(as_tensor_variable(b).ndim, 2)
    for trans in "NC" if lower else "CN":
        b = solve_triangular(factor, b, trans, lower, b_ndim=b_ndim)
    return as_tensor_variable(b)


def solve(
    a: TensorLike,
    b: TensorLike,
    *,
    assume_a: str = "gen",
    lower: bool = False,
    transposed: bool = False,
    check_finite: bool = True,
    b_ndim: int | None = None,
) -> TensorVariable:
    """The ``x`` for which ``a @ x == b``. ``b`` holds matrices, unless it or ``b_ndim`` is 1-D.

    ``assume_a`` is "gen", "sym", "her", "pos", "diagonal", "lower triangular" or "upper
    triangular". As in SciPy, the symmetric kinds read the upper triangle, or the ``lower`` one.
    """
    matrix = as_matrices(a)
    if assume_a in ("lower triangular", "upper triangular"):
        is_lower = assume_a == "lower triangular"
        return solve_triangular(matrix, b, int(transposed), is_lower, b_ndim=b_ndim)
    if transposed:
        matrix, lower = matrix.mT, not lower
    match assume_a:
        case "gen" | "general":
            return _solved(Solve(), matrix, b, b_ndim)
        case "sym" | "symmetric" | "her" | "hermitian":
            return _solved(Solve(), mirrored(matrix, lower, assume_a[0] == "h"), b, b_ndim)
        case "pos" | "positive definite":
            return cho_solve((cholesky(matrix, lower), lower), b, b_ndim=b_ndim)
        case "diagonal":
            return solve_triangular(as_diagonal(diagonal(matrix)), b, b_ndim=b_ndim)
    raise ValueError(
        "assume_a is 'gen', 'sym', 'her', 'pos', 'diagonal', 'lower triangular' or "
        f"'upper triangular', got {assume_a!r}"
    )


def tensorinv(a: TensorLike, ind: int = 2) -> TensorVariable:
    """The inverse of ``a`` under ``tensordot(..., ind)``."""
    sizes = sizes_of(as_tensor_variable(a))
    square = reshape(a, [product_of(sizes[:ind]), product_of(sizes[ind:])])
    return reshape(inv(square), sizes[ind:] + sizes[:ind])


def tensorsolve(a: TensorLike, b: TensorLike, axes: Sequence[int] | None = None) -> TensorVariable:
    """Solve ``tensordot(a, x, x.ndim) == b``, after moving ``axes`` of ``a`` to the end."""
    left, right = as_tensor_variable(a), as_tensor_variable(b)
    left = left.transpose([*(k for k in range(left.ndim) if k not in (axes or ())), *(axes or ())])
    sizes = sizes_of(left)[right.ndim :]
    return reshape(solve(reshape(left, [-1, product_of(sizes)]), right.flatten()), sizes)
