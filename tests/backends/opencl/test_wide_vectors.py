"""Every scalar function in every dtype at the widest vectors, and what the runtime is handed."""

import re

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends.opencl.renderer import module_source
from graphc.backends.schedule import cpu
from graphc.scalar.dtypes import all_dtypes
from tests.backends.families import FAMILIES
from tests.backends.functions import compare_every_function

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
    own = set(
        re.findall(
            r"(?m)^(?:INLINE|OUTLINE|VECTORIZED|static|kernel|void)\b.*?(\w+)\((?!\()", source
        )
    )

    def checked(call):
        if (name := call[1]) in own or _KEYWORD.fullmatch(name):
            return call[0]
        return f"{'PROCEDURE' if name.startswith(('vstore', 'barrier')) else 'FUNCTION'}({name}, "

    for_cpu = _WIDTH_CHECKS + _CALL.sub(checked, source)
    for_others = for_cpu.replace("#if defined(__clang__) &&", "#if 0 &&")
    assert for_others != for_cpu
    for text in (for_cpu, for_others):
        program = device.cl._cl._Program(device.context, text)
        try:
            program.compile(b"-w -cl-opt-disable", [device.queue.device], [])
        except device.cl.Error:
            log = program.get_build_info(device.queue.device, device.cl.program_build_info.LOG)
            raise AssertionError(log) from None


@pytest.mark.parametrize(
    ("dtype", "lanes"), [*[(dtype, 16) for dtype in all_dtypes], ("float64", 8), ("int64", 8)]
)
def test_every_function(dtype, lanes, device, monkeypatch, rng):
    monkeypatch.setattr(cpu, "lanes_along", lambda *_: lanes)
    with graphc.change_flags({"opencl.schedule": "cpu"}):
        f = compare_every_function(dtype, "OPENCL", rng)
    assert set(re.findall(r"Vectorize\(i0, (\d+)", f.kernel_ir())) == {str(lanes)}
    check_built_in_calls(f.kernel_source(), device)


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
    with pytest.raises(AssertionError, match="negative"):
        check_built_in_calls(source(call), device)
