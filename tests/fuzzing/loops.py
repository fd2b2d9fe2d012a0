"""Random steps, in a loop or an ``OpFromGraph``, against the same steps written out one by one.

python -m tests.fuzzing.loops MODE FIRST_SEED COUNT

The mode needs the default rules, which move guarded work from before the loop into its branch.
``gpu`` stands for OpenCL with the GPU's schedule, in the device's own memory.
"""

import random
import sys
from dataclasses import dataclass

import numpy as np

import graphc
import graphc.tensor as T
from graphc.ifelse import ifelse

ORDINARY = [-2.0, -1.0, -0.5, 0.25, 0.5, 1.0, 1.5, 3.0]
EXTREME = [*ORDINARY, 0.0, 0.0, 800.0, -800.0, 40.0, -40.0, 1e-20]

# Each makes a vector of two others, or of what `given` holds. None amplifies a rounding error.
ELEMENTWISE = [
    lambda a, b, given: a + b,
    lambda a, b, given: a * b,
    lambda a, b, given: a - 2 * b,
    lambda a, b, given: T.tanh(a),
    lambda a, b, given: T.log(1 + T.exp(a)),
    lambda a, b, given: T.log(T.nnet.sigmoid(a)),
    lambda a, b, given: T.log(1 - T.nnet.sigmoid(a)),
    lambda a, b, given: T.log(T.exp(a) + T.exp(b)),
    lambda a, b, given: T.log(T.nnet.sigmoid(given.w) * (2 + T.tanh(a))),
    lambda a, b, given: T.log(T.exp(a) + given.exp_w),
    lambda a, b, given: T.switch(given.w > 0, a * T.log(given.w), b),
    lambda a, b, given: T.switch(given.w > 0, a * given.log_w, 0),
    lambda a, b, given: T.switch(given.e > 0, T.sqrt(given.e) * a, b),
    lambda a, b, given: T.switch(given.e > 1e5, T.sqrt(given.w), a),
]
OTHERS = [
    lambda a, b, given: T.dot(a, given.m),
    lambda a, b, given: T.dot(given.m.T, T.log(1 + T.exp(a))),
    lambda a, b, given: T.log(T.nnet.softmax(a[None])[0]),
    lambda a, b, given: a * T.log(T.nnet.softmax(given.w[None])[0, given.t % given.w.shape[0]]),
    lambda a, b, given: (
        a + T.nnet.categorical_crossentropy(T.nnet.softmax(given.w[None]), given.t[None] * 0).sum()
    ),
    lambda a, b, given: a + T.tanh(T.dot(given.xs[: given.t + 1], given.m)).sum(0),
    lambda a, b, given: a - given.xs.max() + given.xs[0],
    lambda a, b, given: a[::-1] + b.sum(),
    lambda a, b, given: T.inc_subtensor(a[:1], b[-1:]),
    lambda a, b, given: ifelse(given.t % 2, a * b, T.tanh(b)),
    lambda a, b, given: ifelse(given.t % 2, T.log(p := T.nnet.sigmoid(a)), T.log(1 - p)),
    lambda a, b, given: ifelse(given.t >= 0, a, b * given.empty[0]),
    lambda a, b, given: ifelse(given.t >= 0, a, b * given.first_of_empty),
    lambda a, b, given: ifelse(given.t < 0, T.dot(given.e, T.outer(given.empty, b)), a),
    lambda a, b, given: ifelse(given.w.min() > 0, a * given.log_w, b),
    lambda a, b, given: ifelse(given.e.min() > 0, T.log(given.e) * T.sqrt(abs(given.w) + 1), a),
    lambda a, b, given: a * given.xs[given.t] + given.xs[-1 - given.t, 0],
    lambda a, b, given: a + given.xs[given.t : given.t + 1].sum(0),
    lambda a, b, given: a + T.tanh(given.xs[given.t : given.t + 2]).sum(0),
    lambda a, b, given: T.set_subtensor(a[given.t % a.shape[0]], b[0]),
    lambda a, b, given: T.inc_subtensor(a[T.stack([given.t, given.t * 0]) % a.shape[0]], b[-1]),
    lambda a, b, given: b[(T.arange(a.shape[0]) + given.t) % a.shape[0]] * 0.5,
    lambda a, b, given: T.concatenate([a[1:], T.stack([b.mean()])]),
    lambda a, b, given: T.linalg.solve(_definite(b), a),
    lambda a, b, given: T.linalg.cholesky(_definite(b)) @ a + T.linalg.slogdet(_definite(a))[1],
    lambda a, b, given: _halved(a, b),
    lambda a, b, given: graphc.scan(lambda h: T.log(1 + T.exp(h)) - b, None, a, n_steps=2)[0][-1],
]


def _definite(a):
    return T.outer(T.tanh(a), T.tanh(a)) / a.shape[0] + T.eye(a.shape[0])


def _halved(a, b):
    def halve(h):
        return h / 2 + T.tanh(b) / 4, graphc.until(abs(h).max() < 1.1)

    return graphc.scan(halve, None, a, n_steps=5)[0][-1]


class Given:
    """What a step may read. Some of it is computed before the loop."""

    def __init__(self):
        self.inputs = [*T.dmatrices("xs", "m"), *T.dvectors("w", "start", "empty")]
        self.xs, self.m, self.w, self.start, self.empty = self.inputs
        tame = T.clip(self.w, -30, 30)  # a gradient cancels no overflow from before its loop
        self.exp_w, self.log_w, self.first_of_empty = T.exp(tame), T.log(self.w), self.empty[0]
        self.e = self.t = None


@dataclass
class Case:
    recipe: list
    n_steps: int
    form: str
    values: list
    is_last_only: bool

    def step(self, given, e, t, shown, hidden):
        given.e, given.t = e, t
        pool = [given.w, shown, hidden, e]
        for make, first, second in self.recipe:
            pool.append(make(pool[first], pool[second], given))
        return pool[-1], pool[-2]

    def unrolled(self, given, step):
        states, rows = (given.start, given.start), []
        for t in range(self.n_steps):
            states = step(
                given, given.xs[t], T.constant(t, dtype="int64") + given.empty.shape[0], *states
            )
            rows.append(states[0])
        return T.stack(rows) if rows else T.zeros((0, given.w.shape[0]))

    def packed(self, given, *arguments):
        """The step, with its last op in an ``OpFromGraph``."""
        (make, first, second), inner = self.recipe[-1], Given()
        given.e, given.t = arguments[:2]
        pool = [given.w, *arguments[2:], given.e]
        for earlier, a, b in self.recipe[:-1]:
            pool.append(earlier(pool[a], pool[b], given))
        inner.e, inner.t, a, b = T.dvector(), T.lscalar(), T.dvector(), T.dvector()
        op = graphc.OpFromGraph([*inner.inputs, inner.e, inner.t, a, b], [make(a, b, inner)])
        return op(*given.inputs, given.e, given.t, pool[first], pool[second]), pool[-1]

    def looped(self, given):
        if self.form == "packed":
            return self.unrolled(given, self.packed)
        xs = T.addbroadcast(given.xs, 0) if self.form == "broadcastable" else given.xs
        listed = [given.exp_w, given.log_w, given.m] if self.form == "listed" else []
        (shown, _), _ = graphc.scan(
            lambda e, t, a, b, *_: self.step(given, e, t, a, b),
            [xs, T.arange(given.xs.shape[0])],
            [given.start, given.start],
            listed,
        )
        return shown


def random_case(r):
    kinds = r.choice([ELEMENTWISE, ELEMENTWISE + OTHERS, ELEMENTWISE + OTHERS * 2])
    recipe = [
        (r.choice(kinds), r.randrange(max(k - 3, 0), k), r.randrange(k))
        for k in range(4, 4 + r.randint(1, 5))
    ]
    form = r.choice(["closure", "closure", "listed", "broadcastable", "packed"])
    n_steps = 1 if form == "broadcastable" else r.choice([0, 1, 2, 3, 5])
    numbers, width = r.choice([ORDINARY, EXTREME]), r.choice([1, 3, 3, 18])
    shapes = [(n_steps, width), (width, width), (width,), (width,), (0,)]
    values = [np.reshape([r.choice(numbers) for _ in range(np.prod(s))], s) for s in shapes]
    return Case(recipe, n_steps, form, values, n_steps > 0 and r.random() < 0.3)


def compare(case, mode):
    """Wherever the steps written out, on NumPy, give a finite value or gradient, the loop gives that too."""
    runs, reference = [], graphc.Mode("numpy", "fast_run")
    for build, own in (
        (lambda given: case.unrolled(given, case.step), reference),
        (case.looped, mode),
    ):
        trace = build(given := Given())[-1 if case.is_last_only else slice(None)]
        weights = T.arange(1, trace.size + 1).reshape(trace.shape)
        slopes = graphc.grad((trace * weights).sum(), given.inputs, disconnected_inputs="ignore")
        f = graphc.function(given.inputs, [trace, *slopes], mode=own, on_unused_input="ignore")
        runs.append(f(*case.values))
    for expected, got in zip(*runs):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        finite = np.isfinite(expected)
        floor = 1e-9 * np.abs(expected[finite]).max(initial=1)
        np.testing.assert_allclose(got[finite], expected[finite], 1e-6, floor)


if __name__ == "__main__":
    mode, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    graphc.config.cache_megabytes, failed = 0, 0
    if mode == "gpu":
        mode, graphc.config.opencl.schedule = (
            graphc.compile.get_mode("OPENCL").including("gpu"),
            "gpu",
        )
    for seed in range(first, first + count):
        try:
            compare(random_case(random.Random(seed)), mode)
        except Exception as error:
            failed += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
    print(f"{count} loops, {failed} failed")
    sys.exit(bool(failed))
