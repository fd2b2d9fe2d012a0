"""Random products and convolutions between other ops: ``python -m tests.fuzzing.products MODE FIRST COUNT``."""

import random
import sys

import numpy as np

import graphc
import graphc.tensor as T

SIZES = [0, 1, 1, 2, 3, 4, 5, 6, 7, 13, 16, 17, 31, 33, 64, 65, 70, 131]
FUSED_SIZES = [33, 64, 65, 70, 96, 131, 530]
"""Large enough for a product to take in its neighbours."""
BEFORE = [
    *[lambda x: x] * 3,
    lambda x: x * 0.5,
    T.tanh,
    lambda x: x[..., ::-1],
    lambda x: T.swapaxes(T.swapaxes(x, 0, -1) + 1, 0, -1),
    lambda x: (x > 0).astype(x.dtype),
]
AFTER = [
    lambda y, z: y,
    lambda y, z: y + z,
    lambda y, z: z - 0.25 * y,
    lambda y, z: 2 * z + y * 3,
    lambda y, z: T.tanh(y / 8 + z.sum(0)),
    lambda y, z: T.nnet.softplus(y / 8) * z,
    lambda y, z: (y * z).sum(-1),
    lambda y, z: T.swapaxes(y, 0, -1).flatten() * z.flatten(),
    lambda y, z: T.maximum(y.flatten(), z.flatten()) + y.mean(),
    lambda y, z: T.tanh(y / 8) + T.tanh(y / 8)[::-1] * y,
    lambda y, z: y[..., 1:-2] + z[..., 3:],
    lambda y, z: y[1::2] * z[1::2],
    lambda y, z: T.exp(y / 16) / T.exp(y / 16).sum(-1, keepdims=True),
]
PRODUCTS = {
    "mk,kn,mn": T.dot,
    "km,kn,mn": lambda a, b: a.T @ b,
    "mk,nk,mn": lambda a, b: a @ b.T,
    "km,nk,nm": lambda a, b: (a.T @ b.T).T,
    "mk,k,m": T.dot,
    "k,kn,n": T.dot,
    "bmk,bkn,bmn": T.batched_dot,
    "bmk,kn,bmn": T.dot,
    "mk,bkn,bmn": T.matmul,
    "mbk,nbk,bmn": lambda a, b: T.einsum("mbk,nbk->bmn", a, b),
    "mkb,bkn,mn": lambda a, b: T.tensordot(a, b, [[1, 2], [1, 0]]),
}


def random_product(r):
    """Return an operation, the ranks of its operands and result, and what draws their shapes."""
    (axes, product), drawn = r.choice(list(PRODUCTS.items())), r.choice([SIZES, FUSED_SIZES])

    def shapes():
        sizes = {axis: r.choice(drawn) for axis in "mkn"}
        sizes["b"] = r.choice([1, 2, 3, 9, 40] if drawn is SIZES else [1, 2, 3])
        return [[sizes[axis] for axis in term] for term in axes.split(",")[:2]]

    return product, [len(term) for term in axes.split(",")[:2]], shapes


def random_convolution(r):
    groups, window = r.choice([1, 1, 2, 6]), r.choice([(1, 1), (3, 3), (2, 4), (4, 1), (4, 4)])
    options = {
        "border_mode": r.choice(["valid", "valid", "full", "half", (1, 2)]),
        "subsample": r.choice([(1, 1), (1, 1), (2, 1), (2, 3)]),
        "filter_dilation": r.choice([(1, 1), (1, 1), (2, 1), (1, 2)]),
        "filter_flip": r.random() < 0.5,
        "num_groups": groups,
    }

    def shapes():
        channels, filters = r.choice([1, 1, 2, 5]), r.choice([1, 1, 3, 7])
        images = [
            r.choice([1, 2, 5]),
            channels * groups,
            r.choice([7, 8, 12, 30]),
            r.choice([7, 18, 35]),
        ]
        return [images, [filters * groups, channels, *window]]

    return lambda a, b: T.nnet.conv2d(a, b, **options), [4, 4], shapes


def _laid_out(r, x):
    return r.choice([x, x, np.asfortranarray(x), np.repeat(x, 2, -1)[..., ::2]])


def compare(seed, mode, calls=3):
    """A result and its gradients are those of the graph as written, on NumPy, in float64."""
    r, rng = random.Random(seed), np.random.default_rng(seed)
    operation, ranks, shapes = r.choice([random_product, random_product, random_convolution])(r)
    left, right, after = r.choice(BEFORE), r.choice(BEFORE), r.choice(AFTER)
    dtype, as_written = r.choice(["float32", "float64"]), graphc.Mode("numpy", None)

    def compiled(dtype, mode):
        a, b = (T.TensorType(dtype, [False] * rank)() for rank in ranks)
        y = operation(left(a), right(b))
        result = after(y, z := y.type())
        slopes = graphc.grad(T.sin(result / 64).sum(), [a, b], disconnected_inputs="ignore")
        f = graphc.function([a, b, z], [result, *slopes], mode=mode, on_unused_input="ignore")
        return f, graphc.function([a, b], y, mode=as_written)

    (ours, _), (reference, bare) = compiled(dtype, mode), compiled("float64", as_written)
    for _ in range(calls):
        values = [rng.uniform(-1, 1, shape).astype(dtype) for shape in shapes()]
        values.append(rng.uniform(-1, 1, bare(*values).shape).astype(dtype))
        for got, expected in zip(ours(*[_laid_out(r, x) for x in values]), reference(*values)):
            assert (got.dtype, got.shape) == (dtype, expected.shape)
            scale = max(np.abs(expected).max(initial=0), 0.01)
            np.testing.assert_allclose(got, expected, 0, 200 * np.finfo(dtype).eps * scale)


def on_device():
    """The mode that places all it can on the OpenCL device."""
    return graphc.compile.get_mode("OPENCL").including("gpu")


if __name__ == "__main__":
    mode, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    graphc.config.cache_megabytes, failed = 0, 0
    if mode == "gpu":
        mode, graphc.config.opencl.schedule = on_device(), "gpu"
    for seed in range(first, first + count):
        try:
            compare(seed, mode)
        except Exception as error:
            failed += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
    print(f"{count} products, {failed} failed")
    sys.exit(bool(failed))
