"""Random writes to slices, alone and in loops over rows that may or may not meet.

``python -m tests.fuzzing.slices FIRST COUNT`` runs them with the GPU's schedule.
"""

import random
import sys

import numpy as np

import graphc
import graphc.tensor as T
from tests.fuzzing.products import on_device

SIZES = [5, 6, 8, 9, 17, 24, 40, 70]
WHOLE = (slice(None), slice(None))
CUTS = [
    *[WHOLE] * 2,
    (slice(1, None), slice(None, -1)),
    (slice(None, -2), slice(2, None)),
    (slice(1, -1), slice(1, -1)),
    (slice(None, 2), slice(2, 4)),
    (slice(2, 4), slice(None, 2)),
    (slice(None, -1, 2), slice(1, None, 2)),
    (slice(None, None, -1), slice(None)),
]
"""Pairs of slices of equal lengths."""
WITHIN_ROWS = [
    lambda x, y, w: T.zeros_like(x),
    lambda x, y, w: T.tanh(x) * y,
    lambda x, y, w: x @ w,
    lambda x, y, w: x - y.mean(1, keepdims=True),
    lambda x, y, w: T.concatenate([x[:, 2:], y[:, :2]], axis=1),
    lambda x, y, w: x + T.sin(T.arange(x.size, dtype=x.dtype)).reshape(x.shape),
    lambda x, y, w: (
        T.batched_dot(x[:, :, None] * y[:, None, :], T.tanh(y)) / x.shape[1].astype(x.dtype)
    ),
    lambda x, y, w: x.cumsum(1) / 8,
]
ACROSS_ROWS = [
    lambda x, y, w: x - y.mean(0),
    lambda x, y, w: x + y[0],
    lambda x, y, w: x[::-1],
    lambda x, y, w: x.T.reshape(x.shape),
    lambda x, y, w: T.concatenate([x[1:], y[:1]]),
    lambda x, y, w: x[T.arange(x.shape[0]) // 2],
]


def random_step(r, rows_meet):
    """Return a function from two matrices and a square one to two others."""

    def write():
        cuts = r.choice(CUTS) if rows_meet else WHOLE, r.choice(CUTS)
        (to, source), how = zip(*cuts), r.choice([T.set_subtensor, T.inc_subtensor])
        return lambda x, y, w: how(x[to], y[source] / 2)

    others = WITHIN_ROWS + ACROSS_ROWS * rows_meet
    moves = [write() if r.random() < 0.6 else r.choice(others) for _ in range(r.randint(2, 6))]
    picks = [(r.choice([-1, -1, -2]), r.randrange(k + 2)) for k in range(len(moves))]

    def step(x, y, w):
        values = [x, y]
        for move, (a, b) in zip(moves, picks):
            values.append(T.patternbroadcast(move(values[a], values[b], w), x.broadcastable))
        return values[-2:]

    return step


def compare(seed, calls=2):
    r, rng = random.Random(seed), np.random.default_rng(seed)
    step, (x, y, w) = random_step(r, r.random() < 0.5), T.fmatrices(3)
    if r.random() < 0.6:
        stacks, _ = graphc.scan(step, None, [x, y], [w], n_steps=r.choice([2, 3, 6]))
        outputs = [r.choice([stack, stack[-1]]) for stack in stacks]
    else:
        outputs = step(x, y, w)
    if r.random() < 0.5:
        cost = sum(T.sin(z).sum() for z in outputs)
        outputs = [*outputs, *graphc.grad(cost, [x, y], disconnected_inputs="ignore")]
    ours, reference = (
        graphc.function([x, y, w], outputs, mode, on_unused_input="ignore")
        for mode in (on_device(), graphc.Mode("numpy", None))
    )
    for _ in range(calls):
        rows, columns = r.choices(SIZES, k=2)
        values = [rng.uniform(-1, 1, (n, columns)).astype("float32") for n in (rows, rows, columns)]
        values[2] /= columns
        ours(*[-value for value in values])  # so that no temporary starts as zeros
        for got, expected in zip(ours(*values), reference(*values), strict=True):
            np.testing.assert_allclose(got, expected, 0, 1e-3 * max(np.abs(expected).max(), 1))


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    graphc.config.cache_megabytes, graphc.config.opencl.schedule, failed = 0, "gpu", 0
    for seed in range(first, first + count):
        try:
            compare(seed)
        except Exception as error:
            failed += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
    print(f"{count} programs, {failed} failed")
    sys.exit(bool(failed))
