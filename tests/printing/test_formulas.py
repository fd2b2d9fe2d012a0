import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.printing import debugprint


def tangled(x, y):
    z = x
    for k in range(1, 9):
        z = T.sin(z) - (y - k) / (x * (y + 2)) - (-y) ** 2 + T.cos(-(z + x)) ** 2
    return z


@pytest.mark.parametrize("results", [lambda z: [z], lambda z: [z, T.exp(z)]])
def test_a_long_formula_is_printed_once_and_means_what_runs(results):
    x, y = T.dvectors("x", "y")
    f = graphc.function([x, y], results(tangled(x, y)))
    tree, formula = debugprint(f, file="str").split("\nComposite#0:\n")
    assert "Composite#0" in tree
    assert "sin" not in tree
    assert max(map(len, (tree + formula).splitlines())) <= 80

    values = {"x": np.array([0.5, 2.0]), "y": np.array([1.5, -3.0])}
    (node,) = f.maker.fgraph.toposort()
    names = {f"i{k}": values[v.name] for k, v in enumerate(node.inputs)}
    names |= {"sin": np.sin, "cos": np.cos, "exp": np.exp, "sqr": np.square}
    exec(f"if True:\n{formula}", names)
    for variable, expected in zip(f.maker.fgraph.outputs, f(**values)):
        np.testing.assert_allclose(names[f"out{variable.index}"], expected)


def test_a_formula_with_two_results_is_printed_once():
    x = y = T.dvector("x")
    for k in range(2, 30):
        y = T.sin(y) * k + x
    text = debugprint(graphc.function([x], [y, T.cos(y)]), file="str")
    assert (text.count("sin("), text.count("{Composite#0}")) == (28, 2)
    assert max(map(len, text.splitlines())) <= 80
