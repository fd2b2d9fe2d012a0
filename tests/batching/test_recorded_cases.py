"""Each recorded case with floating-point inputs gives the same results batched as looped.

The suite maps all of a case's floating-point inputs, and interprets the graphs. To also map each
input by itself, and to compile: ``python -m tests.batching.test_recorded_cases MODE``.
"""

import functools
import sys
from pathlib import Path

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.graph.interpreter import evaluate
from graphc.graph.traversal import graph_inputs
from tests.recorded.runner import (
    INPUTS,
    RELATIVE_TOLERANCE,
    Library,
    agreement,
    load_cases,
    names_in,
    spread,
)

LIBRARY = Library("graphc")
SCALES = (1, 0.875, 0.625)


def floats_of(case):
    return [n for n in names_in(case["src"]) if n in INPUTS and INPUTS[n].value.dtype.kind == "f"]


CASES = [
    case
    for case in load_cases(Path(__file__).parents[1] / "recorded" / "cases")
    if "outputs" in case and floats_of(case)
]


def runner(inputs, outputs, mode):
    if mode is None and set(inputs) >= {x for x in graph_inputs(outputs) if not hasattr(x, "data")}:
        return lambda *values: evaluate(inputs, outputs, values)
    return graphc.function(inputs, outputs, mode=mode or "NUMPY", on_unused_input="ignore")


def compare(case, names, mode=None):
    """Compare values, gradients that are batched, and gradients of the batch."""
    with LIBRARY.float_x(case["floatX"]):
        inputs, outputs = LIBRARY.build(case["src"])
        batches = {
            n: T.TensorType(inputs[n].dtype, [False, *inputs[n].broadcastable])() for n in names
        }
        wrt = [n for n in names if n in case.get("grads", {})]

        def with_gradients(values, variables):
            cost = sum(T.sin(y).sum() for y in values[: len(outputs)] if y.dtype[0] == "f")
            return (
                values + graphc.grad(cost, [variables[n] for n in wrt], None, "ignore")
                if wrt
                else values
            )

        looped = with_gradients(outputs, inputs)
        twins = graphc.vmap(lambda xs: graphc.clone(looped, [(inputs[n], xs[n]) for n in names]))(
            batches
        )
        batched = with_gradients(twins, batches)
        values = {n: INPUTS[n].value for n in inputs}
        scaled = [values | {n: np.asarray(values[n] * scale) for n in names} for scale in SCALES]
        one = runner(list(inputs.values()), looped, mode)
        expected = list(zip(*[one(*example.values()) for example in scaled]))
        stacked = values | {n: np.stack([example[n] for example in scaled]) for n in names}
        every = functools.partial(
            runner(list((inputs | batches).values()), batched, mode), *stacked.values()
        )
        if any(len({np.shape(y) for y in column}) > 1 for column in expected):
            with pytest.raises(ValueError, match="changed its shape"):
                every()
            return
        for got, column in zip(every(), expected + expected[len(outputs) :], strict=True):
            want = np.stack(column)
            assert (got.dtype, got.shape) == (want.dtype, want.shape), case["src"]
            assert agreement(got, want, RELATIVE_TOLERANCE[case["precision"]]).all(), case["src"]


@pytest.mark.parametrize("group", sorted({case["group"] for case in CASES}))
def test_every_case(group):
    for case in CASES:
        if case["group"] == group:
            compare(case, floats_of(case))


@pytest.mark.parametrize("case", spread(CASES, 8), ids=lambda case: case["id"])
def test_a_compiled_sample_with_one_input_mapped(case):
    compare(case, floats_of(case)[-1:], "FAST_RUN")


if __name__ == "__main__":
    failed = 0
    for case in CASES:
        every = floats_of(case)
        for names in [every, *[[name] for name in every if len(every) > 1]]:
            try:
                compare(case, names, sys.argv[1])
            except Exception as error:
                failed += 1
                print(f"{names} in {case['src']}: {error!r}"[:400])
    print(f"{len(CASES)} cases, {failed} failures")
    sys.exit(bool(failed))
