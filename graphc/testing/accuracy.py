"""Looking for arguments on which a rewritten graph is less accurate than the graph as written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphc.gradient import grad
from graphc.graph import Constant, Variable
from graphc.graph.interpreter import evaluate, perform_purely
from graphc.graph.traversal import ancestors, toposort
from graphc.opt.log_domain import SELECTIONS
from graphc.scalar.dtypes import float_dtypes
from graphc.tensor import CAReduce, Dot, Elemwise, Join, TensorType, TensorVariable
from graphc.tensor.reductions.cumulative import Cumulative
from graphc.tensor.reductions.softmax import Normalizer

_MAGNITUDES = [0, 1, 1e-30, 1e-12, 1e-7, 1e-3, 0.3, 10, 20, 40, 60, 85, 100, 300, 1e10, 1e30]
_DRAWS, _SIZE = 12, 5
_RIGHT, _WRONG_IN_SINGLE, _WRONG_IN_DOUBLE = 3e-6, 1e-4, 1e-11
"""Relative errors."""
_FLOOR = float(np.finfo("float32").tiny / np.finfo("float32").eps)
"""Below this size, errors are absolute."""

Arrays = Sequence[np.ndarray]


class Rewrite(NamedTuple):
    """A graph as written, and what a rule makes of it."""

    inputs: Sequence[TensorVariable]
    before: Sequence[Variable]
    after: Sequence[Variable]


def _is_float(x: Variable) -> bool:
    return getattr(x.type, "dtype", None) in float_dtypes


def _with_gradients(
    inputs: Sequence[TensorVariable], outputs: Sequence[Variable]
) -> list[Variable]:
    """No stable form reaches across a variable that a gradient is taken for, so all are."""
    wrt = list(filter(_is_float, inputs))
    everything = [*wrt, *[x for x in ancestors(outputs) if x.owner and _is_float(x)]]
    cost = sum(y.sum() for y in outputs if _is_float(y))  # type: ignore[attr-defined]
    gradients = grad(cost, everything, disconnected_inputs="ignore", null_gradients="return")
    return [*outputs, *gradients[: len(wrt)]]


def _arguments(inputs: Sequence[TensorVariable], rng: np.random.Generator) -> Iterator[Arrays]:
    for draw in range(_DRAWS):
        arrays = []
        for x in inputs:
            shape = [_SIZE if size is None else size for size in x.type.shape]
            pool = rng.choice(_MAGNITUDES, 4) if draw % 3 else _MAGNITUDES
            values = rng.choice(pool, shape) * (rng.choice([1, -1], shape) if draw % 2 else 1)
            arrays.append(
                np.asarray(values if _is_float(x) else rng.integers(0, 3, shape), x.type.dtype)
            )
        yield arrays


def _noisily(rewrite: Rewrite, arguments: Arrays, rng: np.random.Generator) -> list[np.ndarray]:
    """Compute the graph as written, with random errors of the size that float32 makes."""
    values: dict[Variable, np.ndarray] = dict(zip(rewrite.inputs, arguments))

    def value_of(x: Variable) -> np.ndarray:
        return x.data if isinstance(x, Constant) else values[x]

    def disturbed(x: Variable, value: np.ndarray, by_norm: bool = False) -> np.ndarray:
        if not _is_float(x) or not isinstance(x.type, TensorType):
            return value
        size = abs(value).max(initial=0) if by_norm else value
        return np.asarray(value + size * rng.uniform(-1, 1, value.shape) / 2**23, value.dtype)

    for node in toposort(rewrite.before, rewrite.inputs):
        operands, op = list(map(value_of, node.inputs)), node.op
        if isinstance(op, (Elemwise, Normalizer)):
            results = list(map(disturbed, node.outputs, perform_purely(node, operands)))
        elif isinstance(op, (*SELECTIONS, Join)):
            results = perform_purely(node, operands)
        else:  # what has sums in it errs as if its operands did, and a factorization by the norm
            results = perform_purely(node, list(map(disturbed, node.inputs, operands)))
            by_norm = not isinstance(op, (CAReduce, Cumulative, Dot))
            results = [disturbed(y, value, by_norm) for y, value in zip(node.outputs, results)]
        values.update(zip(node.outputs, results))
    return list(map(value_of, rewrite.before))


def _errors(got: np.ndarray, exact: np.ndarray) -> np.ndarray:
    return np.nan_to_num(abs(got - exact) / (abs(exact) + _FLOOR), nan=np.inf)


def find_loss(
    single: Rewrite,
    double: Rewrite,
    applies: Callable[[Sequence[Variable], Arrays], bool],
    gradients: bool,
) -> str | None:
    """Describe a result that one graph has right as written, and wrong once it is rewritten.

    ``single`` and ``double`` are that graph in float32 and in float64. A result counts as right if
    the two agree on it, and go on agreeing under random rounding errors.
    """
    n_outputs = len(double.before)
    names = [f"output {k}" for k in range(n_outputs)]
    if gradients and any(map(_is_float, double.before)):
        names += [f"the gradient for {x}" for x in filter(_is_float, double.inputs)]
        single, double = [
            Rewrite(inputs, *[_with_gradients(inputs, outputs) for outputs in sides])
            for inputs, *sides in (single, double)
        ]
    kept = [k for k, y in enumerate(double.before) if _is_float(y)]
    if not kept:
        return None
    if not all(_is_float(double.after[k]) for k in kept):
        return "the rewritten graph has no gradient"
    single, double = [
        Rewrite(inputs, *[[outputs[k] for k in kept] for outputs in sides])
        for inputs, *sides in (single, double)
    ]
    rng = np.random.default_rng(0)
    for narrow in _arguments(single.inputs, rng):
        wide = [np.asarray(value, x.type.dtype) for x, value in zip(double.inputs, narrow)]
        with np.errstate(all="ignore"):
            try:
                if not applies(double.inputs, wide):
                    continue
                exact = evaluate(double.inputs, double.before, wide)
                trials = [evaluate(single.inputs, single.before, narrow)]
                trials += [_noisily(double, wide, rng) for _ in range(4)]
            except (IndexError, ValueError):
                continue  # such as a singular matrix
            is_defined = np.isfinite(exact[0])
            for rewrite, arguments, limit in (
                (single, narrow, _WRONG_IN_SINGLE),
                (double, wide, _WRONG_IN_DOUBLE),
            ):
                for k, got in enumerate(evaluate(rewrite.inputs, rewrite.after, arguments)):
                    is_right = np.all([_errors(y[k], exact[k]) < _RIGHT for y in trials], 0)
                    if kept[k] >= n_outputs:  # outside its domain, a formula has no gradient
                        is_right &= (
                            is_defined if is_defined.shape == got.shape else is_defined.all()
                        )
                    if (is_lost := is_right & (_errors(got, exact[k]) > limit)).any():
                        place = tuple(np.argwhere(is_lost)[0].tolist())
                        return (
                            f"on {arguments}, {names[kept[k]]} at {place} is {got[place]!r}, "
                            f"and as written {exact[k][place]!r}"
                        )
    return None
