"""Every scalar function in every dtype at the widest vectors, and what the runtime is handed."""

import contextlib
import re

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends.opencl.renderer import module_source
from graphc.backends.schedule import cpu
from graphc.scalar import SCALAR_OPS
from graphc.scalar.dtypes import all_dtypes
from tests.backends.families import FAMILIES

LENGTH = 83
"""Five of the widest vectors, and a tail."""


def every_function(dtype):
    inputs, outputs = [T.vector(dtype=dtype) for _ in range(3)], {}
    for name, op in SCALAR_OPS.items():
        with contextlib.suppress(TypeError):  # it is not defined for this dtype
            outputs[name] = op(*inputs[: op.nin])
    for target in all_dtypes if not dtype.startswith("complex") else ():
        outputs[f"cast to {target}"] = abs(inputs[0]).astype(target)
    return inputs, outputs


def operands(dtype, rng):
    """Neighbouring lanes differ, and lie both inside and outside each function's domain."""
    kind = np.dtype(dtype).kind
    if kind in "biu":
        return rng.integers(-4 * (kind == "i"), 2 if kind == "b" else 6, (3, LENGTH)).astype(dtype)
    parts = rng.uniform(-1, 2.5, (2, 3, LENGTH))
    return (parts[0] + 1j * parts[1] if kind == "c" else parts[0]).astype(dtype)


_KEYWORD = re.compile(r"sizeof|defined|aligned|as_\w+")
_CALL = re.compile(r"(?<![\w#])([a-z]\w*(?:##part)?)\(")
_WIDTH_CHECKS = """
#define NARROW(x) sizeof(char[sizeof(x) <= 32 ? 1 : -1])
#define EACH_NARROW(a, b, c, ...) NARROW(a) + NARROW(b) + NARROW(c)
#define PROCEDURE(f, ...) ((void)(EACH_NARROW(__VA_ARGS__, 0, 0, 0)), f(__VA_ARGS__))
#define FUNCTION(f, ...) ((void)NARROW(f(__VA_ARGS__)), PROCEDURE(f, __VA_ARGS__))
"""


def check_built_in_calls(source, device):
    """Have the compiler measure what goes into and out of each function that the source lacks."""
    own = set(re.findall(r"(?m)^(?:INLINE|OUTLINE|static|kernel|void)\b.*?(\w+)\((?!\()", source))

    def checked(call):
        if (name := call[1]) in own or _KEYWORD.fullmatch(name):
            return call[0]
        return f"{'PROCEDURE' if name.startswith(('vstore', 'barrier')) else 'FUNCTION'}({name}, "

    for_cpu = _WIDTH_CHECKS + _CALL.sub(checked, source)
    for_others = for_cpu.replace("#if defined(__clang__) &&", "#if 0 &&")
    assert for_others != for_cpu
    for text in (for_cpu, for_others):
        device.modules.build(text, ["-w"], device.queue.device)


@pytest.mark.parametrize(
    ("dtype", "lanes"), [*[(dtype, 16) for dtype in all_dtypes], ("float64", 8), ("int64", 8)]
)
def test_every_function(dtype, lanes, device, monkeypatch, rng):
    monkeypatch.setattr(cpu, "lanes_along", lambda *_: lanes)
    (inputs, outputs), values = every_function(dtype), operands(dtype, rng)
    with graphc.change_flags({"opencl.schedule": "cpu"}):
        f, reference = (
            graphc.function(inputs, outputs, mode=mode) for mode in ("OPENCL", "FAST_COMPILE")
        )
        results, expected = f(*values), reference(*values)
    assert set(re.findall(r"Vectorize\(i0, (\d+)", f.kernel_ir())) == {str(lanes)}
    check_built_in_calls(f.kernel_source(), device)
    for name, got in results.items():
        assert got.dtype == expected[name].dtype
        if got.dtype.kind in "fc":
            tolerance = np.finfo(got.dtype).eps * (2 if got.dtype == "float16" else 100)
            np.testing.assert_allclose(got, expected[name], tolerance, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(got, expected[name], err_msg=name)


def test_no_family_of_kernels_hands_over_a_wide_vector(device, rng):
    inputs = [T.fmatrix(), T.fvector(), T.lvector()]
    outputs = [y for family in FAMILIES.values() for y in family(*inputs)]
    with graphc.change_flags({"opencl.schedule": "cpu"}):
        f = graphc.function(inputs, outputs, mode="OPENCL")
        f(rng.random((19, 70), "float32"), rng.random(70, "float32"), np.arange(23) % 19)
    check_built_in_calls(f.kernel_source(), device)


@pytest.mark.parametrize(
    "call", ["log10(x)", "convert_int16(x)", "vload16(0, p)", "convert_double8(x.lo)"]
)
def test_the_check_finds_a_planted_call(call, device):
    def source(statement):
        body = f"kernel void k(global float *p) {{ float16 x = *p; {statement}; }}"
        return f"{module_source([])}\n{body}"

    check_built_in_calls(source("log10(x.lo)"), device)
    with pytest.raises(graphc.errors.KernelBuildError, match="negative"):
        check_built_in_calls(source(call), device)
