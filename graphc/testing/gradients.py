"""Checking gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.compile import function
from graphc.gradient import grad
from graphc.scalar.dtypes import float_limits
from graphc.scalar.holomorphic import is_complex
from graphc.tensor import TensorType, add

_TOLERANCES = {
    "bfloat16": 2e-1,
    "float16": 5e-2,
    "float32": 1e-2,
    "complex64": 1e-2,
    "float64": 1e-4,
    "complex128": 1e-4,
}


class GradientError(AssertionError):
    """A symbolic gradient differs from finite differences."""


def _differences(
    cost: Callable[..., Any], point: list[np.ndarray], moved: np.ndarray, eps: float
) -> np.ndarray:
    if moved.dtype.kind == "c":
        re, im = (_differences(cost, point, part, eps) for part in (moved.real, moved.imag))
        return re + 1j * im
    slopes = np.empty(moved.shape)
    for index in np.ndindex(moved.shape):
        centre, ends = moved[index], []
        for step in (eps, -eps):
            moved[index] = centre + step
            ends.append((float(cost(*point)), float(moved[index])))
        moved[index] = centre
        slopes[index] = (ends[0][0] - ends[1][0]) / (ends[0][1] - ends[1][1])
    return slopes


def verify_grad(
    fun: Callable[..., Any],
    pt: Sequence[Any],
    n_tests: int = 2,
    rng: Any = None,
    eps: float | None = None,
    out_type: Any = None,
    abs_tol: float | None = None,
    rel_tol: float | None = None,
    mode: Any = None,
    cast_to_output_type: bool = False,
    no_debug_ref: bool = True,
) -> None:
    """Raise ``GradientError`` unless the gradient of ``fun`` at the arrays ``pt`` is right.

    The output is projected on ``n_tests`` random directions. An element fails if it is outside
    both tolerances, which by default follow the coarsest dtype. A complex array is moved along
    both axes.
    """
    point, rng = [np.array(value) for value in pt], rng or np.random.default_rng(0)
    if any(value.dtype.name not in _TOLERANCES for value in point):
        raise TypeError("verify_grad takes floating-point or complex arrays; close over any others")
    inputs = [TensorType(x.dtype, [size == 1 for size in x.shape])() for x in point]
    output = fun(*inputs)
    if isinstance(output, (list, tuple)):
        raise TypeError("verify_grad takes a function with one output")
    coarsest = min(
        (x.dtype for x in (*inputs, output) if x.dtype in _TOLERANCES), key=list(_TOLERANCES).index
    )
    abs_tol, rel_tol = (_TOLERANCES[coarsest] if tol is None else tol for tol in (abs_tol, rel_tol))
    options: dict[str, Any] = {"mode": mode, "on_unused_input": "ignore"}
    shape = function(inputs, output, **options)(*point).shape
    for _ in range(n_tests):
        parts = [output.real, output.imag] if is_complex(output) else [output]
        cost = add(*[(part * np.asarray(rng.uniform(0.5, 1.5, shape))).sum() for part in parts])
        value = function(inputs, cost, **options)
        gradients = function(inputs, grad(cost, inputs, disconnected_inputs="ignore"), **options)(
            *point
        )
        for position, (moved, symbolic) in enumerate(zip(point, gradients)):
            numeric = _differences(
                value, point, moved, eps or float(float_limits(coarsest).eps) ** (1 / 3)
            )
            allowed = (
                np.maximum(abs_tol, rel_tol * (abs(numeric) + abs(symbolic)))
                if symbolic.shape == numeric.shape
                else -1
            )
            if symbolic.shape != numeric.shape or not (abs(symbolic - numeric) <= allowed).all():
                raise GradientError(
                    f"the gradient for input {position} is\n{symbolic}\nbut finite differences give\n{numeric}"
                )


verify_grad.E_grad = GradientError  # type: ignore[attr-defined]  # where Theano has it
