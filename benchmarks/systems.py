"""Each system at its best: data in its own arrays, donated state and static shapes.

``prepare(workload, data)`` returns the call to time, and what turns its result into the outputs
followed by the current states.
"""

import functools
from types import SimpleNamespace

import numpy as np

_ELEMENTWISE = (
    "exp",
    "log",
    "sqrt",
    "tanh",
    "zeros_like",
    "stack",
    "where",
    "cumsum",
    "searchsorted",
)

_IMAGE_MARGINS = ((0, 0), (0, 0), (1, 1), (1, 1))


def _python_fold(step, sequence, states):
    for item in sequence:
        states = step(item, *states)
    return states


def _namespace(library, **others):
    return SimpleNamespace(**{name: getattr(library, name) for name in _ELEMENTWISE}, **others)


def _threading_state(function, arguments, n_states, wait=lambda results: None):
    """Feed each call's new states to the next."""

    def call():
        results = function(*arguments)
        wait(results)
        if n_states:
            arguments[:n_states] = results[-n_states:]
        return results

    return call


def _numpy_selection(x, k, largest):
    keys = -x if largest else x
    places = np.argpartition(keys, k - 1)[..., :k]
    places = np.take_along_axis(places, np.take_along_axis(keys, places, -1).argsort(), -1)
    return np.take_along_axis(x, places, -1), places


def _numpy_einsum():
    paths = {}

    def einsum(subscripts, *operands):
        if subscripts not in paths:
            paths[subscripts] = np.einsum_path(subscripts, *operands, optimize=("optimal", 2**30))[
                0
            ]
        return np.einsum(subscripts, *operands, optimize=paths[subscripts])

    return einsum


def numpy(workload, data):
    from scipy import special

    if workload.needs_grad:
        raise NotImplementedError
    ns = _namespace(
        np,
        erf=special.erf,
        gammaln=special.gammaln,
        row_max=lambda x: x.max(axis=1, keepdims=True),
        fold=_python_fold,
        value_and_grad=None,
        relu=lambda x: np.maximum(x, 0),
        swap=np.swapaxes,
        positions=lambda x, axis: np.arange(x.shape[axis]),
        last_softmax=lambda x: special.softmax(x, -1),
        largest=functools.partial(_numpy_selection, largest=True),
        smallest=functools.partial(_numpy_selection, largest=False),
        einsum=_numpy_einsum(),
        qr=np.linalg.qr,
        diagonals=np.diagonal,
    )
    function = functools.partial(workload.formula, ns)
    if not workload.n_states:
        return functools.partial(function, *data), list
    return _threading_state(function, list(data), workload.n_states), list


def jax_namespace():
    import jax
    import jax.numpy as jnp
    from jax.experimental.sparse import BCOO

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "float32")

    def value_and_grad(function, *arguments):
        value, gradients = jax.value_and_grad(function, range(len(arguments)))(*arguments)
        return [value, *gradients]

    def max_pool(x):
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")

    def smallest(x, k):
        values, places = jax.lax.top_k(-x, k)
        return -values, places

    return _namespace(
        jnp,
        erf=jax.scipy.special.erf,
        gammaln=jax.scipy.special.gammaln,
        sigmoid=jax.nn.sigmoid,
        row_max=lambda x: x.max(axis=1, keepdims=True),
        fold=lambda step, xs, states: jax.lax.scan(lambda s, x: (step(x, *s), None), states, xs)[0],
        cross_entropy=lambda z, labels: -jax.nn.log_softmax(z)[jnp.arange(len(z)), labels].mean(),
        correlate=lambda x, filters: jax.lax.conv(x, filters, (1, 1), "VALID"),
        padded_correlate=lambda x, filters, groups: jax.lax.conv_general_dilated(
            x, filters, (1, 1), "SAME", feature_group_count=groups
        ),
        max_pool=max_pool,
        value_and_grad=value_and_grad,
        relu=jax.nn.relu,
        equal=jnp.equal,
        swap=jnp.swapaxes,
        positions=lambda x, axis: jnp.arange(x.shape[axis]),
        last_softmax=jax.nn.softmax,
        logsumexp=jax.nn.logsumexp,
        with_interior=lambda x, y: x.at[1:-1, 1:-1].set(y),
        solve=jnp.linalg.solve,
        solve_lower=functools.partial(jax.scipy.linalg.solve_triangular, lower=True),
        cholesky=jnp.linalg.cholesky,
        diagonals=jnp.linalg.diagonal,
        log_determinant=lambda x: jnp.linalg.slogdet(x)[1],
        largest=jax.lax.top_k,
        smallest=smallest,
        einsum=jnp.einsum,
        fft=jnp.fft,
        qr=jnp.linalg.qr,
        nan_to_zero=lambda x: jnp.where(jnp.isnan(x), 0, x),
        reflect=lambda x: jnp.pad(x, _IMAGE_MARGINS, "reflect"),
        repeat=jnp.repeat,
        held=jax.lax.stop_gradient,
        segment_sum=jax.ops.segment_sum,
        segment_max=jax.ops.segment_max,
        sparse_dot=lambda make, x: BCOO.from_scipy_sparse(make()) @ x,
    )


def jax(workload, data):
    import jax
    import jax.numpy as jnp

    ns = jax_namespace()

    def drawing(*arguments):
        *arguments, seed = arguments
        keys = iter(jax.random.split(jax.random.key(seed), 8))
        ns.normal = lambda like: jax.random.normal(next(keys), like.shape, like.dtype)
        ns.uniform = lambda like: jax.random.uniform(next(keys), like.shape, like.dtype)
        return workload.formula(ns, *arguments)

    formula = drawing if workload.draws else functools.partial(workload.formula, ns)
    function = jax.jit(formula, donate_argnums=tuple(range(workload.n_states)))
    arrays = [jnp.array(x) for x in (*data, *[1] * workload.draws)]
    return _threading_state(
        function, arrays, workload.n_states, lambda r: r[-1].block_until_ready()
    ), list


def torch_namespace(compiled=False):
    import torch
    import torch.nn.functional as F

    def traced_gradient(function, *arguments):
        gradients, value = torch.func.grad_and_value(function, tuple(range(len(arguments))))(
            *arguments
        )
        return [value, *gradients]

    def with_interior(x, y):
        x[1:-1, 1:-1] = y
        return x

    def eager_gradient(function, *arguments):
        leaves = [x.detach().requires_grad_() for x in arguments]
        value = function(*leaves)
        return [value.detach(), *torch.autograd.grad(value, leaves)]

    @functools.cache
    def sparse(make, device):
        matrix = make()
        parts = map(torch.tensor, (matrix.indptr, matrix.indices, matrix.data))
        return torch.sparse_csr_tensor(*parts, matrix.shape).to(device)

    return _namespace(
        torch,
        erf=torch.erf,
        gammaln=torch.lgamma,
        sigmoid=torch.sigmoid,
        row_max=lambda x: x.amax(1, keepdim=True),
        fold=_python_fold,
        cross_entropy=F.cross_entropy,
        correlate=F.conv2d,
        max_pool=lambda x: F.max_pool2d(x, 2),
        value_and_grad=traced_gradient if compiled else eager_gradient,
        padded_correlate=lambda x, filters, groups: F.conv2d(x, filters, padding=1, groups=groups),
        relu=torch.relu,
        equal=torch.eq,
        swap=torch.swapaxes,
        positions=lambda x, axis: torch.arange(x.shape[axis], device=x.device),
        last_softmax=lambda x: torch.softmax(x, -1),
        logsumexp=torch.logsumexp,
        with_interior=with_interior,
        solve=torch.linalg.solve,
        solve_lower=functools.partial(torch.linalg.solve_triangular, upper=False),
        cholesky=torch.linalg.cholesky,
        diagonals=torch.linalg.diagonal,
        log_determinant=torch.logdet,
        normal=torch.randn_like,
        uniform=torch.rand_like,
        largest=torch.topk,
        smallest=functools.partial(torch.topk, largest=False),
        einsum=torch.einsum,
        fft=torch.fft,
        qr=torch.linalg.qr,
        nan_to_zero=lambda x: x.masked_fill(x.isnan(), 0),
        reflect=lambda x: F.pad(x, (1, 1, 1, 1), "reflect"),
        repeat=torch.repeat_interleave,
        held=torch.detach,
        segment_sum=lambda x, ids, n: x.new_zeros(n).index_add(0, ids, x),
        segment_max=lambda x, ids, n: x.new_full([n], -np.inf).scatter_reduce(0, ids, x, "amax"),
        sparse_dot=lambda make, x: sparse(make, x.device) @ x,
    )


def _torch(workload, data, compiled, device="cpu"):
    import torch

    ns = torch_namespace(compiled)
    tensors, count = [torch.tensor(x, device=device) for x in data], workload.n_states
    function = functools.partial(workload.formula, ns)
    torch.backends.cudnn.allow_tf32 = False  # it rounds float32 to ten bits

    def awaited(call):
        def on_gpu():
            results = call()
            torch.cuda.synchronize()
            return results

        return call if device == "cpu" else on_gpu

    if not compiled:
        plain = functools.partial(function, *tensors)
        return awaited(_threading_state(function, tensors, count) if count else plain), list

    def in_place(*arguments):
        results = function(*arguments)
        for state, new in zip(arguments, results[len(results) - count :]):
            state.copy_(new)
        return results[: len(results) - count]

    torch.compiler.reset()  # after eight recompilations it would silently run eagerly
    call = functools.partial(torch.compile(in_place, dynamic=False), *tensors)
    return awaited(call), lambda r: [*r, *tensors[:count]]


def _symbolic_namespace(library, T, S, streams, reduced, **others):
    """``reduced`` is the library's name for that mode of ``qr``."""

    def value_and_grad(function, *arguments):
        value = function(*arguments)
        return [value, *library.grad(value, list(arguments))]

    def fold(step, sequence, states):
        stacks = library.scan(step, sequence, states)[0]
        return [stack[-1] for stack in (stacks if isinstance(stacks, list) else [stacks])]

    def cross_entropy(scores, labels):
        return -T.log(others["last_softmax"](scores))[T.arange(labels.shape[0]), labels].mean()

    return _namespace(
        T,
        erf=T.erf,
        gammaln=T.gammaln,
        sigmoid=T.sigmoid,
        row_max=lambda x: x.max(axis=1, keepdims=True),
        fold=fold,
        cross_entropy=cross_entropy,
        value_and_grad=value_and_grad,
        relu=lambda x: T.maximum(x, 0),
        equal=T.eq,
        swap=T.swapaxes,
        positions=lambda x, axis: T.arange(x.shape[axis]),
        logsumexp=lambda x, axis: T.logsumexp(x, axis=axis),
        with_interior=lambda x, y: T.set_subtensor(x[1:-1, 1:-1], y),
        solve=T.linalg.solve,
        solve_lower=functools.partial(T.linalg.solve_triangular, lower=True),
        cholesky=T.linalg.cholesky,
        diagonals=lambda x: T.diagonal(x, 0, -2, -1),
        log_determinant=lambda x: T.linalg.slogdet(x)[1],
        normal=lambda like: streams.normal(size=[like.shape[k] for k in range(like.ndim)]),
        uniform=lambda like: streams.uniform(size=[like.shape[k] for k in range(like.ndim)]),
        einsum=T.einsum,
        qr=lambda x: T.linalg.qr(x, mode=reduced),
        nan_to_zero=lambda x: x[T.isnan(x)].set(0),
        repeat=T.repeat,
        held=library.gradient.disconnected_grad,
        sparse_dot=lambda make, x: S.structured_dot(S.as_sparse_variable(make()), x[:, None])[:, 0],
        **others,
    )


def _symbolic(library, T, ns, workload, data, mode, static, resident=False):
    floats = [x.dtype.name for x in data if x.dtype.kind == "f"]
    library.config.floatX, count = floats[0], workload.n_states
    states = [library.shared(x, **({"shape": x.shape} if static else {})) for x in data[:count]]
    if resident:
        results = workload.formula(ns, *states, *map(library.shared, data[count:]))
        kept = [library.shared(np.zeros((1,) * y.ndim, y.dtype)) for y in results[: -count or None]]
        function = library.function([], updates=list(zip([*kept, *states], results)), mode=mode)
        return function, lambda _: [x.get_value() for x in (*kept, *states)]
    inputs = [
        T.tensor(dtype=x.dtype.name, shape=x.shape if static else (None,) * x.ndim)
        for x in data[count:]
    ]
    results = workload.formula(ns, *states, *inputs)
    updates = list(zip(states, results[len(results) - count :]))
    function = library.function(inputs, results[: len(results) - count], updates=updates, mode=mode)
    function.trust_input = static
    return functools.partial(function, *data[count:]), lambda r: [
        *r,
        *[s.get_value() for s in states],
    ]


def graphc_namespace():
    import graphc
    import graphc.tensor as T
    from graphc import sparse
    from graphc.tensor.random import RandomStreams

    correlate = functools.partial(T.nnet.conv2d, filter_flip=False)
    return _symbolic_namespace(
        graphc,
        T,
        sparse,
        RandomStreams(0),
        "reduced",
        largest=lambda x, k: [y[:, ::-1] for y in T.topk_and_argtopk(x, k)],
        smallest=lambda x, k: T.topk_and_argtopk(x, -k),
        fft=graphc.fft,
        reflect=lambda x: T.pad(x, _IMAGE_MARGINS, "reflect"),
        segment_sum=T.segment_sum,
        segment_max=T.segment_max,
        last_softmax=T.nnet.softmax,
        correlate=correlate,
        padded_correlate=lambda x, k, groups: correlate(
            x, k, border_mode="half", num_groups=groups
        ),
        max_pool=lambda x: T.signal.pool.pool_2d(x, (2, 2), ignore_border=True),
    )


def graphc(workload, data, resident=False):
    import graphc
    import graphc.tensor as T

    return _symbolic(graphc, T, graphc_namespace(), workload, data, None, False, resident)


def _jax_on_gpu(workload, data):
    import jax as library

    if library.default_backend() == "cpu":
        raise RuntimeError("it finds no GPU")
    return jax(workload, data)


def _on_opencl(workload, data, resident=False):
    import graphc as library

    with library.change_flags(device="opencl"):
        return graphc(workload, data, resident)


def _pytensor(workload, data, mode):
    import pytensor
    import pytensor.tensor as T
    from pytensor import sparse

    def reflect(x):
        """Its own ``pad`` is a loop, which is far slower."""
        x = T.concatenate([x[:, :, 1:2], x, x[:, :, -2:-1]], 2)
        return T.concatenate([x[..., 1:2], x, x[..., -2:-1]], 3)

    def first(x, order):
        return T.take_along_axis(x, order, -1), order

    ns = _symbolic_namespace(
        pytensor,
        T,
        sparse,
        T.random.RandomStream(0),
        "economic",
        last_softmax=functools.partial(T.special.softmax, axis=-1),
        reflect=reflect,
        largest=lambda x, k: first(x, T.argsort(-x)[:, :k]),
        smallest=lambda x, k: first(x, T.argsort(x)[:, :k]),
    )
    return _symbolic(pytensor, T, ns, workload, data, mode, True)


SYSTEMS = {
    "graphc": graphc,
    "graphc-opencl": _on_opencl,
    "numpy": numpy,
    "jax": jax,
    "torch": functools.partial(_torch, compiled=False),
    "torch.compile": functools.partial(_torch, compiled=True),
    "pytensor-numba": functools.partial(_pytensor, mode="NUMBA"),
    "pytensor-c": functools.partial(_pytensor, mode="CVM"),
}
ON_GPU = {
    "graphc": functools.partial(_on_opencl, resident=True),
    "jax": _jax_on_gpu,
    "torch": functools.partial(_torch, compiled=False, device="cuda"),
    "torch.compile": functools.partial(_torch, compiled=True, device="cuda"),
}
"""The same, with arguments and results that stay in the GPU's memory."""
