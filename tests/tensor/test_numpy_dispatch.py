"""NumPy's own functions, given variables, build the graph of what they do to arrays, or refuse."""

import functools
import inspect

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special

import graphc
import graphc.sparse
import graphc.tensor as T
from graphc.graph.interpreter import evaluate
from graphc.graph.nesting import leaves
from graphc.tensor.dispatch import functions, ufuncs

ARRAYS = {
    "s": np.array(1.5),
    "v": np.array([0.5, -2.25, 3.0, 0.0, 1.75]),
    "w": np.array([1.5, 0.25, -1.0, 2.0, 4.0]),
    "m": np.sin(np.arange(12.0) ** 2).reshape(3, 4),
    "a": np.array([[4.0, 1, 0.5], [0.3, 3, 0.2], [0.1, 0.7, 2]]),
    "t": np.cos(np.arange(24.0) ** 2).reshape(2, 3, 4),
    "z": (np.arange(9) ** 2 % 5 + 1j * np.sin(np.arange(9))).reshape(3, 3),
    "gaps": np.array([[np.nan, 1.5, 7, 2], [3, np.nan, 5.5, -np.inf]]),
    "k": np.array([[3, -17, 3], [0, 25, -4]]),
    "i": np.array([2, 0, 1, 2]),
    "small": np.array([100, 3, 100] * 70, "int8"),
    "mask": np.array([True, False, True]),
}
VARIABLES = {name: T.TensorType(x.dtype, [False] * x.ndim)(name) for name, x in ARRAYS.items()}

CALLS = """
all(k, 0); any(k, 1, None, True); allclose(v, v + 1e-3, 1e-9, 1e-2); isclose(v, w, 0, 1)
amax(m, 0); amin(m, 1); max(t, (0, 2), None, True); min(a=m, axis=1, keepdims=True); ptp(m, 1, None, True)
argmax(m); argmax(m, 0); argmin(t, 1, keepdims=True); count_nonzero(k, axis=0)
sum(m, 0, None, None, True); sum(v + 0.4, dtype=int); sum(small); prod(k, 1, float); mean(k, 1); mean(k, dtype=int)
std(m, 0, None, None, 1); std(m, correction=1); var(m, 1, None, None, 1, True); var(k); var(z)
nansum(gaps[0], dtype=int); nansum(gaps, 0); nanprod(gaps, 1); nanmean(gaps, 0, None, None, True)
nanmax(gaps, 1); nanmin(gaps, 0); nanstd(gaps[0], 0, None, None, 1); nanvar(gaps[0], ddof=1)
median(m, 1, None, True); percentile(m, [10, 60], 0, keepdims=True); quantile(v, 0.3, method="linear")
average(m, 1, w[:4]); cov(m); cov(m, None, False, True); cov(v, w, ddof=0); corrcoef(m, rowvar=False)
cumsum(m); cumsum(mask); cumsum(small); cumsum(m * 3, 1, int); cumprod(k, 1); cumprod(small[:3])
cumulative_sum(k, axis=1, include_initial=True); cumulative_prod(v, dtype="float64")
diff(m, 2, 0); diff(v, 0, prepend=1); diff(v, append=w); trapezoid(m, axis=0); trapezoid(v, w)
trapezoid(a, dx=v[:3], axis=0); bincount(small); bincount(i, i, 6); bincount(small, small)
angle(z); real(z); imag(z); i0(v); sinc(v); fix(v); fix(k + 2**60); copy(m); astype(v, "int32", copy=False)
round(m, 2); around(k, decimals=-1); round(v); nan_to_num(gaps, True, 7, neginf=-9); isneginf(gaps); isposinf(-gaps)
clip(v, 0, 1); clip(v, 2, 1); clip(v, None, w); clip(v, min=0); clip(w[:4], gaps[0], 3); clip([1.0, 9], s, 2)
where(v > 0, v, w); where(k); select([v > 1, v < 0], [v, w], 9); nonzero(k); argwhere(k); flatnonzero(k)
dot(a, a); dot(eye(3), m); dot(t, m.T); dot(s, v); dot(mask, mask); vdot(z, z); inner(m, t); outer(m, v)
kron(a, m); kron(v, k); tensordot(t, m); tensordot(t, a, (1, 0)); cross(a, m[:, 0]); cross(a, a.T, axis=0)
einsum("ij,kj", m, m, optimize=True); einsum("ii", a); convolve(v, w[:2]); correlate(v, w[:2]); polyval(v, m)
trace(m, 1); trace(t, 0, 1, 2); trace(a * 1.9, dtype=int); diag(v, 1); diag(m, -1); diagflat(k); diagonal(t, 1, 2, 1)
tril(m, -1); triu(t, 1); matrix_transpose(t); transpose(t); transpose(t, (1, 2, 0)); swapaxes(t, 0, -1)
moveaxis(t, 0, -1); rollaxis(t, 2); rollaxis(t, 0, 2); rollaxis(t, 0, -1); rollaxis(t, 0, 3); expand_dims(m, (0, -1))
reshape(m, (2, -1)); reshape(m, -1); reshape(t, (4, 6), order="F"); ravel(t); ravel(t, "F")
squeeze(m[None]); squeeze(m[:1], 0); flip(t); flip(t, 1); fliplr(m); flipud(m); rot90(m, 3); roll(m, 2); roll(m, 1, 0)
atleast_1d(s); atleast_2d(v, s); atleast_3d(m); broadcast_to(v, (2, 5)); broadcast_arrays(v[:, None], w)
concatenate([m, a], 1); concatenate((m, v), None); stack([v, w], 1); stack((s, 2.0)); append(m, v); append(m, a, 1)
hstack([v, w]); vstack([v, w]); dstack([m, m]); column_stack([m, a[0]]); unstack(stack([s, s]))
split(v, [1, 3]); split(m, 2, 1); split(m, [3], axis=1); array_split(v, 3); hsplit(m, 2); vsplit(m, [1]); dsplit(t, 2)
tile(v, (2, 2)); tile(m, 2); repeat(m, 2); repeat(m, i, 1)
pad(m, 1); pad(v, (1, 2), constant_values=7); pad(v, 3, "wrap")
take(m, i); take(m, i, 1); take(v, mask); take(v, k, None, None, "clip"); take(w, [], 0); take_along_axis(m, i[None], 0)
choose(i, [m[0], m[1], 7]); choose(mask, [a[0], a[1]]); choose(i + 2, [m[0], m[1]], mode="wrap")
compress(mask, m, 0); extract(m > 0, m)
sort(m); sort(m, None); sort(m, 0, "stable"); argsort(k, stable=True); searchsorted(sort(v), w, "right")
unique(k); unique(k, True, True, True); unique_all(k); unique_counts(i); unique_inverse(k); sort(unique_values(v))
unique_counts(gaps); unique(gaps, equal_nan=False)
isin(k, i, True, True); digitize(v, [0, 1, 2], True); interp(v, [0, 2], w[:2], -7); array_equal(v, v); array_equal(v, w)
ravel_multi_index((i, i), (3, 4), order="F"); unravel_index(i * 5, (3, 4)); meshgrid(v, i, indexing="ij")
linspace(s, 3, 4, False); logspace(s, 2, 3, base=2); geomspace(s, 9, 4)
zeros_like(k); ones_like(k, float); full_like(k, 2.5)
empty_like(m[:0]); empty((0, 2), like=v); zeros(2, like=v); ones((2, 1), int, like=v); full(2, 0.5, like=v)
identity(3, like=v); eye(2, 3, 1, like=v); tri(3, k=-1, like=v); array([1, 2], like=v); asarray(m, like=v)
arange(3, like=v); arange(1, 2, 0.25, like=v); arange(1, stop=9, step=3, like=v); arange(5, step=2, like=v)
shape(t); size(t); size(t, -1); ndim(t); iscomplexobj(z); isrealobj(z); result_type(small, "uint8"); can_cast(k, "int8")
linalg.cholesky(a); linalg.cholesky(a, upper=True); linalg.cond(a); linalg.cond(a, 1); linalg.det(a); linalg.det(z)
linalg.inv(a); linalg.solve(a, m); linalg.solve(a, v[:3]); linalg.lstsq(m.T, w[:4]); linalg.slogdet(-a).logabsdet
linalg.eig(a).eigenvalues; linalg.eigvals(a); linalg.eigh(a, "U").eigenvectors
linalg.eigvalsh(a, "U"); linalg.eigvalsh(a)
linalg.qr(m).R; linalg.qr(m.T, "complete"); linalg.qr(m, "r"); linalg.svd(m, False); linalg.svd(z).S; linalg.svdvals(t)
linalg.svd(m, compute_uv=False); linalg.pinv(m); linalg.pinv(a, 0.6)
linalg.pinv(a, rtol=0.6); linalg.pinv(z, None, True)
linalg.norm(m); linalg.norm(m, 1); linalg.norm(m, 2); linalg.norm(t, 3, 1, True); linalg.norm(small, 3)
linalg.matrix_norm(t, ord="nuc"); linalg.vector_norm(t, axis=(0, 1), ord=1)
linalg.matrix_rank(m); linalg.matrix_rank(a, 2.5)
linalg.matrix_power(a, -2); linalg.multi_dot([a, m, i]); linalg.matmul(t, m.T); linalg.matrix_transpose(t)
linalg.cross(a, a.T); linalg.outer(v, i); linalg.diagonal(t, offset=1); linalg.trace(t); linalg.vecdot(z, a, axis=0)
linalg.tensordot(t, m); linalg.tensorinv(a[:, None]); linalg.tensorsolve(a[:, None], m[:, 0])
fft.rfft(v); fft.rfft(t, 5, 1, "ortho"); fft.rfft(m, 3, norm="forward")
fft.irfft(z); fft.irfft(z, 7, 0, "forward"); fft.irfft(z, 3)
fft.fft(v); fft.ifft2(m); fft.rfftn(t, (2, 3), (0, 1)); fft.hfft(z); fft.fftshift(m); fft.ifftshift(m, 1)
fft.ifft(z); fft.fft2(m); fft.fftn(t); fft.ifftn(t); fft.rfft2(m); fft.irfft2(m); fft.irfftn(t); fft.ihfft(v)
add.reduce(m); add.reduce(m, None); multiply.reduce(k, 1, keepdims=True); maximum.reduce(m); minimum.reduce(m, axis=1)
logical_and.reduce(k); logical_or.reduce(k, 1); add.accumulate(m); multiply.accumulate(m, 1); subtract.outer(m, v)
floor(k + 2**60); ceil(k + 2**60); trunc(k + 2**60); fabs(small | -128); divmod(k, 4)
vecdot(m, m, axis=0); matmul(eye(3), m); ones(5).clip(v, w); ones(5) - v
"""
LINES = [call.strip() for line in CALLS.strip().splitlines() for call in line.split(";")]


def run(line, values):
    return eval(line, {**vars(np), "special": scipy.special, "sl": scipy.linalg, **values})


def values_of(results):
    outputs = [T.as_tensor_variable(y) for y in results]
    return evaluate(list(VARIABLES.values()), outputs, list(ARRAYS.values()))


def assert_agree(ours, theirs):
    assert ours.shape == np.shape(theirs)
    if ours.dtype.kind in "biu" and np.asarray(theirs).dtype.kind in "biu":
        np.testing.assert_array_equal(ours, theirs)
    else:
        np.testing.assert_allclose(ours, theirs, 1e-10, 1e-13)


@pytest.mark.parametrize("line", LINES)
def test_a_function_gives_numpys_result(line):
    ours, theirs = run(line, VARIABLES), run(line, ARRAYS)
    if isinstance(theirs, np.dtype):
        assert ours == theirs
        return
    theirs = [np.array(theirs)] if line.startswith("shape") else leaves(theirs)
    for value, expected in zip(values_of(leaves(ours)), theirs, strict=True):
        assert_agree(value, expected)
        assert value.dtype.kind == np.asarray(expected).dtype.kind


def test_every_function_that_is_handed_over_is_compared(monkeypatch):
    called, call = set(), functions.call
    monkeypatch.setattr(functions, "call", lambda f, *rest: called.add(f) or call(f, *rest))
    for line in LINES:
        run(line, VARIABLES)
    assert called == set(functions.FUNCTIONS)


def test_no_option_that_is_only_for_arrays_reaches_a_function_that_would_ignore_it():
    for function, build in functions.FUNCTIONS.items():
        assert not {"out", "where", "initial"} & set(inspect.signature(build).parameters), function


def test_the_signatures_that_are_written_out_are_numpys():
    for function in functions.FUNCTIONS:
        written = functions._WRITTEN_IN_C.get(function)
        if written is None:
            assert inspect.isfunction(inspect.unwrap(function)), function
        elif function is not np.arange and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
            ours, theirs = (inspect.signature(f).parameters.values() for f in (written, function))
            assert all((a.name, a.default) == (b.name, b.default) for a, b in zip(ours, theirs))


UFUNCS = {
    f"{home.__name__}.{name}": ufunc
    for home in (np, scipy.special)
    for name, ufunc in vars(home).items()
    if isinstance(ufunc, np.ufunc) and name == ufunc.__name__ and ufuncs.builder_of(ufunc)
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("ufunc", UFUNCS.values(), ids=UFUNCS)
def test_a_ufunc_gives_numpys_result(ufunc):
    floats = "abs(v) + 0.25", "abs(w) + 0.5", "abs(v) / 4"
    integers = "k", "abs(k[::-1]) % 5 + 1"
    if ufunc.signature:
        operands = ["a", "a + 1"]
    elif any(types.startswith("d") for types in ufunc.types):
        operands = floats[: ufunc.nin]
    else:
        operands = integers[: ufunc.nin]
    cases = [operands]
    if ufunc.nin == 1 and operands[0] in floats:
        cases.append(["v / 2"])
    if "ll->l" in ufunc.types and not ufunc.signature:
        cases.append(integers)
    for case in cases:
        ours, theirs = (ufunc(*[run(x, values) for x in case]) for values in (VARIABLES, ARRAYS))
        for value, expected in zip(values_of(leaves(ours)), leaves(theirs), strict=True):
            assert_agree(value, expected)


REFUSED = """
sum(m, out=zeros(())); sum(m, where=m > 0); max(m, initial=9); dot(a, a, zeros((3, 3))); choose(i, [s, s, s], zeros(4))
sum(m, keepdims=s); sort(v, order="x"); ravel(m, "K"); zeros_like(m, shape=2); nan_to_num(v, copy=False)
quantile(v, 0.5, method="lower"); average(v, returned=True); cov(m, aweights=w); cov(z); angle(z, True)
std(m, dtype=int); pad(v, 1, "reflect", reflect_type="odd"); einsum("i->", v, dtype=int); einsum(v, [0])
concatenate([v, w], dtype=int); cross(a, a, axisa=0); array_equal(v, v, True)
linalg.svd(a, hermitian=True); linalg.qr(a, "full"); fft.rfft(z); bincount(v); array([1], ndmin=2, like=v)
fill_diagonal(a, 0); copyto(zeros(5), v); put(v, 0, 1); histogram(v); fft.ihfft(z); gradient(v); partition(v, 1)
exp(v, out=zeros(5)); add(x := zeros(5), v, out=x); add(x := zeros(5), v, x); exp(v, where=mask); add(v, w, dtype=int)
add.at(zeros(5), 0, s); subtract.reduce(v); add.reduce(v, initial=1)
reciprocal(k); gcd(k, k); matmul(a, a, axes=[(1, 0)] * 3)
frompyfunc(abs, 1, 1)(v); asarray(v); array(m, float); array(s, float); array([v, w]); sum([v, w]); max([v, w], axis=0)
eye(3).dot(a); ma.sum(v); special.softmax(v); special.logsumexp(v); special.hyp1f1(1, 1, v); sl.inv(a); sl.norm(v)
"""


@pytest.mark.parametrize(
    "line", [x.strip() for row in REFUSED.strip().splitlines() for x in row.split(";")]
)
def test_what_has_no_graph_is_refused(line):
    with pytest.raises(TypeError, match=r"symbolic|graphc|NumPy|numpy|takes|needs"):
        run(line, VARIABLES)


@pytest.mark.parametrize("line", ["squeeze(m[:1])", "cov(m[:1])", "power(k, -1)"])
def test_what_the_values_rule_out_raises(line):
    with pytest.raises(ValueError, match=r"NumPy|negative"):
        values_of(leaves(run(line, VARIABLES)))


def test_an_augmented_assignment_to_an_array_rebinds_the_name():
    total = before = np.ones(5)
    total += VARIABLES["v"]
    total *= VARIABLES["w"]
    assert_agree(*values_of([total]), (1 + ARRAYS["v"]) * ARRAYS["w"])
    assert (before == 1).all()


def test_scalars_may_be_the_elements_of_an_array():
    s, m = VARIABLES["s"], VARIABLES["m"]
    results = np.sum([s, 2 * s]), np.prod([m.shape[0], m.shape[1]])
    assert values_of(results) == [4.5, 12]
    assert np.array([m, s], dtype=object)[0] is m
    assert not np.isscalar(s)


def test_shared_variables_and_constants_are_handed_over_too():
    a = ARRAYS["a"]
    w = graphc.shared(a)
    assert_agree(np.dot(w, T.constant(a)).eval(), a @ a)
    assert_agree(graphc.grad(np.linalg.slogdet(w)[1], w).eval(), np.linalg.inv(a).T)


def test_another_library_may_take_the_call():
    class Other:
        def __array_function__(self, *call):
            return "taken"

    assert np.dot(VARIABLES["a"], Other()) == "taken"


def test_sparse_variables():
    a, x = ARRAYS["a"], graphc.sparse.csr_matrix(dtype="float64")
    given = {x: scipy.sparse.csr_matrix(a)}
    for product in np.dot(x, a), np.dot(a, x), a @ x, given[x] @ x:
        assert_agree(product.eval(given), a @ a)
    assert (np.ndim(x), np.result_type(x), np.shape(x).eval(given).tolist()) == (2, float, [3, 3])
    assert np.array([x, x], dtype=object)[1] is x
    for call in a.dot, np.transpose, np.argmax, np.exp, np.sum, functools.partial(np.kron, a):
        with pytest.raises(TypeError):
            call(x)
