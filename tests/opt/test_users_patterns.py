"""``check_rule`` and ``function`` match a user's pattern in the same graphs."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.opt import rule, unregister, wildcard
from graphc.testing import check_rule

A, B = wildcard("a", 2), wildcard("b", 2)
CASES = {
    "as written": (T.trace(A @ B), "canonicalize", lambda a, b: T.trace(a @ b), True),
    "after others": (T.sin(-A) * B, "canonicalize", lambda a, b: T.sin((-a).T.T) * b, True),
    "too late": (T.trace(A @ B), "specialize", lambda a, b: T.trace(a @ b), False),
}


@pytest.mark.parametrize("case", CASES)
def test_they_agree(case):
    pattern, stage, example, fires = CASES[case]

    @rule(pattern, stage=stage, tags="mine")
    def mine(a, b):
        return (a * b.T).sum() if pattern.ndim == 0 else -T.sin(a) * b

    try:
        x, y = T.dmatrices("x", "y")
        f = graphc.function([x, y], example(x, y), graphc.Mode("numpy").including("mine"))
        assert any(name == "mine" for name, _ in f.linked.log.fired) == fires
        values = {x: np.arange(4.0).reshape(2, 2), y: np.tri(2)}
        np.testing.assert_allclose(f(*values.values()), example(x, y).eval(values))
        if fires:
            check_rule(mine, example)
        else:
            with pytest.raises(AssertionError, match="does not fire"):
                check_rule(mine)
    finally:
        unregister("mine")
