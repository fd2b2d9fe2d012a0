"""What programs at full size ask of a large GPU. They are planned, and never run."""

import dataclasses

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from benchmarks.budgets import LARGE_GPU, budget_of, workload_budget
from benchmarks.workloads import WORKLOADS

FEWEST_GROUPS, MOST_SERIAL_WORK = 256, 1024
LAUNCHES = {
    "polynomial": 1, "power10": 1, "bias_gelu": 1, "logbeta": 1, "black_scholes": 1,
    "sum_squares": 2, "column_squares": 2, "softmax": 1, "layernorm_grad": 3, "adam": 1,
    "pairwise": 1, "stencil": 1, "tiny_add": 1, "hierarchical_logp": 2,
    "mlp": 10, "lstm": 4 * 50 + 30, "lenet": 30,
    "small_rnn": 4 * 70 + 30, "kalman": 30, "rk4": 20, "hmc": 30, "hmm": 30, "wave": 4 * 1000 + 30,
    "dense_relu": 2, "attention": 1, "gpt": 75, "resnet": 30, "depthwise": 6, "gp": 120,
    "small_cholesky": 22,
    "recurrence": 1, "mixture": 14, "n_body": 4, "column_statistics": 6, "symmetrize": 1,
    "manhattan": 1, "wider_kalman": 30, "garch": 10, "oscillators": 30,
}  # fmt: skip
TRAFFIC = {
    **{name: 1.1 for name, each in WORKLOADS.items() if each.group == "fusion"},
    "layernorm_grad": 2.1, "mlp": 3, "dense_relu": 2.3, "depthwise": 3.7, "resnet": 42, "lenet": 80,
    "gpt": 40, "attention": 17.1,
}  # fmt: skip
"""Bytes through global memory, over the least that any program moves."""
RECURRENCES = {"recurrence", "garch"}
"""One work-item takes all steps of these loops, as each needs the one before."""

with_and_without_fp64 = pytest.mark.parametrize("fp64", [True, False], ids=["fp64", "no-fp64"])


def assert_fills_the_device(budget, is_single, is_recurrent=False):
    assert budget.fewest_groups is None or budget.fewest_groups >= FEWEST_GROUPS
    assert budget.serial_work <= MOST_SERIAL_WORK or is_recurrent
    assert budget.wide_kernels == 0
    assert budget.double_kernels == 0 or not is_single


@with_and_without_fp64
@pytest.mark.parametrize("name", [x.name for x in WORKLOADS.values() if x.group != "everyday"])
def test_workloads(name, fp64, rng):
    workload = WORKLOADS[name]
    data = workload.data(rng, 1)
    budget = workload_budget(workload, data, fp64)
    is_single = all(x.dtype != "float64" for x in data)
    assert_fills_the_device(budget, is_single or not fp64, name in RECURRENCES)
    assert budget.launches <= LAUNCHES[name]
    if name in TRAFFIC and (fp64 or is_single):
        assert 0.99 <= budget.global_bytes / budget.least_bytes <= TRAFFIC[name]
    if not (fp64 or is_single):  # the host has the float64
        assert budget.waits <= 6
        assert budget.bytes_moved <= 5 * 500 * 500 * 8
    else:
        assert budget.launches > 0
        assert budget.waits == 1
        assert budget.bytes_moved <= budget.bytes_given
    if workload.n_states and workload.needs_grad:
        assert budget.bytes_given == sum(x.nbytes for x in data[workload.n_states :]) + 4


def embedding_gradient(table, tokens):
    return [table - graphc.grad((table[tokens] ** 2).sum(), table)]


def filter_gradient(images, filters):
    return [graphc.grad((T.nnet.conv2d(images, filters) ** 2).sum(), filters)]


def softmax_regression(w, x, labels):
    loss = -T.log(T.nnet.softmax(x @ w))[T.arange(labels.shape[0]), labels].mean()
    return [loss, w - 0.1 * graphc.grad(loss, w)]


def floats(*shape):
    return np.zeros(shape, "float32")


def ints(*shape):
    return np.zeros(shape, "int64")


M = 1 << 22
PROGRAMS = {
    "embedding gradient": (embedding_gradient, floats(50_000, 128), ints(64, 512)),
    "histogram": (lambda x, i: [T.inc_subtensor(x[i], 1)], floats(10), ints(M)),
    "cumulative sum": (lambda x: [x.cumsum()], floats(M)),
    "cumulative sums of a few rows": (lambda x: [x.cumsum(1)], floats(3, M // 4)),
    "cumulative sums of a few columns": (lambda x: [x.cumsum(0)], floats(M // 4, 3)),
    "sort": (lambda x: [T.sort(x), T.argsort(x)], floats(M)),
    "top k": (lambda x: [T.topk(x, 50)], floats(8, M // 8)),
    "full reductions": (lambda x: [x.sum(), x.max(), x.argmax(), x.std()], floats(M)),
    "column sums": (lambda x: [x.sum(0)], floats(4096, 4096)),
    "sums of a few columns": (lambda x: [x.sum(0)], floats(M, 3)),
    "sum of a corner": (lambda x: [x[1:, 1:, 1:, 1:].sum()], floats(40, 40, 40, 40)),
    "one long softmax": (lambda x: [T.nnet.softmax(x)], floats(1, M)),
    "vector by matrix": (lambda v, x: [v @ x], floats(4096), floats(4096, 4096)),
    "matrix by vector": (lambda v, x: [x @ v], floats(4096), floats(4096, 4096)),
    "inner product": (lambda v: [v @ v], floats(M)),
    "deep product": (lambda x: [x.T @ x], floats(M // 16, 16)),
    "filter gradient": (filter_gradient, floats(64, 16, 32, 32), floats(32, 16, 3, 3)),
    "softmax regression": (softmax_regression, floats(784, 10), floats(2048, 784), ints(2048)),
}


@with_and_without_fp64
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_whose_results_are_few_or_depend_on_each_other(name, fp64):
    formula, *data = PROGRAMS[name]
    budget = budget_of(formula, data, machine=dataclasses.replace(LARGE_GPU, fp64=fp64))
    assert_fills_the_device(budget, is_single=True)
    assert budget.fewest_groups and budget.launches <= 25
    assert (budget.waits, budget.bytes_moved) == (1, budget.bytes_given)


def test_the_counts_show_a_schedule_that_would_not_fill_it():
    machine = dataclasses.replace(LARGE_GPU, units=1, has_fast_fp64=True)
    budget = budget_of(lambda x: [x.sum()], [floats(M)], machine=machine)
    assert budget.fewest_groups < FEWEST_GROUPS
    assert budget.serial_work > MOST_SERIAL_WORK
    assert budget.double_kernels


def test_an_array_beyond_32_bits_gets_wide_indices():
    assert budget_of(lambda x: [x[:, None] + x], [np.zeros(1 << 16, "int8")]).wide_kernels == 1
