"""``from_expression`` gives what a C compiler does."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T

OPERANDS = [
    np.array([value], dtype)
    for value, dtype in [
        (-100, "int8"), (200, "uint8"), (-7, "int32"), (4_000_000_000, "uint32"),
        (2**63 + 5, "uint64"), (-1e-20, "float64"),
    ]
]  # fmt: skip
VARIABLES = [T.vector(dtype=x.dtype) for x in OPERANDS]

IN_C = {
    "pow(2, -2)": 0.25,
    "pow(in2, -1)": -1 / 7,
    "pow(10, 20)": 1e20,
    "pow(in0, 3)": -1e6,
    "sqrt(in1)": 200**0.5,
    "fabs(in2) / 2": 3.5,
    "round(7) / 2 + rint(in2) / 4": 1.75,
    "fmax(1, 2) / 4 + fmin(in2, 0) / 2": -3.0,
    "fmod(7, 4) / 2": 1.5,
    "fma(2, 3, 1) / 2": 3.5,
    "abs(in2) / 2 + max(1, 2) / 4": 3,
    "fmod(in5, 1)": -1e-20,
    "fmod(-1, INFINITY)": -1.0,
    "(in1 + in1) / 2": 200,
    "in0 * in0": 10000,
    "-in1": -200,
    "~in1": -201,
    "in1 << in1 / 50": 3200,
    "abs((char)-128)": 128,
    "(in0 < 0) << 9": 512,
    "in3 + in3": 3705032704,
    "(in3 * 1664525 + 1013904223) >> 8": (4_000_000_000 * 1664525 + 1013904223) % 2**32 >> 8,
    "in2 < in3": 0,
    "in2 / 2u": 2147483644,
    "in2 >> 1u": -4,
    "in4 / 2": 2**62 + 2,
    "in4 & 7": 5,
    "in0 ? -1 : in3": 2**32 - 1,
    "010 + 0x10": 24,
    "0xFFFFFFFF + 1": 0,
    "4294967295 + 1": 2**32,
    "in2 * 1000000000L": -7 * 10**9,
    "in1 - -1": 201,
}


@pytest.mark.parametrize(("text", "expected"), IN_C.items())
def test_an_expression_has_the_value_that_it_has_in_c(text, expected):
    result = T.from_expression(text, *VARIABLES)
    value = graphc.function(VARIABLES, result, mode="NUMPY", on_unused_input="ignore")(*OPERANDS)
    assert isinstance(value.item(), type(expected))
    assert value.item() == expected


@pytest.mark.parametrize(
    "text", ["in0 * pow(2, -2)", "in0 * (in1 + in1)", "pow(in0, 2) * sqrt(in1)"]
)
def test_what_c_alone_makes_wide_keeps_a_float32(text):
    assert T.from_expression(text, T.fvector(), T.bvector()).dtype == "float32"


@pytest.mark.parametrize("text", ["--in0", "in0--1", "in0++ + 1", "09", "1uu", "0x1" + "0" * 16])
def test_what_c_reads_otherwise_or_refuses_is_an_error(text):
    with pytest.raises(ValueError, match="column"):
        T.from_expression(text, T.ivector())


def test_a_constant_operand_keeps_its_shape():
    ones = np.ones(2, "int32")
    for text in "in0 + 1", "in0 ? 2 : 3":
        assert T.from_expression(text, ones).eval().tolist() == [2, 2]


def test_a_kernel_computes_as_c_does():
    pixels, out = np.array([200, 250], "uint8"), np.zeros(2)
    graphc.elementwise_kernel(out, "(in0 + in0) * pow(2, -2)", [pixels])
    assert out.tolist() == [100, 125]
