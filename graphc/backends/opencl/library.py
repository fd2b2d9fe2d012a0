"""The helper functions in ``lib/*.cl``, specialised to each vector type that a program uses.

There, ``T`` is the vector type, ``E`` its element, ``M`` and ``U`` the signed and unsigned integer
vectors of the same width, ``L`` the vector of longs, and ``LANES`` and ``WIDTH`` the
number of lanes and of bits in one. Each ``gc_`` name gets the type as a suffix, and each decimal
literal its precision. Other capitals come from ``lib/constants.json``; a polynomial there is
applied to a variable, as in ``P_EXP(r)``. ``HALF(gc_f)`` is the function for half as many lanes.
"""

from __future__ import annotations

import functools
import json
import re
from importlib import resources
from typing import Any

from graphc.backends.opencl import built_ins

ELEMENT_TYPES = {
    "bool": "int", "float16": "float", "float32": "float", "float64": "double",
    "int8": "char", "int16": "short", "int32": "int", "int64": "long",
    "uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong",
}  # fmt: skip
_SIGNED = {"float": "int", "double": "long"}
_BITS = {"char": 8, "short": 16, "int": 32, "long": 64}

_PREAMBLE = """\
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define ON_CPU
#define LANE_ROOT(x) (sizeof(x) == 4 ? __builtin_sqrtf(x) : __builtin_sqrt(x))
#define CONVERT_IN_1(type, part, x) __builtin_convertvector(x, type)
#define CONVERT_IN_2 CONVERT_IN_1
#define CONVERT_IN_4 CONVERT_IN_1
#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#define PREFETCH(p) __builtin_prefetch((const void *)(size_t)(p))
#define LIKELY(x) __builtin_expect(x, 1)
#else
#define LIKELY(x) (x)
#define CONVERT_IN_1(type, part, x) convert_##part(x)
#define BOTH_HALVES(part, x) convert_##part((x).lo), convert_##part((x).hi)
#define CONVERT_IN_2(type, part, x) ((type)(BOTH_HALVES(part, x)))
#define CONVERT_IN_4(type, part, x) ((type)(BOTH_HALVES(part, (x).lo), BOTH_HALVES(part, (x).hi)))
#define INLINE
#define OUTLINE
#define PREFETCH(p)
#endif
#if defined(ON_CPU) && defined(__x86_64__)
#define CAN_STREAM
#define END_STREAM() __builtin_ia32_sfence()
#else
#define END_STREAM()
#endif
#define ANY_OF_2(m) ((m).s0 | (m).s1)
#define ANY_OF_4(m) ANY_OF_2((m).lo | (m).hi)
#define ANY_OF_8(m) ANY_OF_4((m).lo | (m).hi)
#define ANY_OF_16(m) ANY_OF_8((m).lo | (m).hi)
#pragma OPENCL FP_CONTRACT ON
"""
_WORDS = re.compile(
    r"\b(P_[A-Z0-9_]+|HALF)\((\w+)\)|(?<![\w.])\d+\.\d+(?:e-?\d+)?(?![\w.])|\b[A-Za-z_]\w*\b"
)


@functools.cache
def _files() -> tuple[dict[str, str], dict[str, Any]]:
    folder = resources.files("graphc.backends.opencl") / "lib"
    functions = {}
    for file in sorted(folder.iterdir(), key=str):
        for block in re.split(r"\n\n(?=\S)", file.read_text()) if file.name.endswith(".cl") else ():
            code = re.sub(r"(?m)^\s*//.*\n", "", block + "\n")
            if found := re.search(r"\b(gc_\w+)\(", code):
                functions[found.group(1)] = code
    return functions, json.loads((folder / "constants.json").read_text())


def pieces(element: str, lanes: int) -> int:
    """Count the parts that a vector is cut into for the runtime's own functions."""
    bits = _BITS[_SIGNED.get(element, element.removeprefix("u"))] * lanes
    return max(bits // built_ins.WIDEST_BITS, 1)


@functools.cache
def _functions(is_wide: bool) -> dict[str, str]:
    return _files()[0] | built_ins.definitions(is_wide)


def _number(value: Any, element: str) -> str:
    if isinstance(value, int):
        return f"{value:#x}{'L' if element == 'double' else ''}"
    return f"({value!r}{'f' if element == 'float' else ''})"


def _polynomial(coefficients: list[float], x: str, element: str) -> str:
    """Horner's rule in the square of ``x``, for the even and the odd terms, to halve the latency."""

    def horner(terms: list[float], variable: str) -> str:
        return functools.reduce(
            lambda inner, c: f"({_number(c, element)} + {variable} * {inner})",
            terms[-2::-1],
            _number(terms[-1], element),
        )

    if len(coefficients) < 8:
        return horner(coefficients, x)
    even, odd = (horner(coefficients[start::2], f"({x} * {x})") for start in (1, 2))
    return f"({_number(coefficients[0], element)} + {x} * ({even} + {x} * {odd}))"


@functools.lru_cache(maxsize=8192)
def _specialized(text: str, element: str, lanes: int) -> tuple[str, tuple[tuple[str, int], ...]]:
    """Return the text for one vector type, and the name and lanes of each function that it calls."""
    functions, constants = _functions(pieces(element, lanes) > 1), _files()[1]
    signed = _SIGNED.get(element, element.removeprefix("u"))
    types = {"T": f"{element}{lanes}", "M": f"{signed}{lanes}", "U": f"u{signed}{lanes}"}
    types["L"] = f"long{lanes}"
    words = {**types, **{f"as_{name}": f"as_{kind}" for name, kind in types.items()}}
    words |= {"E": element, "LANES": str(lanes), "WIDTH": str(_BITS[signed])}
    words |= {"VLOAD": f"vload{lanes}", "VSTORE": f"vstore{lanes}", "ANY_LANE": f"ANY_OF_{lanes}"}
    table, called = constants.get(element, {}), []

    def call(name: str, width: int) -> str:
        called.append((name, width))
        return f"{name}_{element}{width}"

    def replace(match: re.Match[str]) -> str:
        word = match.group()
        if match.group(1) == "HALF":
            return call(match.group(2), lanes // 2)
        if match.group(1):
            return _polynomial(table[match.group(1)], match.group(2), element)
        if word[0].isdigit():
            return word + "f" * (element != "double")
        if word in functions:
            return call(word, lanes)
        return _number(table[word], element) if word in table else words.get(word, word)

    return _WORDS.sub(replace, text), tuple(called)


class Library:
    """The functions that one program needs, each after those that it calls."""

    def __init__(self) -> None:
        self.definitions: dict[tuple[str, str, int], str] = {}

    def specialize(self, text: str, dtype: str, lanes: int) -> str:
        element = ELEMENT_TYPES[dtype]
        code, called = _specialized(text, element, lanes)
        for name, width in called:
            generic = _functions(pieces(element, width) > 1)[name]
            if (name, element, width) not in self.definitions and (generic, width) != (text, lanes):
                self.definitions[name, element, width] = self.specialize(generic, dtype, width)
        return code

    def source(self) -> str:
        """Multiply-adds may contract inside the library, but never across the user's operations."""
        return "\n".join(
            [_PREAMBLE, *self.definitions.values(), "#pragma OPENCL FP_CONTRACT OFF\n"]
        )
