"""Time every array function and its gradient beside NumPy or JAX, and list what is under half.

NumPy has no gradients, so one is allowed a few times NumPy's time for the value; and as NumPy
returns views where graphc must copy, its views are copied too. The time of a call that does next to
nothing is added to NumPy's. With --jax, there are no such allowances, but the run is far longer.
"""

import argparse
import ast
import functools
import itertools
import time
import warnings

import numpy as np
import scipy.linalg
import scipy.special

import graphc
import graphc.tensor as T
from benchmarks.sweep_cases import CASES, NO_GRADIENT, SIZES, arrays

FORMS = ("value", "gradient", "loop", "loop-gradient")
STEPS = {"small": 100, "large": 3}
GRADIENT_COST = 4
"""Reverse mode needs at most about so many times the operations of the value."""
_NUDGE = 1e-30
"""So much of each step's result goes into the next one's operands, so that no work can be hoisted."""


def listed(results):
    return list(results) if isinstance(results, (list, tuple)) else [results]


def in_form(system, formula, form, steps):
    """Return the function of the operands that is timed. A gradient is for all that are floats."""

    def total(*operands):
        return sum((y * y).sum() for y in listed(formula(*operands)))

    def looped(*operands):
        def step(state):
            nudged = [x + state.astype(x.dtype) for x in operands]
            return _NUDGE * sum((np.float64(1) * y).sum() for y in listed(formula(*nudged)))

        return system.iterate(step, steps)

    if "gradient" in form:
        return system.differentiate(looped if "loop" in form else total)
    return looped if form == "loop" else formula


def _variable_for(x):
    return T.tensor(dtype=x.dtype.name, shape=(None,) * x.ndim)


class Graphc:
    names = {"X": T, "S": T.special, "F": graphc.fft}

    def iterate(self, step, steps):
        return graphc.scan(step, None, np.zeros(()), n_steps=steps)[0][-1]

    def differentiate(self, cost):
        def gradient(*operands):
            floats = [x for x in operands if x.dtype == "float64"]
            return graphc.grad(cost(*operands), floats, disconnected_inputs="ignore")

        return gradient

    def prepare(self, function, values):
        inputs = [*map(_variable_for, values)]
        compiled = graphc.function(inputs, listed(function(*inputs)), on_unused_input="ignore")
        return functools.partial(compiled, *values)


def _numpy_update(how, x, index, y):
    x = x.copy()
    if how == "set":
        x[index] = y
    else:
        {"add": np.add, "max": np.maximum}[how].at(x, index, y)
    return x


def _numpy_correlate(images, filters):
    windows = np.lib.stride_tricks.sliding_window_view(images, filters.shape[2:], (2, 3))
    return np.einsum("bcijuv,fcuv->bfij", windows, filters, optimize=True)


class NumPy:
    names = {
        "X": np,
        "S": scipy.special,
        "L": scipy.linalg,
        "F": np.fft,
        "update": _numpy_update,
        "correlate": _numpy_correlate,
    }

    def iterate(self, step, steps):
        return functools.reduce(lambda state, _: step(state), range(steps), np.float64(0))

    def differentiate(self, cost):
        return cost

    def prepare(self, function, values):
        def call():
            results = map(np.asarray, listed(function(*values)))
            return [y if y.flags.owndata and y is not values[0] else y.copy("K") for y in results]

        return call


class Jax:
    def __init__(self):
        import jax

        jax.config.update("jax_enable_x64", True)
        self.jax = jax
        self.names = {
            "X": jax.numpy,
            "S": jax.scipy.special,
            "L": jax.scipy.linalg,
            "F": jax.numpy.fft,
            "update": lambda how, x, index, y: getattr(x.at[index], how)(y),
            "correlate": lambda x, filters: jax.lax.conv(x, filters, (1, 1), "VALID"),
        }

    def iterate(self, step, steps):
        return self.jax.lax.fori_loop(0, steps, lambda _, state: step(state), np.zeros(()))

    def differentiate(self, cost):
        def gradient(*operands):
            floats = [k for k, x in enumerate(operands) if x.dtype == "float64"]
            return self.jax.grad(cost, floats)(*operands)

        return gradient

    def prepare(self, function, values):
        compiled, given = self.jax.jit(function), [*map(self.jax.numpy.array, values)]
        return lambda: self.jax.block_until_ready(listed(compiled(*given)))


def parsed(system, text, size):
    """Return a formula as a function, and the arrays that it names."""
    tree = ast.parse(text.strip(), mode="eval")
    read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    operands = {name: x for name, x in arrays(size).items() if name in read}
    source = f"lambda {', '.join(operands)}: {text}"
    return eval(source, system.names | {"np": np, "SIDE": SIZES[size][0]}), [*operands.values()]


def prepared(system, text, size, form):
    formula, values = parsed(system, text, size)
    return system.prepare(in_form(system, formula, form, STEPS[size]), values)


def least_seconds(call, budget=0.004):
    times, deadline = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < deadline:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def compare(name, size, form, peer, overhead):
    """Return graphc's seconds and the peer's, or ``None`` if either cannot run the case."""
    ours, *theirs = CASES[name].split("=>")
    try:
        other = prepared(peer, (theirs or [ours])[0], size, form)
        expected = other()
    except (AttributeError, NotImplementedError, TypeError, ValueError):
        if isinstance(peer, NumPy):
            raise
        return None  # JAX lacks the function, its gradient, or shapes that depend on data
    call = prepared(Graphc(), ours, size, form)
    results, is_alike = call(), isinstance(peer, Jax) or "gradient" not in form
    for result, wanted in zip(results, expected, strict=True) if is_alike else ():
        if not np.allclose(result, wanted, 1e-6, 1e-6 * np.abs(np.asarray(wanted, float)).max()):
            raise ValueError("the results differ")
    seconds = (
        least_seconds(call),
        least_seconds(other) * (1 if is_alike else GRADIENT_COST) + overhead,
    )
    if seconds[0] > 2 * seconds[1]:  # a busy machine must not make a finding
        return min(seconds[0], least_seconds(call, 0.05)), seconds[1]
    return seconds


def is_differentiable(name):
    """Say whether a case maps floats to floats, by ops that have a gradient."""
    formula, values = parsed(Graphc(), CASES[name].split("=>")[0], "small")
    results = listed(formula(*map(_variable_for, values)))
    has_floats = any(x.dtype == "float64" for x in values)
    return has_floats and all("float" in y.dtype for y in results) and name not in NO_GRADIENT


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", help="functions; default: all")
    parser.add_argument("--jax", action="store_true", help="the peer is JAX, and not NumPy")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--under", type=float, default=0.5, help="list what is under this speed")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"no case is named {', '.join(sorted(unknown))}; they are {' '.join(CASES)}")
    warnings.simplefilter("ignore")
    peer, idle = Jax() if options.jax else NumPy(), prepared(Graphc(), "-r", "small", "value")
    overhead, count, failures = 0 if options.jax else least_seconds(idle), 0, []
    print(
        "| function | size | form | graphc, us | peer, us | speed |\n"
        + "| --- " * 3
        + "| --: " * 3
        + "|"
    )
    for name in options.names or CASES:
        forms = [
            form for form in options.forms if "gradient" not in form or is_differentiable(name)
        ]
        for size, form in itertools.product(options.sizes, forms):
            try:
                seconds = compare(name, size, form, peer, overhead)
            except Exception as error:
                failures.append(f"{name}, {size} {form}: {type(error).__name__}: {error}")
                continue
            count += seconds is not None
            if seconds and (speed := seconds[1] / seconds[0]) < options.under:
                cells = name, size, form, *[f"{x * 1e6:,.0f}" for x in seconds], f"{speed:.2f}"
                print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\n{count} comparisons.")
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
