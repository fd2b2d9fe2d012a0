"""What programs ask of machines with 16 and 64 cores, counted from their plans. Nothing runs."""

import math

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from benchmarks.systems import graphc_namespace
from benchmarks.workloads import WORKLOADS
from graphc.backends.ir.program.durations import threads_of
from graphc.backends.ir.program.rewriting import bound
from graphc.backends.ir.program.steps import Launch, Repeat, all_steps, dispatched
from graphc.backends.lower.segments import lower
from graphc.backends.machine import Place
from graphc.backends.native.processor import COSTS
from graphc.backends.schedule.cpu_products import BLOCKS

pytestmark = pytest.mark.parametrize("cores", [16, 64])


def plan(formula, arrays, cores):
    """Return the steps, and each launch among them with its threads."""
    inputs = [T.tensor(x.dtype.name, [False] * x.ndim) for x in arrays]
    floats = "float32" if arrays[0].dtype == "float32" else "float64"
    with graphc.change_flags(threads=cores, floatX=floats):
        f = graphc.function(inputs, formula(*inputs), "NATIVE", on_unused_input="ignore")
    values = *arrays, *(x.get_value() for x in f.get_shared())
    (programs,), given = f.linked.programs, dict(zip(f.maker.fgraph.inputs, values))
    machines, segment = programs.devices.machines, programs.segment
    program = lower(segment, programs.partition, [given[x] for x in segment.inputs], machines)
    steps = bound(program).steps
    launches = [x for x in all_steps(steps) if isinstance(x, Launch) and not x.blocks]
    return steps, [(x, threads_of(x, machines[Place.HOST])) for x in launches]


def zeros(*shape):
    return np.zeros(shape, "float32")


def balance(launch, threads):
    return launch.groups / (math.ceil(launch.groups / threads) * threads)


def busy_cores(launches):
    taken = sum(x.nanoseconds / (threads * balance(x, threads)) for x, threads in launches)
    return sum(x.nanoseconds for x, _ in launches) / taken


def test_a_launch_gets_the_threads_that_its_work_pays_for(cores):
    counts = []
    for length in (2**k for k in range(12, 25)):
        _, [(launch, threads)] = plan(T.tanh, [zeros(length)], cores)
        assert launch.groups <= 8 * threads
        assert threads == 1 or launch.nanoseconds / threads >= COSTS.threads_nanoseconds / 2
        counts.append(threads)
    assert counts == sorted(counts) and (counts[0], counts[-1]) == (1, cores)
    assert len(set(counts)) >= 4


@pytest.mark.parametrize(
    ("shape", "most_packings"),
    [
        ((4096, 4096, 4096), 1),
        ((2000, 1500, 1700), 1),
        ((1000, 1000, 1000), 1),
        ((64, 4096, 8192), 1),
        ((12, 512, 512, 512), 3),
    ],
)
def test_a_product_is_cut_both_ways(shape, most_packings, cores):
    *batch, rows, depth, columns = shape
    factors = [zeros(*batch, rows, depth), zeros(*batch, depth, columns)]
    _, [*packing, (launch, threads)] = plan(T.matmul, factors, cores)
    block_rows = dict(zip(launch.kernel.scalars, launch.scalars))[BLOCKS[0]]
    assert (len(packing) or math.ceil(rows / block_rows)) <= most_packings
    assert threads * balance(launch, threads) >= 0.8 * cores
    assert all(count * balance(x, count) >= 0.5 * count for x, count in packing)
    assert all(count > 8 for _, count in packing)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("shape", [(10_000_000,), (3, 3_000_000), (10_000, 1_000)], ids=str)
def test_a_running_sum_keeps_most_cores_busy(shape, dtype, cores):
    _, launches = plan(lambda x: x.cumsum(-1), [np.zeros(shape, dtype)], cores)
    assert busy_cores(launches) >= 0.7 * cores


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("table", [(100,), (5_000,), (1_000, 16), (100, 8_192)], ids=str)
def test_a_scatter_keeps_most_cores_busy(table, dtype, cores):
    picks = 20_000_000 // math.prod(table[1:])
    arrays = np.zeros(table, dtype), np.zeros((picks, *table[1:]), dtype), np.zeros(picks, "int64")
    _, launches = plan(lambda x, y, at: T.inc_subtensor(x[at], y), arrays, cores)
    assert busy_cores(launches) >= 0.7 * cores


@pytest.mark.parametrize(
    "name", [x.name for x in WORKLOADS.values() if x.group == "fusion"] + ["mlp", "gpt"]
)
def test_a_workload_keeps_its_threads_busy(name, cores):
    workload = WORKLOADS[name]
    data = [np.asarray(x) for x in workload.data(np.random.default_rng(0), 1)]
    _, launches = plan(lambda *xs: workload.formula(graphc_namespace(), *xs), data, cores)
    work = sum(x.nanoseconds for x, _ in launches)
    taken = sum(x.nanoseconds / (threads * balance(x, threads)) for x, threads in launches)
    shortest = sum(
        max(x.nanoseconds / cores, min(x.nanoseconds, COSTS.threads_nanoseconds))
        for x, _ in launches
    )
    assert taken <= 1.5 * shortest, f"{work / taken:.1f} cores are busy"


def test_a_loop_is_one_dispatch(cores):
    def recurrence(weights, start):
        return graphc.scan(lambda h: T.tanh(h @ weights), None, start, n_steps=20)[0]

    steps, launches = plan(recurrence, [zeros(512, 512), zeros(128, 512)], cores)
    *_, loop = (x for x in dispatched(steps) if isinstance(x, Launch))
    assert loop.blocks and not any(isinstance(x, Repeat) for x in dispatched(steps))
    assert max(threads for _, threads in launches) >= 16
