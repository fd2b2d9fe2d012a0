"""A formula for each public array function, and the arrays that the formulas name.

``X`` is graphc's, NumPy's or JAX's array module, and ``S`` its special functions. Where the peers
spell a formula differently, theirs follows ``=>``. Left out are aliases, and functions that only
make a variable, tell of one, or change its type.
"""

import functools

import numpy as np

SIZES = {"small": (8, 4), "large": (512, 128)}
"""The side of a matrix, and the order of one that is factored."""

NO_GRADIENT = {"eig"}


@functools.cache
def arrays(size):
    rng, (side, order) = np.random.default_rng(0), SIZES[size]
    count = side * side
    a = rng.normal(size=(order, order)) / order + np.eye(order)
    return {
        "m": rng.normal(size=(side, side)),
        "n": rng.normal(size=(side, side)),
        "r": rng.normal(size=side),
        "v": rng.normal(size=count),
        "w": rng.normal(size=count),
        "p": rng.uniform(1.1, 3, count),
        "q": rng.uniform(1.1, 3, count),
        "u": rng.uniform(0.1, 0.9, count),
        "knots": np.linspace(-3, 3, side),
        "points": rng.normal(size=(count // 4, 3)),
        "t": rng.normal(size=(8, side // 4, side // 4)),
        "images": rng.normal(size=(2, 4, side // 8 + 4, side // 8 + 4)),
        "filters": rng.normal(size=(4, 4, 3, 3)),
        "a": a,
        "b": rng.normal(size=(order, order)),
        "c": a @ a.T,
        "i": rng.integers(0, side, count),
        "j": rng.integers(1, 8, count),
        "k": rng.permutation(side),
    }


def _each(template, names):
    return [(name, template.replace("@@", name)) for name in names.split()]


def _named(text):
    return [
        tuple(part.strip() for part in line.split(":", 1)) for line in text.strip().splitlines()
    ]


CASES = dict(
    [
        *_each(
            "X.@@(u)",
            """abs angle arccos arcsin arcsinh arctan arctanh cbrt ceil conj cos cosh deg2rad degrees
            exp exp2 expm1 fabs floor i0 imag isfinite isinf isnan isneginf isposinf log log10 log1p
            log2 nan_to_num negative positive rad2deg radians real reciprocal rint round sign signbit
            sin sinc sinh sqrt square tan tanh trunc""",
        ),
        *_each(
            "X.@@(p, q)",
            """add allclose arctan2 array_equal copysign divide divmod equal floor_divide fmax fmin fmod
            greater greater_equal heaviside hypot isclose less less_equal logaddexp logaddexp2 maximum
            minimum mod multiply nextafter not_equal power subtract""",
        ),
        *_each("X.@@(i, j)", "bitwise_and bitwise_or bitwise_xor left_shift right_shift isin"),
        *_each("X.@@(v > 0, w > 0)", "logical_and logical_or logical_xor"),
        *_each(
            "X.@@(v > 0)", "logical_not invert all any count_nonzero nonzero flatnonzero argwhere"
        ),
        *_each(
            "S.@@(u)", "digamma entr erf erfc erfcinv erfcx erfinv expit gamma gammaln i0e i1 i1e"
        ),
        *_each("S.@@(u)", "j0 j1 k0 k1 log_expit log_ndtr logit ndtr ndtri factorial"),
        *_each("S.@@(p, q)", "beta betaln gammainc gammaincc iv ive jv kv kve poch xlog1py xlogy"),
        *_each("S.@@(m, axis=1)", "log_softmax logsumexp softmax"),
        *_each(
            "X.@@(m, axis=1)",
            """argmax argmin argsort average cumprod cumsum cumulative_prod cumulative_sum diff flip max
            mean median min nanmax nanmean nanmin nanprod nanstd nansum nanvar prod ptp sort std sum
            trapezoid var""",
        ),
        *_each(
            "X.@@(m)",
            """atleast_3d corrcoef cov diagonal fliplr flipud matrix_transpose ones_like ravel rot90
            trace transpose tril triu zeros_like""",
        ),
        *_each("X.@@(i)", "bincount unique unique_all unique_counts unique_inverse"),
        *_each("X.@@([m, n])", "column_stack concatenate dstack hstack stack vstack"),
        *_each("X.@@(m, n)", "append dot inner matmul tensordot vdot vecdot"),
        *_each("X.@@(m, r)", "broadcast_arrays"),
        *_each("X.@@(r, r)", "meshgrid outer"),
        *_each("X.@@(r)", "diag diagflat"),
        *_each("X.@@(v, r[:7])", "convolve correlate"),
        *_each("X.linalg.@@(a)", "cond det inv matrix_norm matrix_rank norm pinv slogdet svdvals"),
        *_each("X.linalg.@@(c)", "cholesky eigvalsh"),
        *_each("X.pad(m, 2, '@@')", "edge reflect symmetric wrap linear_ramp"),
        ("pad", "X.pad(m, 2)"),
        *_named(
            """
            arccosh: X.arccosh(p)
            betainc: S.betainc(p, q, u)
            betaincc: S.betaincc(p, q, u)
            chi2sf: X.chi2sf(p, q) => S.gammaincc(q / 2, p / 2)
            kn: S.kn(2, p)
            complex_from_polar: X.complex_from_polar(p, v).imag => (p * X.exp(1j * v)).imag
            bartlett: X.bartlett(SIDE * SIDE) * v
            max_and_argmax: X.max_and_argmax(m, 1) => [m.max(1), m.argmax(1)]
            tensorinv: X.linalg.tensorinv(a, 1)
            tensorsolve: X.linalg.tensorsolve(a, b[0])
            multigammaln: S.multigammaln(p, 2)
            polygamma: S.polygamma(2, p)
            softplus: X.softplus(v) => X.logaddexp(v, 0)
            log1mexp: X.log1mexp(-p) => X.log1p(-X.exp(-p))
            gelu: X.gelu(v) => v * S.ndtr(v)
            relu: X.nnet.relu(v) => X.maximum(v, 0)
            elu: X.nnet.elu(v) => X.where(v > 0, v, X.expm1(v))
            clip: X.clip(v, -1, 1)
            where: X.where(v > 0, v, w)
            select: X.select([v > 1, v > 0], [v, w], 0.0)
            choose: X.choose(j % 2, [v, w], mode="clip")
            astype: v.astype("float32")
            column_sums: X.sum(m, axis=0)
            column_maxima: X.max(m, axis=0)
            short_sums: X.sum(points, axis=1)
            long_cumsum: X.cumsum(v)
            column_cumsum: X.cumsum(m, axis=0)
            quantile: X.quantile(v, 0.3)
            percentile: X.percentile(m, 30, axis=1)
            vector_norm: X.linalg.vector_norm(m, axis=1, ord=3)
            segment_sum: X.segment_sum(v, i, SIDE) => X.bincount(i, v, minlength=SIDE)
            segment_max: X.segment_max(v, j - 1, 7) => update("max", X.full(7, -9.0), j - 1, v)
            topk: X.topk(m, 3) => X.sort(X.partition(m, -3)[:, -3:])
            searchsorted: X.searchsorted(knots, v)
            digitize: X.digitize(v, knots)
            interp: X.interp(v, knots, r)
            take: X.take(r, i)
            take_rows: m[k]
            take_columns: m[:, k]
            take_along_axis: X.take_along_axis(m, i.reshape((SIDE, SIDE)), 1)
            slice: m[1:, ::2]
            mask: v[w > 0]
            compress: X.compress(r > 0, m, 0)
            set_subtensor: X.set_subtensor(m[k], n) => update("set", m, k, n)
            inc_subtensor: X.inc_subtensor(r[i], v) => update("add", r, i, v)
            fill_diagonal: X.fill_diagonal(m, 1) => update("set", m, (X.arange(SIDE),) * 2, 1)
            inverse_permutation: X.inverse_permutation(k) => X.argsort(k)
            to_one_hot: X.extra_ops.to_one_hot(k, SIDE) => 1.0 * (k[:, None] == X.arange(SIDE))
            ravel_multi_index: X.ravel_multi_index((i, j), (SIDE, 8), mode="clip")
            unravel_index: X.unravel_index(i, (SIDE // 2, 2))
            tril_indices: m[X.tril_indices(SIDE)]
            arange: X.arange(SIDE * SIDE) * r[0]
            linspace: X.linspace(r[0], r[1], SIDE * SIDE)
            logspace: X.logspace(r[0], r[1], SIDE * SIDE)
            geomspace: X.geomspace(p[0], p[1], SIDE * SIDE)
            eye: X.eye(SIDE) * r[0]
            tri: X.tri(SIDE) * r[0]
            full: X.full((SIDE, SIDE), r[0])
            broadcast_to: X.broadcast_to(r, (SIDE, SIDE))
            reshape: X.reshape(m.T, (-1, 4))
            moveaxis: X.moveaxis(t, 0, 2)
            swapaxes: X.swapaxes(t, 1, 2)
            array_split: X.array_split(m, 3, 1)
            roll: X.roll(m, 3, 1)
            tile: X.tile(m, (2, 2))
            repeat: X.repeat(m, 2, 1)
            repeat_by_counts: X.repeat(v, j)
            cross: X.cross(points, points**2)
            kron: X.kron(a, b[:4, :4])
            polyval: X.polyval(np.arange(7.0), v)
            polyval_of_any_degree: X.polyval(r[:7], v)
            matvec: X.matvec(m, r) => m @ r
            vecmat: X.vecmat(r, m) => r @ m
            batched_dot: X.batched_dot(t, t) => t @ t
            einsum: X.einsum("ij,jk,k->i", m, n, r) => m @ (n @ r)
            multi_dot: X.linalg.multi_dot([m, n, m[:, :2]])
            solve: X.linalg.solve(a, b)
            lstsq: X.linalg.lstsq(a, b)[0]
            matrix_power: X.linalg.matrix_power(a, 5)
            eigh: abs(X.linalg.eigh(c)[1])
            eig: abs(X.linalg.eig(c)[0]).sum()
            qr: abs(X.linalg.qr(a)[0])
            svd: abs(X.linalg.svd(a, False)[0])
            expm: X.linalg.expm(a) => L.expm(a)
            block_diag: X.linalg.block_diag(m, n) => L.block_diag(m, n)
            solve_triangular: X.linalg.solve_triangular(a, b) => L.solve_triangular(a, b)
            cho_solve: X.linalg.cho_solve((a, True), b) => L.cho_solve((a, True), b)
            fft: F.fft(m).real
            ifft: F.ifft(m).real
            rfft: F.rfft(v).real
            irfft: F.irfft(m)
            fft2: F.fft2(m).real
            rfft2: F.rfft2(m).real
            fftshift: F.fftshift(m)
            conv2d: X.nnet.conv2d(images, filters, filter_flip=False) => correlate(images, filters)
            pool_2d: X.signal.pool.pool_2d(m, (2, 2), True) => m.reshape(SIDE // 2, 2, -1, 2).max((1, 3))
            """
        ),
    ]
)
