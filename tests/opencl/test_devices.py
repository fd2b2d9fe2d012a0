"""Choosing devices, arrays on them, the user's own kernels, and the disk cache."""

import os
import subprocess
import sys

import numpy as np
import pyopencl
import pyopencl.array
import pytest

import graphc
import graphc.tensor as T
from graphc.opencl import KernelOp, cache

RUN_A_KERNEL = """
import numpy as np, graphc, graphc.tensor as T
x = T.fvector()
for shift in (1, 2):
    assert graphc.function([x], T.tanh(x + shift) * 2)(np.full(10**5, -shift, "float32")).sum() == 0
from graphc.backends.native.kernels import counts
print("builds", (graphc.opencl.current_device().counts if graphc.config.mode == "OPENCL" else counts).builds)
"""


def test_a_broken_runtime_gives_native_code_and_one_warning(python, tmp_path):
    (tmp_path / "pyopencl.py").write_text("import os; os.abort()")
    printed = python(RUN_A_KERNEL, GRAPHC_FLAGS=f"cache_dir={tmp_path / 'cache'}", PYOPENCL_CTX="0")
    assert printed.count("graphc runs on the host") == 1
    assert "builds 2" in printed


def test_a_missing_device_is_an_error_when_it_is_asked_for():
    with graphc.change_flags(device="opencl7:7"), pytest.raises(RuntimeError, match="opencl7:7"):
        graphc.function([], T.ones(3))
    with graphc.change_flags(device="cpu"), pytest.raises(RuntimeError, match="device is cpu"):
        graphc.to_device([1.0])


@pytest.mark.parametrize("mode", ["NATIVE", "OPENCL"])
@pytest.mark.long
def test_the_cache_spares_builds_and_survives_a_crowd_and_damage(mode, python, tmp_path):
    flags = f"cache_dir={tmp_path / 'cache'},mode={mode}"
    crowd = [
        subprocess.Popen(
            [sys.executable, "-c", RUN_A_KERNEL], env=os.environ | {"GRAPHC_FLAGS": flags}
        )
        for _ in range(8)
    ]
    assert [process.wait() for process in crowd] == [0] * 8
    assert "builds 0" in python(RUN_A_KERNEL, GRAPHC_FLAGS=flags)
    assert (tmp_path / "cache").stat().st_mode & 0o077 == 0
    (tmp_path / "cache" / "graphc-killed.part").write_bytes(b"half")
    for entry in (tmp_path / "cache").glob("*.bin"):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert "builds 2" in python(RUN_A_KERNEL, GRAPHC_FLAGS=flags)


def test_the_cache_has_a_limit_and_copes_with_a_folder_it_cannot_write(tmp_path):
    keys = [f"{k:064x}" for k in range(3)]
    with graphc.change_flags(cache_dir=tmp_path, cache_megabytes=1):
        for age, key in enumerate(keys):
            cache.put(key, bytes(400_000))
            os.utime(tmp_path / f"{key}.bin", (age, age))
        assert cache.keys() == keys[1:]
        cache.put(keys[1], b"replaced")
        assert cache.get(keys[1]) == b"replaced"
        cache.clear()
        assert cache.keys() == []
    (tmp_path / "file").touch()
    with (
        graphc.change_flags(cache_dir=tmp_path / "file"),
        pytest.warns(UserWarning, match="cannot write"),
    ):
        cache.put(keys[0], b"")


def test_training_moves_only_the_batch_and_the_loss(device, rng):
    x, w = T.fmatrix(), graphc.shared(rng.random((6, 6), "float32"))
    loss = (T.tanh(x.dot(w)) ** 2).mean()
    mode = graphc.compile.get_default_mode().including("gpu")
    step = graphc.function(
        [x], loss, updates={w: w - np.float32(0.1) * graphc.grad(loss, w)}, mode=mode
    )
    batch = rng.random((5, 6), "float32")
    first, before = step(batch), device.counts.bytes_moved
    assert step(batch) < first
    assert device.counts.bytes_moved - before <= batch.nbytes + first.nbytes


def test_device_arrays_pass_through_functions_without_transfers(device, rng):
    value, x = rng.random((7, 7), "float32"), T.fmatrix()
    held = graphc.to_device(value)
    before = device.counts.bytes_moved
    f = graphc.function([x], graphc.Out(x + x.T, device="opencl"))
    first, second = f(held), f(held[::-1, :])
    assert device.counts.bytes_moved == before
    np.testing.assert_array_equal(graphc.to_host(first[1:, ::2]), (value + value.T)[1:, ::2])
    np.testing.assert_array_equal(graphc.to_host(second), value[::-1] + value[::-1].T)
    assert graphc.get_array_module(value) is np
    xp = graphc.get_array_module(value, held)
    np.testing.assert_allclose(
        graphc.to_host(xp.sum(xp.multiply(held, 2), axis=0)), 2 * value.sum(0)
    )
    np.testing.assert_allclose(graphc.to_host(xp.std(held, 0, None, None, 1)), value.std(0, ddof=1))
    np.testing.assert_array_equal(graphc.to_host(xp.identity(2)), np.eye(2))


def test_the_users_own_queue(device):
    context = pyopencl.Context([device.queue.device])  # on Intel's runtime, no queue keeps it alive
    queue = pyopencl.CommandQueue(context)
    with graphc.opencl.use_device(queue):
        theirs = graphc.to_device(np.arange(3.0))
    assert theirs.context == queue.context
    assert graphc.opencl.current_device() is device
    a, b = T.dvectors("a", "b")
    add = graphc.function([a, b], a + b)
    assert add(theirs, np.ones(3)).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=r"different devices, adopted.* and opencl"):
        add(theirs, graphc.to_device(np.ones(3)))


def test_a_queue_that_runs_out_of_order(device, rng):
    unordered = pyopencl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    context = pyopencl.Context([device.queue.device])
    queue = pyopencl.CommandQueue(context, properties=unordered)
    x = T.dmatrix()
    with graphc.opencl.use_device(queue):
        assert not graphc.opencl.current_device().queue.properties & unordered
        f = graphc.function([x], (x - x.mean(0)).cumsum(1).max(1))
    for data in rng.random((20, 300, 400)):
        handle = pyopencl.array.to_device(queue, data, async_=True)
        np.testing.assert_allclose(f(handle), (data - data.mean(0)).cumsum(1).max(1))


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("60*60*24*in0", "float32", np.float32(259200)),
        ("in0 * 100 * 100", "int8", np.int32(30000)),
        ("in0 + (1 << 40)", "int32", np.int64(2**40 + 3)),
        ("(in0 > 0) * 100 * 100", "float32", np.int32(10000)),
        ("(in0 > 0 ? 100 : 0) * 2 * in0", "float32", np.float32(600)),
        ("in0 * 2", "float16", np.float16(6)),
    ],
)
def test_whole_literals_are_as_wide_as_in_c(text, dtype, expected):
    x, out = T.vector(dtype=dtype), np.zeros(1)
    (result,) = T.from_expression(text, x).eval({x: np.array([3], dtype)})
    graphc.elementwise_kernel(out, text, [np.array([3], dtype)])
    assert (result, result.dtype, out[0]) == (expected, expected.dtype, expected)


def test_elementwise_kernel_writes_into_strided_views(rng):
    a, b = rng.random((2, 5, 8), "float32")
    expected = np.zeros((5, 16), "float32")
    expected[:, ::2] = np.where(a > 0.5, a * b + 1, -np.sqrt(b))
    for place in (np.array, graphc.to_device):
        out = place(np.zeros((5, 16), "float32"))
        graphc.elementwise_kernel(
            out[:, ::2], "out = in0 > .5f ? in0 * in1 + 1.0f : -sqrt(in1);", [place(a), b]
        )
        np.testing.assert_allclose(graphc.to_host(out), expected, 1e-6)


def test_a_kernel_op_follows_its_included_file(tmp_path):
    (folder := tmp_path / "with space").mkdir()
    source = """#include "factor.h"
    kernel void scale(global const float *x, global float *y, int n) {
        int i = get_global_id(0);
        if (i < n) y[i] = FACTOR * x[i] + SHIFT;
    }"""
    op = KernelOp(
        source,
        "scale",
        [T.fvector],
        [T.fvector],
        lambda shape: [shape],
        scalar_dtypes=["int32"],
        scalars=lambda shape: shape,
        global_size=lambda shape: [8],
        local_size=[4],
        defines={"SHIFT": 1},
        include_dirs=[folder],
        gradient=lambda inputs, grads: [grads[0] * 3],
    )
    x, values = T.fvector(), np.float32([1, 0, 2, 0, 3])
    for factor, mode in enumerate(
        ("FAST_RUN", "NUMPY", "OPENCL", graphc.Mode().including("gpu")), 2
    ):
        (folder / "factor.h").write_text(f"#define FACTOR {factor}")
        assert graphc.function([x], op(x[::2]), mode=mode)(values).tolist() == [
            factor * k + 1 for k in (1, 2, 3)
        ]
    assert graphc.grad(op(x).sum(), x).eval({x: values}).tolist() == [3] * 5
    (folder / "factor.h").write_text("#define FACTOR nonsense")
    with pytest.raises(graphc.errors.KernelBuildError, match=r"(?s)nonsense.*   2 #define FACTOR"):
        op(x).eval({x: values})


def test_a_kernel_op_refuses_parameters_of_other_types():
    source = """typedef unsigned int word;
    kernel void fill(global const float4 *x, global word *y, float n) { y[0] = n; }"""

    def run(itype, otype, scalar):
        options = {"scalar_dtypes": [scalar], "scalars": lambda shape: shape}
        op = KernelOp(source, "fill", [itype], [otype], lambda shape: [(1,)], **options)
        return op(np.ones(4, itype.dtype)).eval()

    assert run(T.fvector, T.ivector, "float32") == 4
    for position, types in enumerate(
        [
            (T.dvector, T.ivector, "float32"),
            (T.fvector, T.lvector, "float32"),
            (T.fvector, T.ivector, "int32"),
        ]
    ):
        with pytest.raises(TypeError, match=f"parameter {position} of the kernel fill"):
            run(*types)


CALL_FROM_THREADS = """
import numpy as np, graphc, graphc.tensor as T
from concurrent.futures import ThreadPoolExecutor
x, mode = T.fvector(), graphc.compile.get_mode("OPENCL").including("gpu")
f = graphc.function([x], x - x.max() + 1, mode)
def work(k):
    return sum(f(np.ones(50_000 + k, "float32"))[0] for _ in range(200))
print(*ThreadPoolExecutor(4).map(work, range(4)))
"""


def test_threads_call_a_function_whose_binary_is_being_saved(device, python, tmp_path):
    """PoCL aborted, as asking for a binary compiles the kernel that another thread is running."""
    flags = f"opencl.schedule=gpu,cache_dir={tmp_path}"
    assert python(CALL_FROM_THREADS, GRAPHC_FLAGS=flags).split() == ["200.0"] * 4
