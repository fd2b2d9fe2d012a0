"""The helper functions in ``lib/*.cl``, specialised to each vector type that a program uses.

There, ``T`` is the vector type, ``E`` its element, ``M`` and ``U`` the signed and unsigned integer
vectors of the same width, ``F`` and ``L`` float and long vectors, and ``LANES`` and ``WIDTH`` the
number of lanes and of bits in one. Each ``gc_`` name gets the type as a suffix, and each decimal
literal its precision. Other capitals come from ``lib/constants.json``; a polynomial there is
applied to a variable, as in ``P_EXP(r)``.
"""

from __future__ import annotations

import functools
import json
import re
from importlib import resources
from typing import Any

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
#define CONVERT(type, x) __builtin_convertvector(x, type)
#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))
#define PREFETCH(p) __builtin_prefetch((const void *)(size_t)(p))
#define LIKELY(x) __builtin_expect(x, 1)
#else
#define LIKELY(x) (x)
#define CONVERT(type, x) convert_##type(x)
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
    r"\b(P_[A-Z0-9_]+)\((\w+)\)|(?<![\w.])\d+\.\d+(?:e-?\d+)?(?![\w.])|\b[A-Za-z_]\w*\b"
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
def _specialized(text: str, element: str, lanes: int) -> tuple[str, tuple[str, ...]]:
    """Return the text for one vector type, and the library functions that it calls."""
    functions, constants = _files()
    signed = _SIGNED.get(element, element.removeprefix("u"))
    types = {"T": f"{element}{lanes}", "M": f"{signed}{lanes}", "U": f"u{signed}{lanes}"}
    types |= {"F": f"float{lanes}", "L": f"long{lanes}"}
    words = {**types, **{f"as_{name}": f"as_{kind}" for name, kind in types.items()}}
    words |= {"E": element, "LANES": str(lanes), "WIDTH": str(_BITS[signed])}
    words |= {"VLOAD": f"vload{lanes}", "VSTORE": f"vstore{lanes}", "ANY_LANE": f"ANY_OF_{lanes}"}
    table, called = constants.get(element, {}), []

    def replace(match: re.Match[str]) -> str:
        word = match.group()
        if match.group(1):
            return _polynomial(table[match.group(1)], match.group(2), element)
        if word[0].isdigit():
            return word + "f" * (element != "double")
        if word in functions:
            called.append(word)
            return f"{word}_{element}{lanes}"
        return _number(table[word], element) if word in table else words.get(word, word)

    return _WORDS.sub(replace, text), tuple(called)


class Library:
    """The functions that one program needs, each after those that it calls."""

    def __init__(self) -> None:
        self.definitions: dict[tuple[str, str, int], str] = {}

    def specialize(self, text: str, dtype: str, lanes: int) -> str:
        element = ELEMENT_TYPES[dtype]
        code, called = _specialized(text, element, lanes)
        for name in called:
            if (name, element, lanes) not in self.definitions and _files()[0][name] != text:
                definition = self.specialize(_files()[0][name], dtype, lanes)
                self.definitions[name, element, lanes] = definition
        return code

    def source(self) -> str:
        """Multiply-adds may contract inside the library, but never across the user's operations."""
        return "\n".join(
            [_PREAMBLE, *self.definitions.values(), "#pragma OPENCL FP_CONTRACT OFF\n"]
        )
