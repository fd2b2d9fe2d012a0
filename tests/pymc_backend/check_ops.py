"""Each family of PyTensor's ops, and its gradient, against PyTensor's own Python mode."""

import warnings

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor import scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph.traversal import ancestors
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan.utils import until
from pytensor.tensor import fft, linalg, special, xlogx

import graphc.pytensor

PYTHON = Mode("vm", None)
rng = np.random.default_rng(0)
s, v, p, m, a, t = (
    pt.dscalar("s"),
    *pt.dvectors("v", "p"),
    *pt.dmatrices("m", "a"),
    pt.dtensor3("t"),
)
k, i, j, f, b = pt.lscalar("k"), pt.lvector("i"), pt.lmatrix("j"), pt.fvector("f"), pt.bvector("b")
stack, z = pt.dtensor3("stack"), pt.zmatrix("z")
VALUES = {
    s: 0.7,
    v: rng.normal(size=5),
    p: rng.uniform(0.1, 0.9, 5),
    m: rng.normal(size=(4, 5)),
    a: rng.normal(size=(5, 5)) + 4 * np.eye(5),
    t: rng.normal(size=(3, 4, 5)),
    stack: rng.normal(size=(3, 5, 5)) + 4 * np.eye(5),
    k: 2,
    i: np.array([2, 0, -1, 2, 1]),
    j: np.array([[0, 1], [2, 0]]),
    f: rng.normal(size=5).astype("float32"),
    b: np.array([3, -2, 0, 7, 1], "int8"),
    z: rng.normal(size=(5, 5)) + 1j * rng.normal(size=(5, 5)),
}


def agrees(outputs, differentiate=True):
    outputs = list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]
    inputs = [x for x in ancestors(outputs) if x in VALUES]
    smooth = [pt.sin(y).sum() for y in outputs if y.dtype == "float64"]
    if differentiate and smooth:
        reals = [x for x in inputs if x.dtype == "float64"]
        outputs += pytensor.grad(pt.add(*smooth), reals, disconnected_inputs="ignore")
    values = [VALUES[x] for x in inputs]
    expected = pytensor.function(inputs, outputs, PYTHON)(*values)
    with warnings.catch_warnings():
        warnings.simplefilter("error", graphc.pytensor.UntranslatedOpWarning)
        function = pytensor.function(inputs, outputs, "GRAPHC")
    for y, ours, theirs in zip(outputs, function(*values), expected, strict=True):
        assert (ours.dtype, ours.shape) == (y.dtype, theirs.shape)
        tolerance = 1e-5 if y.dtype == "float32" else 1e-9
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * 1e-2)


def cases(**builders):
    return pytest.mark.parametrize("build", builders.values(), ids=builders)


def each(names, *operands):
    return lambda: [getattr(pt, name)(*operands) for name in names.split()]


@cases(
    trigonometry=each("sin cos tan arcsin arccos arctan deg2rad rad2deg", p),
    hyperbolic=lambda: [*each("sinh cosh tanh arcsinh arctanh", p)(), pt.arccosh(p + 1)],
    powers=each("exp exp2 expm1 log log2 log10 log1p sqrt sqr reciprocal", p),
    stable=lambda: [pt.sigmoid(v), pt.softplus(v), pt.log1mexp(-p), pt.logaddexp(v, m)],
    errors=each("erf erfc erfcx erfinv erfcinv", p),
    gammas=lambda: [*each("gamma gammaln psi tri_gamma", p)(), pt.polygamma(2, p)],
    bessel=lambda: [*each("i0 i1 j0 j1", p)(), *each("iv ive jv kv kve", 1.5, p)()],
    incomplete_gamma=each("gammainc gammaincc", p + s, p * 3),
    incomplete_beta=lambda: pt.betainc(s + 1, p * 3, p),
    rounding=each("floor ceil trunc round_half_to_even round_half_away_from_zero sign abs", v * 3),
    binary=each("maximum minimum arctan2 mod int_div true_div sub pow", p, m),
    many_operands=lambda: [pt.add(v, m, s, b), pt.mul(b, b, v), pt.clip(m, -p, s)],
    comparisons=lambda: [
        *each("lt le gt ge eq neq", i, b)(),
        pt.isnan(v),
        pt.isinf(1 / pt.floor(p)),
    ],
    integers=lambda: [*each("and_ or_ xor maximum mul true_div", i, b)(), ~b, b // 2, b % 3, b**2],
    narrow=lambda: [pt.exp(b), b / 2, f * b, f + i, pt.switch(f, b, f), pt.cast(v * 9, "int16")],
    xlogy=lambda: [xlogx.xlogy0(pt.floor(p * 2), p), special.logit(p), special.betaln(p, s)],
)
def test_elementwise(build):
    agrees(build())


@cases(
    sums=lambda: [t.sum(), t.sum((0, 2)), t.mean(1), t.var(-1), b.sum(), (v > 0).sum(), f.sum()],
    products=lambda: [m.prod(0), pt.prod(v * b), b.prod()],
    extrema=lambda: [t.max(1), t.min(), t.argmax(), t.argmax((0, 2)), m.argmin(1), b.max()],
    truth=lambda: [(m > 0).all(0), (m > 1).any(), b.all(), v.any()],
    running=lambda: [t.cumsum(1), m.cumsum(), m.cumprod(0), i.cumsum()],
    softmax=lambda: [special.softmax(t, axis=axis) for axis in (None, 0, -1)],
    log_softmax=lambda: [special.log_softmax(v, axis=0), special.log_softmax(t, axis=1)],
    logsumexp=lambda: [pt.logsumexp(t, axis=1), pt.logsumexp(m)],
)
def test_reductions(build):
    agrees(build())


@cases(
    views=lambda: [t.transpose(2, 0, 1), m[None].squeeze(0), t.reshape((k, -1)), t.flatten(2)],
    sizes=lambda: [t.shape, t.size, pt.specify_shape(m, (None, 5)), m.reshape(m.shape[::-1])],
    fills=lambda: [pt.alloc(v, k, 5), pt.full_like(m, s), pt.broadcast_to(v, t.shape), pt.ones(k)],
    ranges=lambda: [pt.arange(k, 9, 3), pt.arange(0, 1.7, 0.25) * s, pt.eye(k, 4, 1), pt.tril(a)],
    joins=lambda: [pt.concatenate([m, a]), pt.stack([v, p, f], -1), pt.stack([s, k, s * s])],
    splits=lambda: pt.split(m, [k, 5 - k], n_splits=2, axis=1),
    repeats=lambda: [pt.repeat(m, k, 1), pt.tile(v, (2, k)), pt.roll(m, k, 1), pt.diff(m)],
    padding=lambda: [pt.pad(m, 2), pt.pad(v, 1, mode="edge")],
    diagonals=lambda: [pt.diag(v), pt.diag(v, -1), pt.diagonal(t, 1, 2, 0), pt.fill_diagonal(m, s)],
)
def test_shapes(build):
    agrees(build())


KEYS = {
    "integers": (k, -1),
    "slices": (slice(None, None, -1), slice(k, None), slice(1, k + 2, k)),
    "vector": (i,),
    "inner_vector": (slice(None), i, slice(k)),
    "pair": (i, i),
    "apart": (i, slice(1, None), i),
    "scalar_and_vector": (k, slice(None), i),
    "outer": (j[:, :, None], None, i),
    "mask": (t > 0,),
    "last_mask": (..., v > 0),
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_indexing(key):
    agrees([t[key], t[key].inc(t[key] * s), t[key].set(s)])


@cases(
    sorting=lambda: [pt.sort(m), pt.argsort(m, 0), pt.sort(m, None)],
    searching=lambda: [pt.searchsorted(pt.sort(v), m), *pt.nonzero(m > 0)],
    choosing=lambda: [pt.choose(i % 4, m), pt.take_along_axis(m, j.reshape((4, 1)), 1)],
    choosing_by_bools=lambda: [pt.choose(v > 0, m), pt.choose(v > 0, m > 0)],
    hermitian=lambda: [
        *[linalg.pinv(x, hermitian=True) for x in (a, stack, z)],
        *[linalg.solve(z, v, assume_a="her", lower=lower) for lower in (False, True)],
    ],
    complex_determinants=lambda: [linalg.det(z), abs(linalg.det(z[None])), linalg.det(z @ z.T)],
    their_logarithms=lambda: [pt.log(linalg.det(z)), pt.log(abs(linalg.det(z[None] * 2)))],
    least_squares=lambda: [
        *linalg.lstsq(m.T, v, -1),
        *linalg.lstsq(m.T, a, -1),
        linalg.lstsq(m.T, v, -1)[0].sum(),
    ],
    zero_times_nan=lambda: xlogx.xlogy0(b, pt.sqrt(-p)),
    counts=lambda: [pt.repeat(v, abs(i)), pt.bincount(abs(i))],
    duplicates=lambda: pt.inc_subtensor(v[i], s, ignore_duplicates=True),
    convolution=lambda: [
        pt.signal.convolve1d(m, v[:3], mode) for mode in ("full", "valid", "same")
    ],
    exponential=lambda: linalg.expm(a / 4),
    permutations=lambda: [pt.permute_row_elements(m, v.argsort(), flag) for flag in (False, True)],
    flat_indices=lambda: [
        *pt.unravel_index(abs(i), (2, k), "F"),
        pt.ravel_multi_index((i, b), (3, 4), mode="wrap"),
    ],
    factored=lambda: [linalg.cho_solve((a, lower), m.T) for lower in (False, True)],
    unique=lambda: pt.unique(i, return_counts=True),
    inverse_functions=lambda: [*each("gammaincinv gammainccinv", s, p)(), pt.betaincinv(s, 2, p)],
    factorizations=lambda: [*linalg.qr(a), *linalg.svd(t), *linalg.lu(stack), *linalg.lu_factor(a)],
    tensor_solves=lambda: [
        linalg.tensorinv(a.reshape((5, 1, 5, 1))),
        linalg.tensorsolve(a.reshape((5, 1, 5)), v),
    ],
    banded=lambda: linalg.solve(pt.triu(pt.tril(a, 1), -1), v, assume_a="tridiagonal"),
    interpolation=lambda: pt.interp(m, v.sort(), p),
    stretched_indices=lambda: [m[j[:1], j], pt.take_along_axis(m, j[:1, :1], 1)],
    stretched_updates=lambda: [m[:k].inc(m[:1]), m[1:, k:].set(a[:3, :1]), v[i[:1]].inc(s)],
    nothing=lambda: [m[k:k].sum(0), m[:, k:k] @ a[k:k], m[i[k:k]], v[k:k].cumsum(), v[k:k].all()],
)
def test_values_alone(build):
    agrees(build(), differentiate=False)


@cases(
    products=lambda: [v @ p, m @ v, v @ a, m @ a, pt.outer(v, p), t @ a, t @ stack, j @ j],
    contractions=lambda: [pt.einsum("bij,bjk->ki", t, stack), pt.tensordot(t, m, 2)],
    cholesky=lambda: [linalg.cholesky(a @ a.T), linalg.cholesky(stack @ stack.mT, lower=False)],
    solves=lambda: [linalg.solve(a, v), linalg.solve(stack, a), linalg.solve(a, m, b_ndim=1)],
    symmetric=lambda: [linalg.solve(a @ a.T, m.T, assume_a=kind) for kind in ("pos", "sym")],
    triangles=lambda: [
        linalg.solve_triangular(a, v, lower=True),
        linalg.solve_triangular(stack, m.T, trans=1),
        linalg.solve_triangular(a, t, unit_diagonal=True, b_ndim=1),
    ],
    inverses=lambda: [
        linalg.inv(stack),
        linalg.pinv(m),
        linalg.det(a) / 99,
        *linalg.slogdet(stack),
    ],
    blocks=lambda: [linalg.block_diag(a, m), linalg.kron(m, a[:2])],
    broadcast_batches=lambda: linalg.solve(stack[:, None], t[0], b_ndim=1),
    spectra=lambda: [*linalg.eigh(a @ a.T), linalg.svd(m, compute_uv=False)],
    factored=lambda: linalg.lu_solve(linalg.lu_factor(a), v),
    lyapunov=lambda: linalg.solve_discrete_lyapunov(a / 9, a @ a.T, method="direct"),
    norms=lambda: [linalg.norm(m), linalg.norm(t, 1, 1), linalg.matrix_power(a / 4, 3), a.trace()],
    fourier=lambda: fft.irfft(fft.rfft(m[:, 1:]) * s),
    convolution=lambda: pt.signal.convolve1d(m, v[:3]),
    vectorized=lambda: pt.vectorize(lambda x, n: x[n] * x[::-1].cumsum(), "(n),()->(n)")(a, i),
)
def test_linear_algebra(build):
    agrees(build())


def scan(*arguments, **options):
    return pytensor.scan(*arguments, **options, return_updates=False)


def _recurrence(**options):
    return scan(lambda row, h: pt.tanh(h @ a / 4 + row), m, v, **options)


def _lags():
    first = {"initial": v[:3], "taps": [-3, -1]}
    return scan(lambda x, old, new: pt.sin(x * old + s * new), m.ravel(), first)


def _until():
    def step(h):
        return [h * 1.5 + s, h**2], until(h > 9)

    return scan(step, None, [s, None], n_steps=k * 20)


@cases(
    recurrence=_recurrence,
    last_step=lambda: _recurrence()[-1],
    last_steps=lambda: [_recurrence()[-2:], _lags()[-5]],
    first_steps=lambda: _recurrence()[:2],
    backwards=lambda: _recurrence(go_backwards=True),
    truncated=lambda: _recurrence(truncate_gradient=2),
    fewer_steps=lambda: _recurrence(n_steps=k),
    lags=_lags,
    tapped_sequence=lambda: scan(lambda x, y: x * y * s, {"input": v, "taps": [-1, 1]}),
    mixed=lambda: scan(lambda x, n, h: [n + 1, x[n] * h, h * s + x[0]], m, [k - 2, None, s]),
    until=_until,
    last_of_until=lambda: _until()[0][-1],
    nested=lambda: scan(lambda row: scan(lambda x, h: pt.sin(h + x), row, s)[-1], m),
    second_derivative=lambda: pytensor.grad(_lags().sum(), v),
    jacobian=lambda: pytensor.gradient.jacobian(pt.tanh(m @ v), v),
    hessian=lambda: pytensor.gradient.hessian(pt.tanh(m @ v).sum(), v),
    batched_loop=lambda: pt.vectorize(lambda x: scan(pt.arctan2, x, s), "(n)->(n)")(m),
    growing_slice=lambda: scan(lambda n: v[:n].sum() * s, pt.arange(k + 2)),
    branch_in_loop=lambda: scan(lambda x, h: pytensor.ifelse(x > 0, h * x, h + s), v, s),
    written_rows=lambda: scan(lambda n, h: h[n].inc(h[n - 1] * s), i, m)[-1],
    matrix_lags=lambda: scan(
        lambda x, y: pt.sin(x + y) * s, None, {"initial": t[1:], "taps": [-2, -1]}, n_steps=k + 3
    ),
    branch=lambda: pytensor.ifelse(s > 0, [v * s, m], [p, m * m]),
    packed=lambda: OpFromGraph([v, s], [pt.exp(v) * s, s + 1])(p, s * 2),
)
def test_loops_and_branches(build):
    agrees(build())


@pytest.mark.parametrize("stops", [False, True])
def test_a_scalar_loop_takes_its_own_steps_for_each_element(stops):
    x, total, rate = ps.float64(), ps.float64(), ps.float64()
    until = x * rate < 0.2 if stops else None
    loop = ScalarLoop([x, total], [x * rate, total + x], [rate], until)
    agrees(pt.elemwise.Elemwise(loop)(abs(b), s, m, p), differentiate=False)


def test_a_composite_spreads_each_output_over_all_inputs():
    x, y = ps.float64(), ps.float64()
    body = ps.Composite([x, y], [ps.exp(x), x * y + 2])
    agrees(pt.elemwise.Elemwise(body)(v, m), differentiate=False)
