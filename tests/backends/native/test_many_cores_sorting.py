"""What sorts and selections ask of machines with 16 and 64 cores. Nothing runs."""

import math

import numpy as np
import pytest

import graphc.tensor as T
from graphc.backends.ir.program.steps import HostCall, all_steps
from tests.backends.native.test_many_cores import busy_cores, plan

pytestmark = pytest.mark.parametrize("cores", [16, 64])
SHAPES = [(1, 10_000_000), (1, 2**23 + 1), (3, 3_000_000), (65, 150_000), (10_000, 1_000)]


def launches_of(formula, shape, dtype, cores):
    steps, launches = plan(formula, [np.empty(shape, dtype)], cores)
    assert not any(isinstance(x, HostCall) for x in all_steps(steps))
    assert all(x.groups <= 8 * cores for x, _ in launches)
    return launches


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("formula", [T.sort, T.argsort])
def test_a_sort_keeps_all_cores_busy(formula, dtype, shape, cores):
    launches = launches_of(formula, shape, dtype, cores)
    assert busy_cores(launches) >= 0.8 * cores
    assert len(launches) <= 2 + max(math.ceil(math.log2(8 * cores / shape[0])), 0)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("kept", [10, -10])
def test_a_selection_of_a_few_keeps_most_cores_busy(kept, shape, cores):
    launches = launches_of(lambda x: T.argtopk(x, kept), shape, "float32", cores)
    assert busy_cores(launches) >= 0.75 * cores
    assert len(launches) <= 2


def test_a_selection_of_many_is_not_left_to_one_core(cores):
    launches = launches_of(lambda x: T.argtopk(x, 2_000_000), SHAPES[0], "float32", cores)
    assert busy_cores(launches) >= 0.75 * cores


@pytest.mark.parametrize("formula", [T.argsort, lambda x: T.argtopk(x, 5)], ids=["argsort", "topk"])
def test_a_short_row_wakes_no_thread(formula, cores):
    assert {threads for _, threads in launches_of(formula, (1, 200), "float32", cores)} == {1}
