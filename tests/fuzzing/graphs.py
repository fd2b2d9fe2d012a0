"""Random graphs, and their comparison across backends.

    python -m tests.fuzzing.graphs BACKEND FIRST_SEED COUNT

A graph is a function of a ``random.Random``, so Hypothesis can drive and shrink it.
"""

import random
import sys

import numpy as np

import graphc
import graphc.tensor as T

DTYPES = (
    ["float64"] * 4 + ["float32"] * 3 + ["int8", "int32", "int64", "uint8", "bool", "complex128"]
)
BACKENDS = {
    "numpy": ("NUMPY", (), "auto"),
    "default": ("FAST_RUN", (), "auto"),
    "mixed": ("FAST_RUN", (), "auto"),
    "native": ("NATIVE", (), "auto"),
    "cpu": ("OPENCL", (), "cpu"),
    "cpu-transfers": ("OPENCL", ("gpu",), "cpu"),
    "gpu": ("OPENCL", ("gpu",), "gpu"),
}


def _axes(r, x):
    return [axis for axis in range(x.ndim) if r.random() < 0.5]


def _rows(r, x):
    return T.as_tensor([r.randrange(-9, 9) for _ in range(r.choice([1, 2, 5]))]) % x.shape[
        0
    ] - x.shape[0] * r.randrange(2)


def _cut(r):
    return slice(r.choice([None, 1, -2]), r.choice([None, -1, 40]), r.choice([None, None, 2, -1]))


def _branch(r, x, y):
    return graphc.ifelse.ifelse(y.size % 2, x + x, T.maximum(x, x[::-1]))


# All are exact on small dyadic numbers, so no difference can be put down to rounding.
STEPS = [
    *[
        lambda r, x, y, op=op: op(x, y)
        for op in (T.add, T.add, T.sub, T.mul, T.maximum, T.minimum, T.lt, T.eq, T.fill)
    ],
    *[
        lambda r, x, y, op=op: op(x)
        for op in (T.neg, T.abs_, T.sgn, T.floor, T.isnan, T.zeros_like)
    ],
    lambda r, x, y: r.choice([x * 1, x + 0, x / 2, 2 - x, x**2, x * np.float32(-0.5)]),
    lambda r, x, y: T.switch(x > 0, y, x),
    lambda r, x, y: x.astype(r.choice(["float64", "bool"])),
    lambda r, x, y: x.sum(_axes(r, x), keepdims=r.random() < 0.6),
    lambda r, x, y: x.max(_axes(r, x), keepdims=r.random() < 0.6),
    lambda r, x, y: y - (x + y).sum(r.randrange(x.ndim), keepdims=True),
    lambda r, x, y: x * T.eq(x, x.min(r.randrange(x.ndim), keepdims=True)),
    lambda r, x, y: x.argmax(r.randrange(x.ndim)),
    lambda r, x, y: x.cumsum(r.randrange(x.ndim)),
    lambda r, x, y: x.transpose(r.sample(range(x.ndim), x.ndim)),
    lambda r, x, y: T.shape_padaxis(x, r.randint(0, x.ndim)),
    lambda r, x, y: x[..., ::-1] + y,
    lambda r, x, y: x[_cut(r), ...] if r.random() < 0.5 else x[..., _cut(r)],
    lambda r, x, y: x.flatten().reshape(x.shape[::-1]),
    lambda r, x, y: x[_rows(r, x)],
    lambda r, x, y: r.choice([T.inc_subtensor, T.set_subtensor])(x[_rows(r, x)], x[0]),
    lambda r, x, y: r.choice([T.inc_subtensor, T.set_subtensor])(x[1:], x[:-1]),
    lambda r, x, y: T.concatenate([x, x + y], r.randrange(x.ndim)),
    lambda r, x, y: x + T.arange(x.shape[-1]),
    lambda r, x, y: T.dot(x, y.T) if x.ndim <= 2 else x,
    lambda r, x, y: y - 0.5 * T.dot(T.dot(y, x.T), x),
    lambda r, x, y: graphc.scan(lambda row, total: T.maximum(row, -total), x, x[0])[0][
        r.choice([-1, slice(None)])
    ],
    lambda r, x, y: graphc.grad((x * y).sum(), x),
    _branch,
]


def _array(r, shape, dtype):
    rng = np.random.default_rng(r.randrange(2**32))
    value = (
        (rng.integers(-4, 5, shape) / (2 if dtype.startswith(("f", "c")) else 1))
        .astype("int64" if dtype == "uint8" else dtype)
        .astype(dtype)
    )
    if dtype.startswith("float") and value.size and r.random() < 0.2:
        value.flat[rng.integers(value.size, size=2)] = r.choice([np.nan, np.inf, -np.inf])
    if value.ndim and r.random() < 0.4:
        value = r.choice(
            [
                np.asfortranarray,
                lambda a: a[::-1].copy()[::-1],
                lambda a: np.repeat(a, 2, -1)[..., ::2],
            ]
        )(value)
    return np.asarray(value)


def random_case(r, sizes=(0, 1, 2, 3, 3, 5, 5, 7)):
    """Return inputs, their values, outputs, and the shared variables' updates."""
    shape = [r.choice(sizes) for _ in range(r.choice([1, 2, 2, 2, 3]))]
    shape = [min(size, 9) if k == 0 and len(shape) == 3 else size for k, size in enumerate(shape)]
    shape = [shape[-1]] * 2 if len(shape) == 2 and r.random() < 0.3 else shape
    given, pool = {}, []
    for _ in range(r.randint(1, 3)):
        pattern = [r.random() < 0.2 for _ in shape]
        value = _array(
            r, [1 if flag else size for flag, size in zip(pattern, shape)], r.choice(DTYPES)
        )
        pool.append(
            graphc.shared(value, broadcastable=pattern)
            if r.random() < 0.3
            else T.tensor(value.dtype, pattern)
        )
        given[pool[-1]] = pool[-1].tag.test_value = value
    with graphc.change_flags(compute_test_value="raise"):
        for _ in range(r.randint(2, 14)):
            try:
                made = r.choice(STEPS)(r, r.choice(pool[-3:]), r.choice(pool))
            except (TypeError, ValueError, IndexError):
                continue  # the operands do not suit this step
            value = graphc.graph.eager.get_test_value(made)
            if (
                value.size < 50_000
                and np.abs(value[np.isfinite(value)], dtype=None).max(initial=0) < 2000
            ):
                pool.append(made)
    updates = {}
    for x in (x for x in given if hasattr(x, "get_value")):
        if fitting := [y for y in pool if y.type == x.type]:
            updates[x] = r.choice(fitting)
    inputs = [x for x in given if not hasattr(x, "get_value")]
    return (
        inputs,
        [given[x] for x in inputs],
        [pool[-1], *r.sample(pool, min(len(pool), r.randrange(3)))],
        updates,
    )


def compare(case, backend, *tags):
    inputs, values, outputs, updates = case
    name, transfers, schedule = BACKENDS[backend]
    optimized = graphc.compile.get_mode(name).excluding("stabilize").including(*transfers, *tags)
    starts, before, runs = [x.get_value() for x in updates], [value.copy() for value in values], []
    for mode in (graphc.Mode("numpy", None), optimized):
        for x, start in zip(updates, starts):
            x.set_value(start)
        with graphc.change_flags({"opencl.schedule": schedule}):
            results = graphc.function(
                inputs, outputs, updates=updates, mode=mode, on_unused_input="ignore"
            )(*values)
        runs.append([*results, *[x.get_value() for x in updates]])
    for got, expected in zip([*runs[1], *values], [*runs[0], *before]):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if (
            got.dtype.kind == "c"
        ):  # which part of a complex number is nan depends on the order of work
            got, expected = (np.where(np.isfinite(z), z, np.nan) for z in (got, expected))
        np.testing.assert_allclose(got, expected, 1e-5, 1e-4)


KERNEL_SIZES = (0, 1, 3, 5, 17, 33, 37, 70)
MIXED_SIZES = (3, 17, 37, 70, 130, 210)
"""At these, the default mode gives some loops to NumPy, some to one launch, and some their own."""
SIZES = dict.fromkeys(("native", "cpu", "cpu-transfers", "gpu"), KERNEL_SIZES) | {
    "mixed": MIXED_SIZES
}

if __name__ == "__main__":
    backend, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    graphc.config.cache_megabytes, failed = 0, 0
    for seed in range(first, first + count):
        try:
            sizes = {"sizes": SIZES[backend]} if backend in SIZES else {}
            compare(random_case(random.Random(seed), **sizes), backend)
        except Exception as error:
            failed += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
    print(f"{count} graphs, {failed} failed")
    sys.exit(bool(failed))
