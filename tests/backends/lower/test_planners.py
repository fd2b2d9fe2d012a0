"""Each family of ops through kernels, against the reference, at lengths with a vector body and a tail."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends.ir.kernel.printer import kernel_text
from graphc.backends.machine import Place
from graphc.scalar import SCALAR_OPS
from tests.backends.families import FAMILIES, compare

BINARY = (
    "add sub mul true_div int_div mod pow maximum minimum lt ge eq and_ xor left_shift right_shift"
)
UNARY = "neg abs_ sgn sqr invert isnan isinf round_half_to_even round_half_away_from_zero floor"


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, kernel_mode, rng):
    compare(FAMILIES[family], kernel_mode, rng)


@pytest.mark.parametrize("family", FAMILIES)
def test_family_on_the_gpu_s_schedule(family, device, rng):
    with graphc.change_flags({"opencl.schedule": "gpu"}):
        compare(FAMILIES[family], graphc.compile.get_mode("OPENCL").including("gpu"), rng)


def extremes(dtype, rng):
    kind = np.dtype(dtype)
    if kind.kind == "f":
        choices = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 2.5, -2.5, 0.5, 3, 7.25, -100]
    elif kind.kind == "b":
        choices = [False, True]
    else:
        info = np.iinfo(kind)
        choices = [info.min, info.max, 0, 1, 2, 3, 7, info.bits, *([-1, -3] if info.min else [])]
    return rng.choice(np.array(choices, kind), 301)


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int8",
        "uint8",
        "uint16",
        "int32",
        "int64",
        "uint64",
        "float16",
        "float32",
        "float64",
    ],
)
def test_arithmetic_on_extreme_values(dtype, kernel_mode, rng):
    a, b, outputs = T.vector(dtype=dtype), T.vector(dtype=dtype), []
    for name in (BINARY + " " + UNARY).split():
        try:
            outputs.append(SCALAR_OPS[name](*(a, b)[: SCALAR_OPS[name].nin]))
        except TypeError:
            continue
    outputs += [
        T.switch(a, a, b),
        a.astype("float16"),
        T.lt(a, b.astype("int64") if dtype == "uint64" else 1),
    ]
    values = extremes(dtype, rng), extremes(dtype, rng)
    results = [
        graphc.function([a, b], outputs, mode=mode)(*values) for mode in (None, "FAST_COMPILE")
    ]
    for output, got, expected in zip(outputs, *results):
        if got.dtype.kind == "f":
            np.testing.assert_allclose(
                got, expected, 4 * np.finfo(got.dtype).eps, err_msg=str(output)
            )
        else:
            np.testing.assert_array_equal(got, expected, err_msg=str(output))


def test_complex_functions(kernel_mode, rng):
    z, w = T.zvectors("z", "w")
    names = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh"
    names += " arcsin arccos arctan arcsinh arccosh arctanh"
    outputs = [
        *[getattr(T, name)(z) for name in names.split()],
        z / w,
        z**w,
        abs(z),
        T.angle(z),
        (z * T.conj(w)).sum(),
    ]
    values = rng.normal(size=(2, 11)) + 1j * rng.normal(size=(2, 11))
    f, plain = (graphc.function([z, w], outputs, mode=mode) for mode in (None, "FAST_COMPILE"))
    results = f(*values), plain(*values)
    assert f.launches() and "compute" not in f.program_ir()
    for output, got, expected in zip(outputs, *results):
        np.testing.assert_allclose(got, expected, 1e-12, err_msg=str(output))


def test_a_small_power_of_a_whole_complex_number_is_exact(kernel_mode):
    z = T.zvector()
    assert graphc.function([z], (-z) ** 3)([3, 1 + 2j]).tolist() == [-27, 11 + 2j]


def test_a_softmax_is_one_launch_and_a_new_shape_builds_nothing(device, rng):
    x = T.fmatrix()
    f = graphc.function([x], T.nnet.softmax(x * 2), mode="OPENCL")
    f(rng.random((200, 100), "float32"))
    before = device.counts.launches, device.counts.builds
    np.testing.assert_allclose(f(rng.random((131, 77), "float32")).sum(1), 1, 1e-5)
    assert (device.counts.launches, device.counts.builds) == (before[0] + 1, before[1])


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_a_device_without_doubles(schedule, device, monkeypatch):
    monkeypatch.setattr(device, "limits", dataclasses.replace(device.limits, fp64=False))
    monkeypatch.setattr(
        device, "info", dataclasses.replace(device.info, fp64=False, id=f"single-{schedule}")
    )
    x, y = T.fmatrix(), T.dvector()
    mode = graphc.compile.get_mode("OPENCL").including("gpu")
    with (
        graphc.change_flags({"opencl.schedule": schedule}),
        pytest.warns(RuntimeWarning, match="no double precision"),
    ):
        f = graphc.function([x, y], [x.sum(1), x.T.sum(), T.exp(y)], mode=mode)
        rows, total, powers = f(np.tile(np.float32([2**25, 1, 1, 1, -(2**25), 1]), (3, 20)), [0.0])
    assert (rows.tolist(), total, powers) == ([80] * 3, 240, 1)
    kernels = [kernel_text(x.kernel, "k") for x in f.launches() if x.place is Place.DEVICE]
    assert kernels and not any("float64" in text for text in kernels)


def test_running_out_of_device_memory(device):
    with pytest.raises(MemoryError, match="cannot allocate"):
        device.allocate(2 * device.queue.device.global_mem_size)


OCLGRIND = """
import numpy as np, graphc, graphc.tensor as T
from tests.backends.families import FAMILIES, compare
mode = graphc.compile.get_mode("OPENCL").including("gpu")
assert "Oclgrind" in graphc.opencl.current_device().info.platform
"""
RACE = """
source = "kernel void race(global const float *x, global float *y) { y[0] = x[get_global_id(0)]; }"
x = T.fvector()
op = graphc.opencl.KernelOp(source, "race", [T.fvector], [T.fvector], lambda shape: [shape])
graphc.function([x], op(x), mode=mode)(np.arange(8, dtype="float32"))
"""


@pytest.mark.parametrize("planted", [False, True])
def test_oclgrind_finds_only_a_planted_race(planted, python, program, tmp_path, pytestconfig):
    log = tmp_path / "oclgrind.log"
    work = (
        RACE
        if planted
        else "for family in FAMILIES.values(): compare(family, mode, np.random.default_rng(0))"
    )
    environment = {
        "GRAPHC_FLAGS": "opencl.schedule=gpu,cache_megabytes=0",
        "PYTHONPATH": str(pytestconfig.rootpath),
    }
    environment |= {
        "PYOPENCL_CTX": "oclgrind",
        "OCL_ICD_VENDORS": str(tmp_path),
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_LOG": str(log),
    }
    library = next(Path(program("oclgrind")).parents[1].glob("lib/**/liboclgrind-rt-icd.so"))
    (tmp_path / "oclgrind.icd").write_text(str(library))
    python(OCLGRIND + work, **environment)
    assert "data race" in log.read_text() if planted else log.read_text() == ""


def test_an_overlapping_tail_does_not_read_what_was_overwritten(kernel_mode):
    state = graphc.shared(start := np.arange(37.0))
    f = graphc.function([], state * 3, updates={state: state + 100})
    np.testing.assert_array_equal(f(), start * 3)
    np.testing.assert_array_equal(state.get_value(), start + 100)


def test_a_mean_loss_and_its_gradient_take_one_pass(rng):
    x = T.fvector()
    loss = T.nnet.softplus(x).mean()
    f = graphc.function([x], [loss, graphc.grad(loss, x)], mode="NATIVE")
    data = rng.standard_normal(100_003, "float32")
    value, slopes = f(data)
    np.testing.assert_allclose(value, np.logaddexp(0, data).mean(), 1e-5)
    np.testing.assert_allclose(slopes, 1 / (1 + np.exp(-data)) / len(data), 1e-5)
    assert sum(any(x.size == len(data) for x in each.views) for each in f.launches()) == 1


@pytest.mark.parametrize("rows", [3, 50_000])
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
def test_small_increments_to_one_row_add_up(dtype, rows, backend_mode):
    """Each is a quarter of the spacing of the number that it is added to."""
    step, table, i = np.finfo(dtype).eps / 4, T.matrix(dtype=dtype), T.lvector()
    f = graphc.function([table, i], T.inc_subtensor(table[i], step))
    result = f(np.ones((rows, 5), dtype), np.tile([1, -1, 1 - rows], 400))
    assert result[[0, 1, -1], 3].tolist() == [1, 1 + 800 * step, 1 + 400 * step]


def test_small_kernels_in_a_device_s_memory_wait_for_large_ones(rng):
    x, data = T.dmatrix(), rng.random((900, 700))
    with graphc.change_flags({"opencl.schedule": "cpu"}):
        f = graphc.function([x], T.tanh(x).sum(), graphc.compile.get_mode(None).including("gpu"))
        np.testing.assert_allclose(f(data), np.tanh(data).sum())
    assert len(f.launches()) > 1
