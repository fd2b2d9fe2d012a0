"""A formula for each differentiable public function, and the points at which it is tried."""

import numpy as np


def _stepped(*shape):
    """Multiples of a half from -1.5 to 1.5, so that there are many ties and zeros."""
    return np.random.default_rng(shape).integers(-3, 4, shape) / 2


POINTS = {
    "s": 0.75,
    "x": [1.5, 0.0, -0.5, 1.5, 0.0, -0.5],
    "y": [1.5, 2.0, 0.0, -1.0, 0.0, -0.5],
    "o": [0.0, 0.0, 0.0],
    "e": [0.7, 0.7, 0.7],
    "v": [0.5, 0.0, 0.5],
    "w": [-1.0, 2.0, 0.0],
    "p": [0.5, 2.25, 0.5, 1.0, 3.5, 2.25],  # positive
    "q": [1.25, 2.25, 0.75, 1.0, 1.25, 2.0],  # positive
    "u": [0.25, 0.5, 0.25, 0.875, 0.125, 0.5],  # between 0 and 1
    "h": [0.5, 0.0, -0.25, 0.5, 0.0, 0.75],  # between -1 and 1
    "m": [[1.0, 0.0, 1.0], [0.0, 0.0, -2.0], [0.5, 0.5, 0.5], [1.0, -2.0, 0.0]],
    "n": [[0.5, 0.0, 1.0], [2.0, 0.0, -2.0], [0.5, -1.0, 0.5], [0.0, 1.5, 1.5]],
    "a": [[2.0, 0.0, 0.5], [0.5, -1.5, 0.0], [0.0, 0.5, 3.0]],  # regular
    "c": [[4.0, 1.0, 0.0], [1.0, 3.0, 1.0], [0.0, 1.0, 2.0]],  # positive definite
    "r": [[1.0, 2.0, 0.0], [2.0, 4.0, 0.0], [0.0, 1.0, 1.0]],  # singular
    "d": np.diag([2.0, 7.0, 2.0]),
    "k": np.diag([0.0, 3.0, 0.0, 0.0])[:, :3],  # of rank 1
    "t": _stepped(2, 3, 3),
    "img": _stepped(2, 2, 4, 5),
    "ker": _stepped(2, 2, 3, 2),
    "maps": _stepped(2, 2, 2, 4),
    "vol": _stepped(1, 2, 3, 4, 3),
    "ker3": _stepped(2, 2, 2, 2, 2),
    "maps3": _stepped(1, 2, 2, 3, 2),
}


def _each(template, names):
    return [template.replace("@", name) for name in names.split()]


def _lines(text):
    return [formula.strip() for formula in text.replace("\n", ";").split(";") if formula.strip()]


SMOOTH = [
    *_each(
        "T.@(h)",
        """arccos arcsin arcsinh arctan arctanh conj cos cosh deg2rad degrees erf erfc erfcx erfinv
        exp exp2 expm1 gelu i0 i1 identity imag j0 j1 log1p log_ndtr neg positive rad2deg radians
        real sech_squared sigmoid sin sinc sinh softplus sqr tan tanh nan_to_num""",
    ),
    *_each("T.@(p)", "angle cbrt gamma gammaln inv log log10 log2 psi sqrt tri_gamma abs fabs"),
    *_each("T.@(u)", "ceil floor trunc logit erfcinv sgn"),
    *_each("T.@(h / 4)", "rint round round_half_away_from_zero round_half_to_even"),
    *_each("T.@(x, y)", "add sub mul complex complex_from_polar logaddexp logaddexp2 second fill"),
    *_each("T.@(x, p)", "true_div arctan2 hypot xlogy xlog1py"),
    *_each("T.@(p, q)", "pow betaln chi2sf gammainc gammaincc gammal gammau iv ive jv kv kve"),
    *_each("T.@(p + 0.1, q)", "mod fmod int_div divmod nextafter heaviside"),
    *_each("T.@(p, q, u)", "betainc betaincc"),
    *_each("T.@(m, 1)", "sum prod mean var average nansum nanprod nanmean nanvar cumsum cumprod"),
    *_each("T.@(m)", "sum prod std nanstd cumsum cumprod diff trapezoid"),
    *_each(
        "T.@(m)",
        """as_tensor_variable asarray array atleast_1d atleast_2d atleast_3d cov diag diagflat
        diagonal flatten flip fliplr flipud matrix_transpose permute_dims ravel rot90
        shape_padleft shape_padright squeeze trace transpose tril triu expand_dims""",
    ),
    *_each("T.@([m, n])", "column_stack concatenate dstack hstack vstack stack stacklists"),
    *_each("T.@(m, n)", "append horizontal_stack vertical_stack broadcast_arrays inner kron vdot"),
    *_each("T.@(m, n)", "vecdot cross tensordot"),
    *_each("T.@(x, v)", "convolve correlate outer polyval meshgrid"),
    *_each("T.linalg.@(a)", "det inv pinv slogdet expm svdvals cond trace diagonal norm"),
    *_each("T.linalg.@(m)", "pinv matrix_norm vector_norm"),
    *_each("T.special.@(h)", "log_expit ndtr"),
    *_each("T.special.@(p)", "entr factorial i0e i1e k0 k1"),
    *_each("T.@(m.real)", "softmax log_softmax logsumexp nnet.softmax nnet.logsoftmax nnet.silu"),
    *_each("S.@(csr(a / 4)).toarray()", "arcsin arcsinh arctan arctanh conj deg2rad rad2deg expm1"),
    *_each("S.@(csr(a / 4)).toarray()", "log1p sin sinh sqr tan tanh neg transpose clean remove0"),
    *_each("S.@(csr(a / 7)).toarray()", "ceil floor rint sgn trunc ensure_sorted_indices"),
    *_each("S.@(csr(a * a)).toarray()", "sqrt structured_exp structured_log structured_sigmoid"),
    *_each("S.@(csr(a * a), s).toarray()", "structured_add structured_pow mul"),
    *_each("S.@(csr(a), s).toarray()", "structured_maximum structured_minimum"),
    *_each("S.@(csr(a), v).toarray()", "row_scale col_scale structured_add_s_v"),
    *_each("S.@(csr(a), csr(c)).toarray()", "add sub mul true_dot structured_dot"),
    *_each("S.@([csr(a), csr(c)]).toarray()", "hstack vstack"),
    *_lines(
        """
        T.arccosh(p + 1); T.log1mexp(-p); T.polygamma(2, p); T.kn(2, p); T.copysign(p, q - 1.1)
        x ** 2; x ** 3; x * x; abs(x) ** 2; 2 ** x; p ** x; x * T.conj(y); abs(x + 1j * p)
        T.exp(1j * x); T.angle(p + 1j * x); (1j * x).imag; T.log(p + 1j * x); x.real * y
        T.switch([1, 0, 1, 0, 0, 1], x, y); T.where([1, 0, 1, 0, 0, 1], x, y)
        T.select([[1, 0, 0], [1, 1, 0]], [v, w], s); T.cast(x, "complex128"); T.astype(x, x.dtype)
        T.from_expression("in0 * exp(in1)", x, y); T.vectorize(T.dot, "(n),(n)->()")(m, v)
        T.special.beta(p, q); T.special.poch(p, q); T.special.multigammaln(p + 1, 2)
        T.special.ndtri(u); T.special.i0(h); T.special.i1e(h); T.sinc(x)

        T.var(m, 0, ddof=1, corrected=True); T.std(n, 0, ddof=1, corrected=True); T.std(e) ** 2
        T.std(m, 1, keepdims=True) ** 2; T.std(m, 1, ddof=1) ** 2; T.nanstd(m, 1) ** 2
        T.average(m, 1, e); T.trapezoid(x, y); T.corrcoef(n.T / 2)[0, 1:]; T.cov(m, n)
        T.cumulative_sum(x, include_initial=True); T.cumulative_prod(x, include_initial=True)
        T.norm(x, 2); T.norm(x, 4); T.norm(p, 3); T.norm(p, -2); T.norm(p, 0.5); T.norm(p, s + 1)
        T.norm(o, 2) ** 2; T.linalg.norm(o) ** 2; T.sqr(T.linalg.norm(k, axis=1, keepdims=True))
        T.linalg.norm(m * 0 + o, "fro") ** 2; T.linalg.norm(a, "nuc"); T.linalg.norm(a, -2)
        T.quantile(p.cumsum(), u[:2] + 0.01); T.quantile(T.arange(5.0) * s, u[0])
        T.interp(h + 0.1, w.cumsum() * [1, 0, 0] + v * [0, 1, 0] + [0, 0, 2], w, s, s)
        T.interp(h, [-1, 0, 0.5, 2], s * np.array([-1, 0, 0.5, 2])); T.interp(x + 0.1, [0, 1], v[:2], period=3)

        m[1:, ::-1]; m[[0, 0, 3]]; m[[0, 0], [1, 1]]; m[:, [2, 2]]; m[np.eye(4, 3) > 0]
        T.set_subtensor(x[[0, 0, -6]], v); T.inc_subtensor(x[[0, 0, 1]], v); x[[1, 1]].set(s)
        m[[1, 1, 0]].set(a); m[[1, 1]].set(v); m[:, [2, 0, 2]].set(n); m[[1, 1, 2], [0, 0, 0]].set(v)
        x[np.array([[0, 1, 0], [1, 0, 2], [2, 2, 0]]).T].set(a); m[[1, 1]][:, [0, 0]].set(a[:2, :2])
        t[[1, 1], :, [0, 0]].set(a[:2]); m[1:].set(a); m[0].inc(v)
        G.vmap(lambda i, z: x[i].set(z))(T.constant([[0, 0, 1], [2, 1, 2], [3, 3, 3]]), a)
        T.take(m, [0, 0], 1); T.take_along_axis(m, np.zeros((4, 2), int), 1); T.compress([1, 0, 1], v)
        T.choose([0, 1, 0], [v, w]); T.permute_row_elements(m, [2, 0, 1]); T.nonzero_values(p)
        T.fill_diagonal(a, s); T.fill_diagonal_offset(m, s, -1); T.bincount([0, 0, 2], v)
        T.segment_sum(m, [2, 0, 2, 0], 4); T.diagonal(m @ n.T, 1) ** 2
        T.alloc(v, 2, 3); T.broadcast_to(v, (2, 3)); T.full((2,), s); T.full_like(x, s)
        T.addbroadcast(m[:1], 0); T.unbroadcast(v[None], 0); T.patternbroadcast(m[:1], [True, False])
        T.specify_broadcastable(m[:1], 0); T.specify_shape(m, (4, 3)); T.assert_op(x, True)
        T.unstack(T.specify_broadcastable(m[:1], 0))
        T.array_split(x, 4); T.split(x, [2, 4], 2); T.join(1, m, n); T.reshape(m, (2, 6))
        T.moveaxis(t, 0, 2); T.swapaxes(t, 0, 1); T.shape_padaxis(m, 1); T.roll(m, 2, 0)
        T.repeat(v, [2, 0, 1]); T.repeat(m, 2, 1); T.tile(m, (2, 1)); T.diff(x, 2, prepend=s)
        T.pad(m, 2); T.pad(v, 1, constant_values=s); T.pad(v, 4, "reflect"); T.pad(v, 4, "wrap")
        T.pad(v, 2, "edge"); T.pad(v, 4, "symmetric"); T.pad(v, 2, "mean"); T.pad(v, 2, "linear_ramp")
        T.linspace(s, v[0], 4); T.logspace(s, v[0], 4); T.geomspace(s, p[0], 4); T.arange(s, 3, p[0])

        T.dot(v, w); T.dot(m, v); T.dot(v, a); T.dot(m, a); T.dot(t, a); T.matmul(t, a); t @ t
        T.batched_dot(t, t); T.batched_tensordot(t, t, 1); T.matvec(t, v); T.vecmat(v, t)
        T.einsum("ii,ij,kj->k", a, c, m); T.einsum("bij,bjk->bik", t, t); T.convolve(v, x, "same")
        T.linalg.multi_dot([m, a, c]); T.nlinalg.matrix_dot(m, a, v); T.linalg.block_diag(m, a)
        T.linalg.det(r); T.linalg.det(t); T.nlinalg.det(a); T.nlinalg.matrix_inverse(a)
        T.nlinalg.pinv(m.T); T.linalg.matrix_power(a, -3); T.linalg.matrix_power(r, 0)
        T.linalg.solve(a, v); T.linalg.solve(a, m.T); T.linalg.inv(a) @ v; T.slinalg.solve(a, v)
        T.linalg.solve(c, v, assume_a="pos"); T.linalg.solve(a, v, assume_a="sym", lower=True)
        T.linalg.solve(a, v, assume_a="her"); T.linalg.solve(a, v, assume_a="diagonal")
        T.linalg.solve_triangular(a, m.T, "C"); T.linalg.solve_triangular(a, v, 1, True, True)
        T.slinalg.solve_lower_triangular(a, v); T.slinalg.solve_upper_triangular(a, v)
        T.slinalg.solve_symmetric(c, v); T.linalg.cho_solve((a, True), v); T.slinalg.expm(r)
        T.linalg.cholesky(c); T.linalg.cholesky(c, upper=True); T.slinalg.cholesky(c + t / 8)
        T.linalg.tensorinv(a, 1); T.linalg.tensorsolve(a, v); T.linalg.lstsq(m, n)[:2]
        T.linalg.qr(m.T + 0.25); T.linalg.qr(m + 0.25)
        T.linalg.qr(a, "r"); projector(T.linalg.qr(m, "complete")[0][:, 3:])
        T.linalg.eigvalsh(c); T.linalg.eigvalsh(a, c); projector(T.linalg.eigh(c, "U")[1][:, :2])
        T.linalg.svd(m)[1]; projector(T.linalg.svd(m)[0][:, 3:]); projector(T.linalg.svd(m.T)[2][:1].T)
        truncated(T.linalg.svd(m, False), 2); truncated(T.linalg.svd(a), 1); T.linalg.cond(a, "fro")

        T.fft.rfft(m); T.fft.rfft(t, "ortho"); T.fft.irfft(t[..., :2]); T.fft.irfft(t[..., :2], is_odd=True)
        T.nnet.conv2d(img, ker); T.nnet.conv2d(img, ker, border_mode="half", subsample=(2, 2))
        T.nnet.conv2d(img, ker[:, :1], num_groups=2, filter_dilation=(1, 2)); T.nnet.conv3d(vol, ker3)
        T.nnet.conv2d_transpose(maps, ker, (2, 2, 4, 5)); T.signal.conv.conv2d(img[0], ker[0])
        T.nnet.separable_conv2d(img, ker[:, :1], ker[:, :, :1, :1], 2)
        C.separable_conv3d(vol, ker3[:, :1], ker3[:, :, :1, :1, :1], 2)
        C.conv2d_grad_wrt_inputs(maps, ker, (2, 2, 4, 5)); C.conv2d_grad_wrt_weights(img, maps, (2, 2, 3, 2))
        C.conv3d_grad_wrt_inputs(maps3, ker3, (1, 2, 3, 4, 3))
        C.conv3d_grad_wrt_weights(vol, maps3, (2, 2, 2, 2, 2))
        C.causal_conv1d(img[0], ker[:, 0].dimshuffle(0, 2, 1).repeat(2, 1), (2, 4, 3))
        C.bilinear_upsampling(img, 2); C.frac_bilinear_upsampling(img, (3, 2))
        T.nnet.neighbours.images2neibs(img, (2, 2), (1, 1))
        T.nnet.neighbours.neibs2images(img.reshape((20, 4)), (4, 1), (2, 2, 4, 5))
        pool.pool_2d(img, (2, 2), False, mode="sum"); pool.pool_3d(vol, (2, 2, 2), True, mode="average_inc_pad")
        pool.pool_2d(img, (3, 3), True, (2, 2), (1, 1), "average_exc_pad")
        T.nnet.sparse_block_dot(ker, t[:, :2], [[0, 0], [1, 0]], m[:2, :2], [[1, 1], [0, 1]])
        T.nnet.sparse_block_gemv(t[:, :2, :2], ker, t[:, :2], [[0, 0], [1, 0]], [[1, 1], [0, 1]])
        T.nnet.sparse_block_outer(ker, t[:, :2], t[:, 1:, 1:], [[0, 0], [1, 0]], [[1, 1], [0, 1]])
        T.nnet.batch_normalization(m, v, w, v, e); bn.batch_normalization_test(m, v, w, v, e)
        bn.batch_normalization_train(m, v, w, running_mean=v, running_var=e)
        T.nnet.binary_crossentropy(u, h); T.nnet.sigmoid_binary_crossentropy(x, u)
        T.nnet.categorical_crossentropy(u.reshape((2, 3)), m[:2]); T.nnet.softmax_with_bias(m.real, v.real)
        T.nnet.crossentropy_categorical_1hot(u.reshape((2, 3)), T.constant([2, 2]))
        T.nnet.crossentropy_softmax_1hot(m.real, T.constant([0, 0, 1, 2])); T.nnet.sigmoid_inplace(x + 0)
        T.nnet.crossentropy_softmax_1hot_with_bias(m.real, v.real, T.constant([0, 0, 1, 2])); T.nnet.gelu(x, True)
        T.nnet.h_softmax(m.real, 4, 6, 2, 3, a.real[:, :2], v.real[:2], t.real, n.real[:2])
        T.nnet.h_softmax(m.real, 4, 6, 2, 3, a.real[:, :2], v.real[:2], t.real, n.real[:2], T.constant([5, 0, 0, 3]))

        S.dot(csr(a), m.T); S.dot(m, csr(a)); S.dot(csr(a), v); S.structured_dot(csr(a), m.T)
        S.dot(csr(a.real), 1j * v); S.mul(csr(a.real), c * 1j).toarray(); S.cast(csr(a), "complex128").toarray()
        S.sp_sum(csr(a), 0); S.diag(csr(a)); S.square_diagonal(v).toarray(); S.csm_data(csr(a))
        S.sampling_dot(a, c, csr(a)).toarray(); S.construct_sparse_from_list(m, a, [0, 0, 2]).toarray()
        csr(a)[[0, 0], :].toarray(); csr(a)[[0, 0], [2, 2]]; S.dense_from_sparse(S.csc_from_dense(m))
        (S.csr_from_dense(a) - csr(a)).T.toarray(); S.CSR(*S.csm_properties(csr(a))).toarray()
        S.CSC(v, [0, 2, 1], [0, 2, 3], [3, 2]).toarray(); S.as_sparse_variable(csr(a)).toarray()
        S.as_sparse_or_tensor_variable(a)

        G.scan(lambda z, state: T.sin(a @ state) * z, m, v)[0]; G.map(lambda z: z * s, m)[0]
        G.reduce(T.mul, m, v)[0]; G.foldl(T.mul, m, v)[0]; G.foldr(T.mul, m, v)[0]
        G.scan_checkpoints(T.mul, [m], [v], save_every_N=2)[0]; G.dot(m, v)
        G.OpFromGraph([v, w], [v * T.conj(w)])(w, v); ifelse(s.real > 0, x * y, x)
        G.vectorize_graph(v * v[::-1], {v: m}); G.clone(v * v, {v: w}); G.graph_replace(v * v, {v: w})
        """
    ),
]
"""These have a derivative in every direction, for all their ties and zeros."""

SMOOTH_TO_FIRST_ORDER = _lines(
    """
    T.norm(o, 3) ** 2; T.norm(o, 1.5) ** 2; T.norm(o, 1) ** 2; T.norm(o, np.inf) ** 2; T.norm(x, 3)
    T.linalg.norm(m * 0 + o, 2) ** 2; T.linalg.norm(m * 0 + o, "nuc") ** 2; T.linalg.norm(o) ** 3
    T.nnet.elu(x); T.nnet.softsign(x); T.linalg.eigvalsh(d) @ [1, 1, 5]; T.linalg.svdvals(d).sum()
    projector(T.linalg.eigh(d)[1][:, -1:]); projector(T.linalg.eigh(d, "U")[1][:, [2]])
    projector(T.linalg.eigh(T.stack([d, c]))[1][..., 2:])
    (lambda w, v: w.sum() * projector(v[:, 2:]))(*T.linalg.eigh(d))
    truncated(T.linalg.svd(d), 1); truncated(T.linalg.svd(k, False), 1); truncated(T.linalg.svd(k.T), 1)
    projector(T.linalg.svd(k)[0][:, :1]); projector(T.linalg.svd(d)[2][:1].T)
    """
)
"""These lie where a second derivative is missing, or is not finite as computed."""

KINKED = [
    *_each("T.@(x)", "abs max min ptp nanmax nanmin sort median"),
    *_each("T.@(m, 1)", "max min ptp nanmax nanmin max_and_argmax sort median std nanstd"),
    *_each("T.@(x, y)", "maximum minimum fmax fmin largest smallest hypot"),
    *_each("T.nnet.@(x)", "relu selu hard_sigmoid ultra_fast_sigmoid"),
    *_each("T.linalg.norm(n, @)", "1 -1 np.inf -np.inf"),
    *_each("T.norm(m, @, 1)", "1 3 -2 0.5 np.inf -np.inf"),
    *_each("T.pad(x, 2, '@')", "maximum minimum"),
    *_lines(
        """
        T.clip(x, y[3], y[0]); T.topk(x, 3); T.topk_and_argtopk(x, -3)[0]; T.quantile(m, [0.3, 1], 0)
        T.segment_max(x, [0, 0, 1, 0, 1, 1], 2)
        T.percentile(x, 45); T.linalg.norm(k, axis=1); T.linalg.cond(a, 1); T.special.i0e(h)
        (m - m.max(1, keepdims=True)) ** 2; T.exp(m).max() * m.min(0); T.nnet.relu(x, s)
        pool.pool_2d(img, (2, 2), True); pool.pool_2d(img, (3, 3), True, (1, 2), (1, 1))
        pool.pool_2d(img, (3, 2), False); pool.pool_3d(vol, (2, 2, 2), False)
        pool.max_pool_2d_same_size(img, (2, 2)); G.scan(lambda z, top: (z + top * 0).max() * z, m, v)[0]
        """
    ),
]
"""At a tie or a zero, these are smooth only along directions that keep it one."""

NOT_DIFFERENTIABLE = {
    "booleans, integers or positions": """
        all allclose and_ any argmax argmin argsort argtopk argwhere array_equal ceil_intdiv
        count_nonzero digitize eq flatnonzero ge gt inverse_permutation invert iround isclose
        isfinite isin isinf isnan isneginf isposinf le left_shift logical_and logical_not logical_or
        logical_xor lt neq nonzero or_ ravel_multi_index right_shift searchsorted signbit
        tril_indices triu_indices unravel_index xor linalg.matrix_rank nnet.confusion_matrix
        sparse.eq sparse.neq sparse.lt sparse.le sparse.gt sparse.ge sparse.csm_indices
        sparse.csm_indptr sparse.csm_shape scalar.random_bits""",
    "no floating-point argument": """
        bartlett constant empty empty_like eye identity_like ones ones_like tri zeros zeros_like shape
        size ndim extra_ops.to_one_hot sparse.sp_ones_like sparse.sp_zeros_like
        nnet.abstract_conv.bilinear_kernel_1D nnet.abstract_conv.bilinear_kernel_2D
        nnet.abstract_conv.get_conv_output_shape""",
    "their gradient raises": """
        linalg.eig nlinalg.eig unique unique_all unique_counts unique_inverse unique_values""",
    "they overwrite an argument, and are for the optimizer": """
        nnet.blocksparse.sparse_block_gemv_inplace nnet.blocksparse.sparse_block_outer_inplace""",
    "they make variables, or tell of them": """
        can_cast finfo iinfo isdtype result_type get_scalar_constant_value get_vector_length tensor
        scalar vector matrix row col tensor3 tensor4 tensor5 tensor6 tensor7 sparse.matrix
        sparse.csr_matrix sparse.csc_matrix scalar.as_scalar scalar.upcast scalar.cast""",
    "they differentiate": "grad Lop Rop jacobian hessian hessian_vector_product verify_grad",
}
"""By name within ``graphc.tensor``, or else within ``graphc``."""
