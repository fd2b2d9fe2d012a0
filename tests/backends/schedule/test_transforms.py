"""Each transform by itself, or after those that it builds on, against the unscheduled nest."""

import dataclasses

import numpy as np
import pytest

from graphc import scalar
from graphc.backends import registry
from graphc.backends.device import Devices
from graphc.backends.driver.executable import Executable
from graphc.backends.ir.dtypes import FLOAT32, FLOAT64
from graphc.backends.ir.kernel.nodes import LANE, Literal, LoopKind, Pointer, ValueType, Var
from graphc.backends.ir.kernel.printer import kernel_text
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.failures import Failure, out_of_range
from graphc.backends.ir.program.rewriting import bound
from graphc.backends.ir.program.steps import Launch, Program
from graphc.backends.ir.sizes import SizeTable
from graphc.backends.lower.arguments import argument_view
from graphc.backends.schedule.nest import nest_of
from graphc.backends.schedule.signature import scalars_of, signature_of
from graphc.backends.schedule.transforms.base import apply_all
from graphc.backends.schedule.transforms.caches import FetchAhead, FetchInRuns, FetchLater, Stream
from graphc.backends.schedule.transforms.calls import Outline
from graphc.backends.schedule.transforms.compensation import Compensate
from graphc.backends.schedule.transforms.expansion import Expand
from graphc.backends.schedule.transforms.groups import GroupReduce
from graphc.backends.schedule.transforms.loops import Parallelize, Reorder, Split, Unroll
from graphc.backends.schedule.transforms.placement import Hoist, Prune, Stage
from graphc.backends.schedule.transforms.totals import KeepInRegisters, Privatize
from graphc.backends.schedule.transforms.vectors import Tail, Vectorize
from graphc.backends.schedule.unscheduled import unscheduled
from graphc.scalar.fused import Lookup, Reduce

ROWS, COLUMNS = 7, 21
i0, i1, tile = Var("i0"), Var("i1"), Var("tile")
X, OUT = Pointer("p0", FLOAT32), Pointer("p2", FLOAT32)


def total(x, axis):
    return Reduce(scalar.add, (axis,), "float32", "float64")(x)


def scaled(x, y):
    return x * scalar.exp(y) + x


def normalized(x, y):
    powers = scalar.exp(x + y)
    return powers / total(powers, 1)


@dataclasses.dataclass
class Case:
    """A loop over a matrix and a column, and NumPy's form of it."""

    formula: object
    reference: object
    row: tuple = ()
    shape: tuple = (ROWS, COLUMNS)
    dtype: str = "float32"
    in_place: bool = False


ELEMENTWISE = Case(scaled, lambda x, y: x * np.exp(y) + x)
IN_PLACE = dataclasses.replace(ELEMENTWISE, in_place=True)
SOFTMAX = Case(normalized, lambda x, y: np.exp(x) / np.exp(x).sum(1, keepdims=True), row=(1,))
ROW_SUMS = Case(lambda x, y: total(x + y, 1), lambda x, y: (x + y).sum(1)[:, None], (1,), (ROWS, 1))
PARTIAL_SUMS = dataclasses.replace(ROW_SUMS, row=(), dtype="float64")


@pytest.fixture(params=["native", "opencl"])
def devices(request):
    if request.param == "native":
        return Devices(registry.host())
    return Devices(registry.host(), request.getfixturevalue("device"), offloads=True)


@pytest.fixture
def launch(devices):
    """Run a loop's nest after some transforms, and return the kernel as those left it."""

    def launch(shape, body, arrays, row, transforms, groups=1, group_size=1):
        sizes = SizeTable()
        given = tuple(argument_view(sizes, k, x) for k, x in enumerate(arrays))
        views = bound(Program(given, (), (), sizes)).arguments
        result = views[0] if arrays[-1] is arrays[0] else views[-1]
        result = result[..., 0] if result.ndim > len(shape) else result  # the first of its copies
        nest = nest_of(Loop(shape, body, tuple(views[: body.nin]), (result,)))
        signature = signature_of(nest, frozenset(row))
        shaped = apply_all(unscheduled(signature), transforms)
        kernel, scalars = apply_all(shaped, [Expand()]), scalars_of(nest, signature)
        pointed = {access.pointer: view for access, view in zip(signature.accesses, nest.views)}
        given = tuple(map(pointed.get, kernel.pointers)), tuple(map(scalars.get, kernel.scalars))
        step = Launch(None, kernel, *given, groups, group_size, 0, (Failure(out_of_range, ()),))
        program = Program(tuple(views), (step,), (), sizes)
        Executable(program, devices).runner({})(*arrays)
        return shaped

    return launch


@pytest.fixture
def check(launch, rng):
    x, y = rng.random((ROWS, COLUMNS), "float32"), rng.random((ROWS, 1), "float32")

    def run(case, transforms, copies=1, **sizes):
        own, room = x.copy(), np.zeros((*case.shape, copies), case.dtype)
        arrays = [own, y, own if case.in_place else room]
        body = body_of(case.formula, "float32", "float32")
        kernel = launch((ROWS, COLUMNS), body, arrays, case.row, transforms, **sizes)
        return kernel, own if case.in_place else room.sum(-1)

    def check(case, *transforms, **options):
        """The last transform must change the kernel, and none may change the result."""
        plain, expected = run(case, [])
        np.testing.assert_allclose(expected, case.reference(x, y), 1e-5)
        kernel, got = run(case, transforms, **options)
        np.testing.assert_allclose(got, expected, 2e-7)
        assert kernel.body != apply_all(plain, transforms[:-1]).body
        return kernel_text(kernel)

    return check


@pytest.mark.parametrize("case", [ELEMENTWISE, SOFTMAX], ids=["elementwise", "softmax"])
@pytest.mark.parametrize(
    "transform",
    [
        Split(i0, tile, Literal(3)),
        Split(i1, tile, Literal(4), Literal(3)),
        Hoist(),
        Outline(),
        Vectorize(i0, 4),
        Vectorize(i0, 4, Tail.REPEATED),
        Vectorize(i1, 8),
        Vectorize(i1, 8, Tail.MASKED),
        Vectorize(i1, 8, Tail.MERGED),
    ],
    ids=str,
)
def test_alone(transform, case, check):
    check(case, transform)


def test_reorder(check):
    text = check(ELEMENTWISE, Reorder((i1, i0)))
    assert text.index("for i1") < text.index("for i0")


def test_loops_with_work_between_them_cannot_be_reordered(check):
    with pytest.raises(ValueError, match="not directly nested"):
        check(SOFTMAX, Reorder((i1, i0)))


@pytest.mark.parametrize("groups", [1, 5, 200])
def test_parallelize(groups, check):
    check(IN_PLACE, Parallelize((i0, i1)), groups=groups)


def test_unroll(check):
    check(ELEMENTWISE, Split(i1, tile, Literal(7), Literal(3)), Unroll(tile))


def test_hoist_computes_a_row_s_value_once(check):
    text = check(ELEMENTWISE, Hoist())
    assert text.index("exp(") < text.index("for i1")


@pytest.mark.parametrize("tail", [Tail.MASKED, Tail.MERGED, Tail.SHORT])
def test_a_tail_changes_no_element_twice(tail, check):
    check(IN_PLACE, Vectorize(i1, 16, tail))


@pytest.mark.parametrize("case", [IN_PLACE, ROW_SUMS], ids=["in place", "sum"])
def test_the_check_finds_a_tail_that_does(case, check):
    with pytest.raises(AssertionError, match="Mismatched"):
        check(case, Vectorize(i1, 16, Tail.REPEATED))


def test_stage_and_prune(check):
    stage = Stage(Var("v3", ValueType(FLOAT32)), OUT)
    assert check(SOFTMAX, stage).count("exp(") == 1
    assert check(SOFTMAX, stage, Prune()).count("p0[i0") == 1


def test_keep_in_registers(check):
    text = check(PARTIAL_SUMS, KeepInRegisters())
    assert "\n      total0 add=" in text and "\n    p2[i0] add= total0" in text


@pytest.mark.parametrize(
    "transforms",
    [
        [Split(i1, tile, Literal(6)), Privatize(Pointer("p2", FLOAT64), tile, Literal(1))],
        [Privatize(Pointer("p2", FLOAT64), LANE, Literal(1)), Vectorize(i1, 4)],
    ],
    ids=["tiles", "lanes"],
)
def test_privatize(transforms, check):
    check(PARTIAL_SUMS, *transforms, copies=4)


@pytest.mark.parametrize(
    "transform",
    [
        FetchAhead((X,), 64, 4096),
        FetchLater((X, OUT), 64, i0, Literal(2)),
        FetchInRuns((X,), 64, 1 << 15, 4),
        Stream(Literal(0)),
        Stream(Literal(1)),
    ],
    ids=str,
)
def test_hints_to_the_cache(transform, check):
    check(ELEMENTWISE, Vectorize(i1, 4, Tail.REPEATED), transform)


@pytest.mark.parametrize("case", [SOFTMAX, ROW_SUMS], ids=["softmax", "sum"])
@pytest.mark.parametrize("devices", ["opencl"], indirect=True)
def test_share(case, check):
    teams = Parallelize((i0,), LoopKind.GROUP), Vectorize(i1, 2), GroupReduce(4)
    check(case, *teams, groups=ROWS, group_size=4)


@pytest.mark.parametrize("before", [[], [Vectorize(i1, 4, Tail.MASKED)]], ids=len)
def test_compensate(before, launch):
    terms, out = np.tile(np.float32([2**25, 1, 1, 1, -(2**25), 1]), (3, 5)), np.zeros((3, 1), "f")
    terms[1, 7], body = np.inf, body_of(lambda x: total(x, 1), "float32")
    kernel = launch(terms.shape, body, [terms, out], (1,), [*before, Expand(), Compensate()])
    assert out.ravel().tolist() == [20, np.inf, 20] and "float64" not in kernel_text(kernel)


@pytest.mark.parametrize("before", [[], [Vectorize(i0, 4)]], ids=len)
def test_expand_checks_indices(before, launch):
    table, out = np.arange(10.0, 15)[:, None], np.zeros(6)
    body = body_of(Lookup(), "float64", "int64")
    launch((6,), body, [table, np.array([0, 4, -1, -5, 2, 3]), out], (), before)
    assert out.tolist() == [10, 14, 14, 10, 12, 13]
    for bad in (5, -6):
        with pytest.raises(IndexError):
            launch((6,), body, [table, np.array([0, 0, 0, 0, 0, bad]), out], (), before)
