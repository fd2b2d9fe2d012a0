"""Every differentiable public function against finite differences, real and complex."""

import ast
import functools
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import graphc
import graphc.sparse as S
import graphc.tensor as T
from graphc.ifelse import ifelse
from graphc.tensor.nnet import abstract_conv, bn, neighbours  # noqa: F401
from graphc.tensor.signal import conv, pool  # noqa: F401
from tests.gradient.formulas import (
    KINKED,
    NOT_DIFFERENTIABLE,
    POINTS,
    SMOOTH,
    SMOOTH_TO_FIRST_ORDER,
)

STEP = 2.0**-20
REFERENCE = graphc.Mode("numpy", None)
FORMULAS = [*SMOOTH, *SMOOTH_TO_FIRST_ORDER, *KINKED]


def csr(a):
    """A sparse matrix whose pattern stays as its elements move."""
    return S.CSR(a[[0, 0, 1, 2], [0, 2, 1, 2]], [0, 2, 1, 2], [0, 2, 3, 4], [3, 3])


def truncated(factors, rank):
    u, s, vt = factors
    return u[:, :rank] * s[:rank] @ vt[:rank]


NAMESPACE = {
    "G": graphc, "T": T, "S": S, "C": abstract_conv, "bn": bn, "pool": pool, "np": np,
    "ifelse": ifelse, "csr": csr, "truncated": truncated,
    "projector": lambda columns: columns @ T.conj(columns).mT,
}  # fmt: skip


def built(formula, dtype):
    """Return the formula's variables by name, and all its floating-point results as one vector."""
    read = {node.id for node in ast.walk(ast.parse(formula)) if isinstance(node, ast.Name)}
    inputs = {
        name: T.TensorType(dtype, [False] * np.ndim(point))(name)
        for name, point in POINTS.items()
        if name in read
    }
    results = eval(formula, NAMESPACE | inputs)
    results = results if isinstance(results, (list, tuple)) else [results]
    parts = [y.ravel() for y in results if y.dtype not in T.discrete_dtypes]
    return inputs, T.concatenate(parts) if parts[1:] else parts[0]


def inner(first, second):
    return sum(np.vdot(a, b).real for a, b in zip(first, second))


def check(formula, inputs, y):
    """Compare reverse mode, forward mode and the second derivative with central differences."""
    rng, xs = np.random.default_rng(0), list(inputs.values())
    turns, directions = T.arange(y.size) + np.float64(1), [x.type() for x in xs]
    weights = T.exp(1j * turns) if y.dtype in T.complex_dtypes else T.cos(turns)
    cost = (y * T.conj(weights)).real.sum()
    slopes = graphc.grad(cost, xs, disconnected_inputs="ignore")
    derivatives = [graphc.Rop(y, xs, directions, "ignore")]
    if is_twice := formula not in SMOOTH_TO_FIRST_ORDER:
        derivatives += graphc.Lop(slopes, xs, directions, disconnected_inputs="ignore")
    compiled = functools.partial(graphc.function, mode=REFERENCE, on_unused_input="ignore")
    first = compiled(xs, [cost, y, *slopes][: None if is_twice else 2])
    second = compiled([*xs, *directions], [*slopes, *derivatives])

    def drawn(like):
        parts = rng.uniform(-1, 1, (2, *np.shape(like)))
        return parts[0] + 1j * parts[1] if np.iscomplexobj(like) else parts[0]

    point = [np.array(POINTS[name]) for name in inputs]
    if xs[0].dtype in T.complex_dtypes:
        point = [x + 0.2j * np.sin(2 * x) for x in point]  # which keeps ties and zeros
    trials = [(point, [x * np.cos(3 * x) if formula in KINKED else drawn(x) for x in point])]
    if formula in KINKED:
        trials.append(([x + drawn(x) / 64 for x in point], list(map(drawn, point))))
    close = functools.partial(np.testing.assert_allclose, equal_nan=False, rtol=2e-5, atol=2e-5)
    for at, along in trials:
        ahead, behind = (first(*[x + h * d for x, d in zip(at, along)]) for h in (STEP, -STEP))
        rise, moved, *bent = ((a - b) / (2 * STEP) for a, b in zip(ahead, behind))
        found = second(*at, *along)
        tangent, *curvatures = found[len(xs) :]
        close(inner(found[: len(xs)], along), rise, err_msg="reverse mode")
        close(tangent, moved, err_msg="forward mode")
        for curvature, expected in zip(curvatures, bent):
            close(curvature, expected, err_msg="second derivative")


@pytest.mark.parametrize("formula", FORMULAS)
def test_derivatives_match_finite_differences(formula):
    check(formula, *built(formula, "float64"))
    try:
        inputs, y = built(formula, "complex128")
    except TypeError as error:
        assert "complex" in str(error)
    else:
        check(formula, inputs, y)


def resolved(name):
    for package in "graphc.tensor", "graphc":
        try:
            return pkgutil.resolve_name(f"{package}.{name}")
        except AttributeError:
            pass
    raise LookupError(name)


def test_every_public_function_is_swept_or_has_no_gradient():
    listed = (Path(__file__).parents[2] / "docs/public-names.txt").read_text()
    names = set(re.findall(r"^graphc\.((?:tensor|sparse|scalar)\.[\w.]+)", listed, re.MULTILINE))
    called = {
        ast.unparse(node.func)
        for formula in FORMULAS
        for node in ast.walk(ast.parse(formula))
        if isinstance(node, ast.Call)
    }
    known = [eval(f, NAMESPACE) for f in called if re.fullmatch(r"(T|S|C|bn|pool)(\.\w+)+", f)]
    known += [resolved(name) for text in NOT_DIFFERENTIABLE.values() for name in text.split()]
    known += [f.scalar_op for f in known if isinstance(f, T.Elemwise)]
    missing = []
    for name in sorted(names):
        found = pkgutil.resolve_name(f"graphc.{name}")
        is_member = re.search(r"\.[A-Z]\w*\.", name)  # a method calls the function of its name
        makes_variables = isinstance(found, T.TensorType) or f"{name}(*names)" in listed
        if callable(found) and not (isinstance(found, type) or is_member or makes_variables):
            missing += [name] * (found not in known)
    assert not missing
