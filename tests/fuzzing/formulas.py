"""Random formulas of exponentials and logarithms: compiled, as written in NumPy, and in mpmath.

    python -m tests.fuzzing.formulas MODE FIRST_SEED COUNT

A formula is a list of steps over three matrices. Each gives a matrix, so any may follow any other.
The compiled value and gradient have to be right wherever NumPy's are, unless NumPy is right by luck,
which shows when the same steps are rounded another way.
"""

import functools
import random
import sys

import mpmath as mp
import numpy as np
import scipy.special

import graphc
import graphc.tensor as T

COLUMNS, ROWS = 2, 24
TOLERANCE = {"float32": 1e-4, "float64": 1e-11}
"""The relative error that counts as wrong. NumPy counts as right within a thirtieth of it."""
SPECIAL = {
    "float32": [0, 0, 1, 1e-30, 1e-12, 1e-7, 1e-3, 20, 40, 60, 75, 86, 100, 300, 1e10, 1e30],
    "float64": [
        0,
        0,
        1,
        1e-300,
        1e-100,
        1e-17,
        1e-8,
        40,
        300,
        500,
        690,
        706,
        750,
        2e3,
        1e30,
        1e250,
    ],
}
UNARY = {
    "exp": (lambda m, a: m.exp(a), lambda m, a, y, g: g * y),
    "expm1": (lambda m, a: m.expm1(a), lambda m, a, y, g: g * m.exp(a)),
    "log": (lambda m, a: m.log(a), lambda m, a, y, g: g / a),
    "log1p": (lambda m, a: m.log1p(a), lambda m, a, y, g: g / (1 + a)),
    "sqrt": (lambda m, a: m.sqrt(a), lambda m, a, y, g: g / (2 * y)),
    "cosh": (lambda m, a: m.cosh(a), lambda m, a, y, g: g * m.sinh(a)),
    "sigmoid": (lambda m, a: m.sigmoid(a), lambda m, a, y, g: g * y * m.sigmoid(-a)),
    "softplus": (lambda m, a: m.softplus(a), lambda m, a, y, g: g * m.sigmoid(a)),
    "neg": (lambda m, a: -a, lambda m, a, y, g: -g),
    "square": (lambda m, a: a**2, lambda m, a, y, g: g * 2 * a),
    "flip": (lambda m, a: a[:, ::-1], lambda m, a, y, g: g[:, ::-1]),
    "sum": (lambda m, a: m.total(a), lambda m, a, y, g: m.total(g)),
    "mean": (lambda m, a: m.mean(a), lambda m, a, y, g: m.mean(g)),
    "prod": (lambda m, a: m.product(a), lambda m, a, y, g: m.total(g) * a[:, ::-1]),
    "cumsum": (lambda m, a: a.cumsum(1), lambda m, a, y, g: g[:, ::-1].cumsum(1)[:, ::-1]),
    "dot": (lambda m, a: a @ m.mixing, lambda m, a, y, g: g @ m.mixing.T),
}
BINARY = {
    "+": (lambda a, b: a + b, lambda a, b, y, g: (g, g)),
    "-": (lambda a, b: a - b, lambda a, b, y, g: (g, -g)),
    "*": (lambda a, b: a * b, lambda a, b, y, g: (g * b, g * a)),
    "/": (lambda a, b: a / b, lambda a, b, y, g: (g / b, -(g * y) / b)),
}
MIXING = [[0, 0.5], [1, 2]]
LEAVES = [*["exp"] * 9, *["expm1"] * 3, "cosh", "sigmoid", "sigmoid", "softplus"]
N_INPUTS = 3


def random_formula(source):
    """Return steps, each an op with the positions of its operands, or a constant."""
    steps = []

    def step(*entry):
        if entry not in steps:
            steps.append(entry)
        return N_INPUTS + steps.index(entry)

    def plain():
        x = source.randrange(N_INPUTS)
        return source.choice([lambda: x] * 4 + [lambda: step("neg", x), lambda: step("*", x, 0)])()

    def anything(depth):
        kind = source.random()
        if depth <= 0 or kind < 0.1:
            return step(source.choice(LEAVES), plain())
        if kind < 0.25:
            pair = [anything(depth - 1), step("number", source.choice([1, 1, 1, 2, 0.5, 2**-20]))]
        elif kind < 0.45:
            pair = [anything(depth - 1), plain()]
        elif kind < 0.72:
            pair = [anything(depth - 1), anything(depth - 1)]
        else:
            return step(source.choice([*UNARY, "sum", "log", "log1p"]), anything(depth - 1))
        source.shuffle(pair)
        return step(source.choice("++-***/" if kind > 0.25 else "+++--*/"), *pair)

    last = anything(source.randint(1, 4))
    if outer := source.choice(["log"] * 5 + ["log1p"] * 3 + [None] * 2):
        last = step(outer, last)
    return steps[: last - N_INPUTS + 1]


def text_of(steps):
    names = list("xyz")
    for op, *operands in steps:
        if op == "number":
            names.append(str(operands[0]))
        elif op in BINARY:
            names.append(f"({names[operands[0]]} {op} {names[operands[1]]})")
        else:
            names.append(f"{op}({names[operands[0]]})")
    return names[-1]


def forward(m, steps, inputs, rounded=lambda y: y):
    values = list(inputs)
    for op, *operands in steps:
        if op == "number":
            values.append(m.number(operands[0]))
        elif op in BINARY:
            values.append(rounded(BINARY[op][0](*[values[k] for k in operands])))
        else:
            values.append(rounded(UNARY[op][0](m, values[operands[0]])))
    return values


def value_and_gradients(m, steps, inputs, rounded=lambda y: y, order=1):
    """The formula, and the chain rule as a textbook applies it to the sum of the formula."""
    values = forward(m, steps, inputs, rounded)
    terms = [[] for _ in values[:-1]] + [[np.ones_like(inputs[0])]]

    def gradient(k):
        parts = terms[k][::order] or [0 * np.ones_like(inputs[0])]
        return functools.reduce(lambda a, b: rounded(a + b), parts)

    for position in reversed(range(N_INPUTS, len(values))):
        op, *operands = steps[position - N_INPUTS]
        if op != "number" and terms[position]:
            known = [*[values[k] for k in operands], values[position], gradient(position)]
            found = BINARY[op][1](*known) if op in BINARY else [UNARY[op][1](m, *known)]
            for k, term in zip(operands, found):
                terms[k].append(rounded(term))
    return np.stack([values[-1], *map(gradient, range(N_INPUTS))])


class Arrays:
    """NumPy in one dtype."""

    def __init__(self, dtype):
        self.mixing, self.number = np.array(MIXING, dtype), np.dtype(dtype).type

    def __getattr__(self, name):
        functions = {"sigmoid": scipy.special.expit, "softplus": lambda a: np.logaddexp(a, 0)}
        return functions.get(name) or getattr(np, name)

    def total(self, a):
        return a + a[:, ::-1]

    def mean(self, a):
        return self.total(a) / 2

    def product(self, a):
        return a * a[:, ::-1]


class Graphs:
    """graphc. A reduction is repeated to make a matrix again."""

    def __init__(self, dtype):
        self.mixing, self.number = np.array(MIXING, dtype), lambda number: number

    def __getattr__(self, name):
        return getattr(T, name)

    def total(self, a):
        return a.sum(1, keepdims=True)[:, [0] * COLUMNS]

    def mean(self, a):
        return a.mean(1, keepdims=True)[:, [0] * COLUMNS]

    def product(self, a):
        return a.prod(1, keepdims=True)[:, [0] * COLUMNS]


class Exact(Arrays):
    """Arrays of mpmath's numbers. What is not real, or has no end, is nan."""

    def __init__(self):
        self.mixing, self.number = np.array(MIXING, object), mp.mpf

    def __getattr__(self, name):
        def function(x):
            is_endless = name in ("exp", "expm1", "cosh", "sinh") and abs(x) > 1e5
            if is_endless and name != "cosh" and name != "sinh" and x < 0:
                return getattr(mp, name)(-1e5)
            y = mp.nan if is_endless else getattr(mp, name)(x)
            return y if isinstance(y, mp.mpf) else mp.nan

        if name == "sigmoid":
            return lambda a: 1 / (1 + self.exp(-a))
        if name == "softplus":
            return lambda a: np.maximum(a, 0) + self.log1p(self.exp(-abs(a)))
        return np.frompyfunc(function, 1, 1)


def in_mpmath(row):
    return [np.array([[mp.mpf(float(x)) for x in part]], object) for part in row]


def exactly(steps, row, *options):
    """Return the value and the gradients for one row of the inputs, or nan."""
    try:
        return value_and_gradients(Exact(), steps, in_mpmath(row), *options)[:, 0].astype(float)
    except ZeroDivisionError:
        return np.full((1 + N_INPUTS, COLUMNS), np.nan)


def underflows(steps, row, dtype):
    """Say whether the exact result of any step is too small for the dtype."""
    sizes = np.abs(np.broadcast_arrays(*forward(Exact(), steps, in_mpmath(row))))
    return any(0 < size < float(np.finfo(dtype).tiny) for size in sizes.flat)


def errors(got, exact, dtype):
    """Relative errors. Below the range in which a device must keep all digits, they are absolute."""
    limits = np.finfo(dtype)
    with np.errstate(all="ignore"):
        return np.nan_to_num(
            abs(got - exact) / (abs(exact) + float(limits.tiny / limits.eps)), nan=np.inf
        )


def is_luck(steps, row, exact, dtype):
    """Say where the formula would be wrong with other roundings, or another order of a gradient's sum."""
    bits, worst = np.finfo(dtype).nmant + 1, np.zeros(exact.shape)
    for salt in range(6):

        def rounded(x, salt=salt):
            with mp.workprec(bits):
                near = +x
            # Equal values stay equal in any arithmetic, but not those that only round alike.
            noise = random.Random(f"{salt}{abs(x)}").uniform(-1, 1)
            return x if near == x else near * (1 + mp.ldexp(noise, 1 - bits))

        other = exactly(steps, row, np.frompyfunc(rounded, 1, 1), (-1) ** salt)
        worst = np.maximum(worst, errors(other, exact, dtype))
    return worst > TOLERANCE[dtype] / 30


def random_inputs(source, dtype):
    def row():
        # Few distinct magnitudes to a row, so that they meet and cancel.
        pool = [*source.sample(SPECIAL[dtype], 2), source.uniform(0, 3), source.uniform(0, 90)]
        return [source.choice(pool) * source.choice([1, 1, -1]) for _ in range(N_INPUTS * COLUMNS)]

    return np.array([row() for _ in range(ROWS)], dtype).reshape(ROWS, N_INPUTS, COLUMNS)


def losses(seed, mode):
    """Describe each result of a random formula that NumPy has right and the compiled one has not."""
    source, dtype = random.Random(seed), ("float32", "float64")[seed % 2]
    steps, rows = random_formula(source), random_inputs(source, dtype)
    variables, arrays = [T.matrix(n, dtype) for n in "xyz"], list(rows.swapaxes(0, 1))
    y = forward(Graphs(dtype), steps, variables)[-1]
    gradients = graphc.grad(y.sum(), variables, disconnected_inputs="ignore")
    compiled = graphc.function(variables, [y, *gradients], mode=mode, on_unused_input="ignore")
    with np.errstate(all="ignore"):
        got, plain = np.stack(compiled(*arrays)), value_and_gradients(Arrays(dtype), steps, arrays)
    # Where the two agree closely, either both are right or NumPy is not.
    is_suspect = np.isfinite(plain) & (errors(got, plain, dtype) > TOLERANCE[dtype] / 2)
    found = []
    with mp.workprec(400 if dtype == "float32" else 2500):
        for k in np.flatnonzero(is_suspect.any((0, 2))):
            exact = exactly(steps, rows[k])
            is_lost = errors(got[:, k], exact, dtype) > TOLERANCE[dtype]
            is_lost &= abs(exact) < np.finfo(dtype).max / 16  # a step may round up to inf
            if is_lost.any() and underflows(
                steps, rows[k], dtype
            ):  # the gradient of a spoilt value
                is_lost[1:] &= (errors(plain[0, k], exact[0], dtype) < TOLERANCE[dtype]).all()
            is_lost &= np.isfinite(exact[0] + plain[0, k])  # or there is nothing to differentiate
            is_lost &= errors(plain[:, k], exact, dtype) < TOLERANCE[dtype] / 30
            if (
                is_lost.any()
                and (is_lost := is_lost & ~is_luck(steps, rows[k], exact, dtype)).any()
            ):
                part, column = np.argwhere(is_lost)[0]
                found.append(
                    f"seed {seed}: {dtype} {text_of(steps)} at {rows[k].tolist()}: "
                    f"{['value', 'd/dx', 'd/dy', 'd/dz'][part]}[{column}] is "
                    f"{got[part, k, column]}, and in NumPy {plain[part, k, column]}"
                )
    return found


if __name__ == "__main__":
    mode, first, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    graphc.config.cache_megabytes, failed = 0, 0
    for seed in range(first, first + count):
        if found := losses(seed, mode):
            failed += 1
            print(found[0], flush=True)
    print(f"{count} formulas, {failed} with a loss")
    sys.exit(bool(failed))
