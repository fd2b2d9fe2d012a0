import dataclasses

import pytest

import graphc
from graphc.backends.ir.dtypes import FLOAT32, FLOAT64
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import broadcast, convert, count_up, load
from graphc.backends.ir.kernel.printer import kernel_text
from graphc.backends.ir.kernel.verifier import verify_kernel
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.ir.verification import MalformedIR
from graphc.backends.schedule.transforms.base import Transform, apply_all

FLOAT = ir.ValueType(FLOAT32)
P, i, n = ir.Pointer("p", FLOAT32), ir.Var("i"), ir.Var("n")
x, total = ir.Var("x", FLOAT), ir.Var("total", FLOAT)
SUM = (
    ir.Declare(total, ir.literal(0, FLOAT)),
    count_up(i, n, (ir.Let(x, load(P, 2 * i + 1)), ir.Accumulate(total, "add", (x - 0.5) * x))),
    ir.Store(load(P, 0), total),
)


def kernel(*body):
    return ir.Kernel((P,), (n,), body)


def test_the_printed_form():
    assert kernel_text(with_parameters(ir.Kernel((), (), SUM))).splitlines() == [
        "kernel k(p: float32[], n):",
        "  var total: float32 = 0.0",
        "  for i in 0 .. n:",
        "    let x: float32 = p[2 * i + 1]",
        "    total add= (x - 0.5) * x",
        "  p[0] = total",
    ]


FLAWS = {
    "is not defined": [count_up(i, n, (ir.Let(x, load(P, i)),)), ir.Store(load(P, 0), x)],
    "defined twice": [ir.Let(x, load(P, 0)), count_up(i, n, (ir.Let(x, load(P, i)),))],
    "cannot be assigned": [ir.Let(x, load(P, 0)), ir.Assign(x, x)],
    "add cannot take": [ir.Let(x, ir.Operation("add", (load(P, 0), n), FLOAT))],
    "mul cannot take": [ir.Let(x, load(P, 0) * broadcast(load(P, 0), 4))],
    "expected": [ir.Store(load(P, 0), convert(load(P, 0), FLOAT64))],
    "q is not": [ir.Let(x, load(ir.Pointer("q", FLOAT32), 0))],
    "barrier": [ir.If(ir.LOCAL_ID < 3, (ir.Barrier(),))],
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_verifier_finds(flaw):
    with pytest.raises(MalformedIR, match=flaw):
        verify_kernel(kernel(*FLAWS[flaw]))


def test_a_total_is_well_formed_but_not_finished():
    verify_kernel(kernel(*SUM))
    with pytest.raises(MalformedIR, match="unfinished"):
        verify_kernel(kernel(*SUM), is_finished=True)


def test_the_transform_that_breaks_a_kernel_is_named():
    @dataclasses.dataclass(frozen=True)
    class DropFirst(Transform):
        def rewritten(self, body):
            return body[1:]

    assert graphc.config.verify_ir
    with pytest.raises(MalformedIR) as caught:
        apply_all(kernel(*SUM), [DropFirst()])
    assert caught.value.__notes__[-1] == "after: DropFirst()"
