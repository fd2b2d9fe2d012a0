"""The OpenCL C form of each scalar function, on vectors, with NumPy's meaning.

A boolean is an ``int`` mask of all ones or none. A float16 is a ``float`` that was rounded to half.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.backends.opencl.library import ELEMENT_TYPES, Library, pieces
from graphc.graph import Apply
from graphc.scalar import Cast, Primitive

_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "neq": "!="}

_ANY = {"identity": "{0}", "conj": "{0}", "real": "{0}", "imag": "(T)(0)"}
_NUMBERS = {
    **_ANY,
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "sqr": "{0} * {0}",
    "neg": "-{0}",
}
_BITS = {"and_": "{0} & {1}", "or_": "{0} | {1}", "xor": "{0} ^ {1}", "invert": "~{0}"}
_WHOLE = {"round_half_to_even": "{0}", "round_half_away_from_zero": "{0}"}

_BOOL = {
    **_ANY, **_BITS, **_WHOLE,
    "add": "{0} | {1}", "maximum": "{0} | {1}", "mul": "{0} & {1}", "minimum": "{0} & {1}",
    "sqr": "{0}", "abs_": "{0}",
}  # fmt: skip
_UNSIGNED = {
    **_NUMBERS, **_BITS, **_WHOLE,
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "abs_": "{0}",
    "sgn": "{0} != (T)(0) ? (T)(1) : (T)(0)",
    "int_div": "gc_unsigned_quotient({0}, {1})",
    "mod": "{0} % ({1} == (T)(0) ? (T)(1) : {1})",
    "pow": "gc_whole_power({0}, {1})",
    "left_shift": "as_U({1}) < (U)(WIDTH) ? as_T(as_U({0}) << as_U({1})) : (T)(0)",
    "right_shift": "{1} < (T)(WIDTH) ? {0} >> {1} : (T)(0)",
    "random_bits": "gc_philox({0}, {1}, {2})",
}  # fmt: skip
_SIGNED = {
    **_UNSIGNED,
    "abs_": "{0} < (T)(0) ? -{0} : {0}",
    "sgn": "{0} > (T)(0) ? (T)(1) : {0} < (T)(0) ? (T)(-1) : {0}",
    "int_div": "gc_signed_quotient({0}, {1})",
    "mod": "gc_signed_remainder({0}, {1})",
    "pow": "gc_signed_power({0}, {1})",
    "right_shift": "{0} >> (as_U({1}) < (U)(WIDTH) ? {1} : (T)(WIDTH - 1))",
}  # fmt: skip
_OWN_MATHS = """
    floor sqrt exp expm1 log log1p tanh sigmoid softplus sin cos tan
    erf erfc erfcx erfinv erfcinv gammaln psi tri_gamma
"""
_BUILT_IN = "trunc exp2 log2 log10 sinh cosh"
_INVERTED = "sin cos tan sinh cosh tanh"
_FLOAT = {
    **_NUMBERS,
    **{name: f"gc_{name}({{0}})" for name in _OWN_MATHS.split()},
    **{name: f"gc_runtime_{name}({{0}})" for name in _BUILT_IN.split()},
    **{f"arc{name}": f"gc_runtime_a{name}({{0}})" for name in _INVERTED.split()},
    "true_div": "{0} / {1}",
    "inv": "(T)(1) / {0}",
    "abs_": "gc_abs({0})",
    "sgn": "{0} > (T)(0) ? (T)(1) : {0} < (T)(0) ? (T)(-1) : gc_abs({0})",
    "maximum": "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    "minimum": "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
    "int_div": "gc_floor_quotient({0}, {1})",
    "mod": "gc_floor_remainder({0}, {1})",
    "pow": "gc_pow({0}, {1})",
    "round_half_to_even": "gc_nearest({0})",
    "ceil": "-gc_floor(-{0})",
    "round_half_away_from_zero": "gc_runtime_round({0})",
    "arctan2": "gc_runtime_atan2({0}, {1})",
    "angle": "gc_runtime_atan2((T)(0), {0})",
    "gamma": "gc_runtime_tgamma({0})",
}  # fmt: skip

_TABLES = {"b": _BOOL, "u": _UNSIGNED, "i": _SIGNED, "f": _FLOAT}
_SPECIAL = {*_COMPARISONS, "isnan", "isinf", "switch", "second"}


def _operand_dtypes(node: Apply) -> tuple[str, ...]:
    return node.op.operand_dtypes(tuple(x.dtype for x in node.inputs), node.out.dtype)


def has_expression(node: Apply, fp64: bool) -> bool:
    if not isinstance(node.op, Primitive):
        return isinstance(node.op, Cast)
    wanted = _operand_dtypes(node)
    if "float64" in wanted and not fp64:
        return False
    return node.op.name in _SPECIAL or node.op.name in _TABLES[np.dtype(wanted[0]).kind]


class Vectors:
    """Writes expressions on vectors of so many lanes."""

    def __init__(self, lanes: int, library: Library) -> None:
        self.lanes, self.library = lanes, library

    def type(self, dtype: str) -> str:
        return f"{ELEMENT_TYPES[dtype]}{self.lanes}"

    def expand(self, text: str, dtype: str) -> str:
        """Make text in the library's generic terms specific to a dtype."""
        return self.library.specialize(text, dtype, self.lanes)

    def literal(self, value: Any, dtype: str) -> str:
        number = np.asarray(value).astype(dtype)[()]
        if dtype == "bool":
            text = str(-int(number))
        elif dtype.startswith("float"):
            suffix = "" if dtype == "float64" else "f"
            special = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
            text = special.get(str(number)) or float(number).hex() + suffix
        else:
            text = f"({ELEMENT_TYPES[dtype]}){int(number) % 2**64:#x}UL"
        return f"({self.type(dtype)})({text})"

    def _converted(self, text: str, source: str, target: str) -> str:
        if self.type(source) == self.type(target):
            return text
        count = max(pieces(ELEMENT_TYPES[dtype], self.lanes) for dtype in (source, target))
        part = f"{ELEMENT_TYPES[target]}{self.lanes // count}"
        return f"CONVERT_IN_{count}({self.type(target)}, {part}, {text})"

    def mask(self, text: str, dtype: str) -> str:
        """Turn the result of comparing vectors of this dtype into a boolean."""
        return self._converted(f"({text})", _mask_dtype(dtype), "int32")

    def select(self, condition: str, a: str, b: str, dtype: str) -> str:
        return f"{self._converted(condition, 'int32', _mask_dtype(dtype))} ? {a} : {b}"

    def cast(self, text: str, source: str, target: str) -> str:
        if source == target:
            return text
        if target == "bool":
            return self.mask(f"{text} != {self.literal(0, source)}", source)
        if source == "bool":
            return (
                f"({self.select(text, self.literal(1, target), self.literal(0, target), target)})"
            )
        if target == "float16":
            wide = "float64" if source == "float64" else "float32"
            text = f"{self.expand('gc_round_to_half', wide)}({self._converted(text, source, wide)})"
            source = wide
        if source.startswith("float") and target in ("int8", "int16", "uint8", "uint16", "uint32"):
            # NumPy goes through a wider integer, so that a value out of range wraps around.
            wide = "int64" if target == "uint32" else "int32"
            text, source = self._converted(text, source, wide), wide
        return self._converted(text, source, target)

    def primitive(self, name: str, dtype: str, operands: Sequence[str]) -> str:
        """Apply a function to the named vectors, which have this dtype."""
        return self.expand(_TABLES[np.dtype(dtype).kind][name], dtype).format(*operands)

    def node(self, node: Apply, names: Sequence[str]) -> str:
        """Return the expression for a node, from the names of its operands."""
        op, result = node.op, node.out.dtype
        if isinstance(op, Cast):
            return self.cast(names[0], node.inputs[0].dtype, result)
        wanted = _operand_dtypes(node)
        operands = [
            self.cast(name, x.dtype, dtype) for name, x, dtype in zip(names, node.inputs, wanted)
        ]
        if op.name in _COMPARISONS:
            return self._comparison(_COMPARISONS[op.name], operands, wanted)
        if op.name in ("isnan", "isinf"):
            test = "{0} != {0}" if op.name == "isnan" else "gc_abs({0}) == (T)(INFINITY)"
            is_float = wanted[0].startswith("float")
            return (
                self.mask(self.expand(test, wanted[0]).format(*operands), wanted[0])
                if is_float
                else self.literal(0, "bool")
            )
        if op.name == "switch":
            return self.select(operands[0], operands[1], operands[2], wanted[1])
        return self.cast(f"({self.primitive(op.name, wanted[0], operands)})", wanted[0], result)

    def _comparison(self, sign: str, operands: Sequence[str], dtypes: Sequence[str]) -> str:
        a, b = operands
        if dtypes[0] == "bool":
            return f"-{a} {sign} -{b}"
        if dtypes[0] == dtypes[1]:
            return self.mask(f"{a} {sign} {b}", dtypes[0])
        # An int64 and a uint64: where the first is negative, the outcome is known.
        signed, unsigned = operands[dtypes.index("int64")], self.type("uint64")
        smaller = "<" if dtypes[0] == "int64" else ">"
        outcome = self.literal(-(smaller in sign or sign == "!="), "int64")
        usual = f"as_{unsigned}({a}) {sign} as_{unsigned}({b})"
        return self.mask(f"{signed} < {self.literal(0, 'int64')} ? {outcome} : {usual}", "int64")


def _mask_dtype(dtype: str) -> str:
    return "int32" if dtype in ("bool", "float16") else f"int{8 * np.dtype(dtype).itemsize}"
