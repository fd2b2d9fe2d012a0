import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends.ir.program.counters import Counter, Phase
from graphc.backends.ir.program.steps import Branch, HandOver, Program, Repeat, Transfer
from graphc.backends.ir.program.storage import row_at
from graphc.backends.ir.program.verifier import verify_program
from graphc.backends.ir.sizes import SizeTable
from graphc.backends.ir.verification import MalformedIR
from graphc.backends.lower.builder import Plan

PLAN, STEP = Plan({}), Counter()
ONES, FLAG = PLAN.constant(np.ones(3)), PLAN.constant(True)
ROW, ROWS = PLAN.allocate([3], "float64"), PLAN.allocate([4, 3], "float64")
FILL = HandOver(None, ROW, ONES)


def filling(count):
    return HandOver(None, row_at(ROWS, Phase(STEP, count)), ONES)


FLAWS = {
    "outside its storage": [Repeat(None, STEP, 5, (filling(5),))],
    "has no loop": [filling(4)],
    "before it is written": [Branch(None, FLAG, (FILL,), ()), HandOver(None, ROWS[0], ROW)],
    "constant is written": [HandOver(None, ONES, ONES)],
    "crosses nothing": [Transfer(None, ROW, ONES)],
    "shapes of a copy": [HandOver(None, ROWS, ONES)],
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_verifier_finds(flaw):
    sound = Repeat(None, STEP, 4, (filling(4),)), Branch(None, FLAG, (FILL,), (FILL,))
    verify_program(Program((), sound, (ROW, ROWS), SizeTable()))
    with pytest.raises(MalformedIR, match=flaw):
        verify_program(Program((), tuple(FLAWS[flaw]), (), SizeTable()))


def test_the_printed_form():
    x, w = T.dvector(), T.dmatrix()
    f = graphc.function([x, w], x[1:] @ w)
    assert f.program_ir() == f.kernel_ir() == ""
    f(np.ones(4), np.ones((3, 5)))
    lines = f.program_ir(guards=True).splitlines()
    assert lines[0] == "program(a0:float64[n0 by 1], a1:float64[n1 by n2, n2 by 1]):"
    assert {"  n2 = a1.shape[1]", "  guard n0 <= 1 is False"} <= set(lines)
    assert lines[-2].startswith("  launch k0(a0:float64[") and "from min(1, n0)]" in lines[-2]
    assert lines[-1] == "  return t0:float64[n2 by 1]"
