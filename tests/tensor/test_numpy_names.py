"""The same line gives the same result in NumPy and here."""

import numpy as np
import pytest
import scipy.special

import graphc
import graphc.tensor as T
from graphc.graph.interpreter import evaluate
from graphc.graph.nesting import leaves

ARRAYS = {
    "v": np.array([0.5, -2.25, 3.0, 0.0, 1.75]),
    "w": np.array([1.5, 0.25, -1.0, 2.0, 4.0]),
    "m": np.sin(np.arange(12.0)).reshape(3, 4),
    "t": np.cos(np.arange(24.0)).reshape(2, 3, 4),
    "odd": np.array([[np.nan, 1, -np.inf, 2], [np.inf, -0.0, 5, 1], [np.nan] * 4]),
    "gaps": np.array([[np.nan, 1, 7, 2], [3, np.nan, 5, 1], [np.nan] * 4]),
    "k": np.array([[3, -17, 3], [0, 25, -4]]),
}
LINES = """
[X.acos(m), X.asinh(v), X.atan2(v, w), X.sign(v), X.reciprocal(w), X.positive(v), X.negative(v)]
[X.subtract(v, w), X.multiply(v, w), X.divide(v, w), X.floor_divide(v, w), X.remainder(v, w)]
[X.equal(v, 0), X.not_equal(v, 0), X.less(v, w), X.greater_equal(v, w), X.bitwise_invert(k)]
[X.logical_and(v, w), X.logical_or(v, 0), X.logical_xor(v, w), X.logical_not(k)]
[X.hypot(v, w), X.copysign(2.0, odd[1]), X.signbit(odd[1]), X.nextafter(v, w), X.logaddexp2(v, w)]
[X.fmax(odd, 1), X.fmin(1, odd), X.fmod(v, w), X.fmod(k, -5), X.heaviside(v, 0.5), X.sinc(m)]
[X.cbrt(odd), X.cbrt(v * 1e300), X.isposinf(odd), X.isneginf(odd), X.degrees(v), X.rint(v)]
[X.nan_to_num(odd), X.nan_to_num(odd, nan=7, posinf=8, neginf=9), X.nan_to_num(k)]
[X.clip(v, None, 1), X.clip(v, min=0), X.round(m, 2), X.round(k, decimals=-1), X.around(v)]
[X.where(v), X.where(k > 0), X.where(v > 0, v, w), X.select([v > 1, v < 0], [v, w], 9), X.argwhere(k)]
[X.full((2, 3), 0.1), X.full(2, 7), X.full((2, 5), v), X.full_like(k, 2.5), X.empty((2, 0))]
[X.asarray([1, 2]), X.array(0.1, dtype="float32"), X.astype(v, "int32"), v * X.pi + X.e, v[:, X.newaxis]]
[X.linspace(0, 1, 7), X.linspace(v, 3, 4, endpoint=False, axis=1), X.linspace(2, 3, 1), X.linspace(0, 1, 0)]
[X.linspace(-5, 5, 4, dtype="int64"), X.linspace(0, 2, 3, retstep=True), X.logspace(0, 3, 4, base=2)]
[X.geomspace(-1, -1000, 4), X.geomspace(2, 9, 3, endpoint=False), X.tril_indices(3), X.triu_indices(3, 1, 4)]
[X.meshgrid(v, w[:2], w[:3]), X.meshgrid(v, w[:2], indexing="ij", sparse=True), X.meshgrid(v)]
[X.expand_dims(m, 1), X.expand_dims(m, (0, -1)), X.squeeze(m[:1], axis=0), X.squeeze(m[None])]
[X.broadcast_to(v, (2, 5)), X.broadcast_arrays(v[:, None], w, 1.0)[:2], X.atleast_1d(v[0]), X.atleast_3d(v, m)]
[X.flip(t), X.flip(t, (0, -1)), X.fliplr(m), X.flipud(m), [X.rot90(t, n, (2, 0)) for n in range(4)]]
[X.moveaxis(t, (0, 1), (-1, 0)), X.permute_dims(t, (1, 2, 0)), t.mT, X.matrix_transpose(m)]
[X.roll(t, (1, 2), (0, 2)), X.roll(t, 1, (1, 2)), X.concat([m, m], axis=1), X.concatenate([m, v], axis=None)]
[X.hstack([v, w]), X.hstack([m, m]), X.vstack([v, w]), X.dstack([m, m]), X.column_stack([m, m[:, 0]])]
[X.append(m, v), X.split(m, 2, axis=1), X.array_split(v, 3), X.array_split(m, [1, 3], 1), X.unstack(X.asarray([[1, 2]]), axis=1)]
[X.pad(m, 1), X.pad(k, ((1, 0), (2, 3)), constant_values=(7, 8)), X.pad(v, (0, 2), constant_values=0.1)]
[X.pad(m, (7, 2), mode) for mode in ("edge", "wrap", "reflect", "symmetric")] + [X.pad(v[:1], 2, "reflect")]
[X.pad(x, (1, 2), mode) for mode in ("maximum", "minimum", "mean", "median", "linear_ramp") for x in (m, v)]
[X.pad(k, 2, "mean", stat_length=2), X.pad(v, 3, "linear_ramp", end_values=(1, -1))]
[X.diff(m, 2), X.diff(m, axis=0, prepend=0), X.diff(v, append=w), X.trapezoid(m, axis=0), X.trapezoid(v, w)]
[X.interp(t * 5, X.sort(w), v), X.interp(w, X.sort(w), v), X.interp(odd, [0, 2], [1, 5], -7, 7), X.interp(v, [0.5], [2])]
[X.interp(v * 3, w, v, period=7), X.digitize(m, X.sort(v)), X.digitize(v, X.sort(v)[::-1], right=True)]
[X.median(v), X.median(m, 1), X.median(t, (0, 2), keepdims=True), X.median(k), X.median(gaps, 0)]
[X.quantile(t, [0, 0.3, 1], 1, keepdims=True), X.percentile(v, 40), X.ptp(m, 1, keepdims=True)]
[f(gaps, 1) for f in (X.nansum, X.nanprod, X.nanmean, X.nanmax, X.nanmin, X.nanstd)] + [X.nanvar(gaps, 0, ddof=1)]
[X.average(m), X.average(m, 0, w[:3]), X.average(v, weights=w), X.count_nonzero(k, axis=0), X.corrcoef(m)]
[X.var(m, correction=1), X.std(m, axis=0, correction=1), X.amax(m), X.array_equal(v, v), X.array_equal(v, v[1:])]
[X.cumulative_sum(k, axis=1, include_initial=True), X.cumulative_prod(v), X.cumulative_sum(v > 0)]
[X.unique(k), X.unique_all(k), X.unique(k, return_counts=True, axis=1), X.isin(k, [3, 0]), X.isin(odd, odd[0])]
[X.vecdot(m, m), X.vecdot(m, m[:, :1][:, 0, None], axis=0), X.inner(t, m), X.vdot(m, m), X.kron(m, v), X.cross(m, m**2, axis=0)]
[X.trace(t, 1, 1, 2), X.diagflat(k), X.take_along_axis(m, X.argsort(m), -1), X.polyval(w, m), X.polyval(w, v), X.polyval([2.0, 0.0, -1.5, 3.0], m), X.polyval([1, 2], k)]
[f(a, b, mode) for f in (X.convolve, X.correlate) for mode in ("full", "same", "valid") for a, b in ((v, w[:2]), (w[:4], v))]
""".strip().splitlines()  # noqa: E501
SPECIAL_LINES = """
[X.xlogy(v, abs(v)), X.xlogy(0, odd), X.xlog1py(v, abs(w) - 1), X.entr(v), X.logit(abs(m)), X.expit(v)]
[X.ndtr(v), X.ndtri(abs(m)), X.log_ndtr(v), X.log_expit(v), X.digamma(w[:2]), X.polygamma(2, w[:2])]
[X.beta(v[:2], w[:2]), X.poch(v[:3], 2.5), X.factorial(k), X.multigammaln(w + 3, 3), X.betaln(abs(w), 20)]
[X.i0e(v), X.i1e(v), X.k0(abs(w)), X.k1(abs(w)), X.softmax(m), X.log_softmax(m, axis=0), X.softmax(v)]
""".strip().splitlines()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("line", "theirs", "ours"),
    [(line, np, T) for line in LINES]
    + [(line, scipy.special, T.special) for line in SPECIAL_LINES],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_the_same_line(line, theirs, ours):
    inputs = {name: T.tensor(x.dtype, [False] * x.ndim) for name, x in ARRAYS.items()}
    outputs = leaves(eval(line, {"X": ours, **inputs}))
    expected = leaves(eval(line, {"X": theirs, **ARRAYS}))
    f = graphc.function(list(inputs.values()), outputs, mode="NUMPY", on_unused_input="ignore")
    for k, (got, want) in enumerate(zip(f(*ARRAYS.values()), expected, strict=True)):
        np.testing.assert_allclose(got, np.asarray(want), 1e-13, 1e-15, err_msg=str(k), strict=True)


def test_sorting_downwards_keeps_ties_in_order():
    x = T.constant([1, 3, 1, 3])
    assert T.argsort(x, descending=True).eval().tolist() == [1, 3, 0, 2]
    assert T.sort(x, descending=True).eval().tolist() == [3, 3, 1, 1]


def test_questions_about_dtypes():
    x = T.fvector()
    assert T.result_type(x, "int16", 1) == "float32" and T.finfo(x).bits == 32
    assert T.can_cast(x, "float64") and not T.can_cast("float64", "float32")
    assert T.isdtype(x.dtype, ("integral", "float32")) and not T.isdtype(x.dtype, "bool")
    assert T.iinfo("int8").max == 127


def test_the_conveniences_of_pytensor(capsys):
    x, y = T.dvectors("x", "y")
    changed = graphc.graph_replace({"out": x[0].set(5)[1:].inc(x[:-1])}, {x: 2 * y})["out"]
    assert changed.eval({y: [1, 2, 3]}).tolist() == [5, 6, 10]
    with pytest.raises(ValueError, match="do not depend on 'y'"):
        graphc.graph_replace(x + 1, {y: x})
    graphc.dprint(graphc.ifelse(x[0] > 0, T.softmax(x), y))
    assert "IfElse" in capsys.readouterr().out


def test_a_partly_specified_shape():
    x = T.dtensor3()
    for shape in (None, None, 3), (..., 3):
        assert T.specify_shape(x, shape).eval({x: np.ones((1, 2, 3))}).shape == (1, 2, 3)
        with pytest.raises(AssertionError):
            T.specify_shape(x, shape).eval({x: np.ones((3, 3, 2))})


def test_gelu():
    v = np.array([-30, -1.5, 0, 2])
    np.testing.assert_allclose(T.gelu(v).eval(), v * scipy.special.ndtr(v))
    rough = v * (1 + np.tanh(np.sqrt(2 / np.pi) * (v + 0.044715 * v**3))) / 2
    np.testing.assert_allclose(T.nnet.gelu(v, approximate=True).eval(), rough, atol=1e-15)


def test_gradients_at_the_awkward_points():
    x = T.dvector()
    costs = T.sinc(x).sum(), T.median(x), T.interp(x, [0, 2], [0, 6]).sum()
    slopes = evaluate([x], [graphc.grad(cost, x) for cost in costs], [np.array([0, 2, 1.0])])
    np.testing.assert_allclose(slopes, [[0, 0.5, -1], [0, 0, 1], [3, 3, 3]], atol=1e-15)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("T.pad(v, -1)", "cannot be negative"),
        ("T.pad(v, [(1, 2)] * 2)", "1 pairs"),
        ("T.quantile(v, 1.5)", "between 0 and 1"),
        ("T.split(v, 2)[0]", "cannot be equal"),
        ("T.squeeze(v, 0)", "declared of size 1"),
        ("T.interp(0, v, v[1:])", "equally long"),
        ("T.where(v, 1)", "both x and y"),
    ],
)
def test_bad_input(line, message):
    with pytest.raises(ValueError, match=message):
        eval(line, {"T": T, "v": T.constant(ARRAYS["v"])}).eval()


@pytest.mark.parametrize(
    "line",
    [
        lambda N, x: N.convolve(x, np.array([np.inf, 1])),
        lambda N, x: N.correlate(x, np.array([1, np.nan]), "full"),
        lambda N, x: N.stack([N.var(x, ddof=4), N.std(x, ddof=4), N.cov(x, ddof=4)]),
        lambda N, x: N.linalg.pinv(x[:, None] + x**2, hermitian=True),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_edges(line):
    x, at = T.dvector(), np.array([1.0, 2, 4])
    np.testing.assert_allclose(graphc.function([x], line(T, x))(at), line(np, at))


def test_scaled_bessel_functions_of_huge_arguments():
    x, at = T.dvector(), np.array([1e9, 1e10, -1e10, 1e300, np.inf])
    f = graphc.function(
        [x], [T.special.i0e(x), T.special.i1e(x), T.special.kve(1, abs(x))], mode="NUMPY"
    )
    expected = [scipy.special.i0e(at), scipy.special.i1e(at), scipy.special.k1e(abs(at))]
    np.testing.assert_allclose(f(at), expected, 1e-14)


def test_a_polynomial_of_any_degree(rng):
    p, x = T.dvectors("p", "x")
    f = graphc.function([p, x], T.polyval(p, x))
    for count in (0, 1, 2, 12, 13):
        values = rng.normal(size=count), rng.normal(size=5)
        np.testing.assert_allclose(f(*values), np.polyval(*values), 1e-12)
    np.testing.assert_array_equal(f([1, 2], [np.inf, -np.inf]), [np.inf, -np.inf])
