"""The OpenCL C of each expression of the kernel IR.

A vector of booleans is a mask of signed integers, as wide as the values that were compared.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from graphc.backends.ir.dtypes import BOOL, INDEX, INT32, UINT32, UINT64, DType, DTypeKind
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import bitcast
from graphc.backends.ir.kernel.printer import needs_brackets
from graphc.backends.opencl import dialect
from graphc.backends.opencl.dialect import c_type
from graphc.backends.opencl.probe import SUB_GROUPS

USUAL_MASK = 32
"""The width of a mask that is assigned to, passed or returned."""
_WRAPPING = ("add", "sub", "mul", "neg", "shl")


def subroutine_name(called: ir.Subroutine) -> str:
    return f"gc_{called.name}_{c_type(called.parameters[0].type)}"


def held_as(kind: ir.ValueType, mask_bits: int = USUAL_MASK) -> ir.ValueType:
    return kind.of(DType.sized(DTypeKind.SIGNED, mask_bits)) if kind.dtype is BOOL else kind


def _number(value: float, kind: ir.ValueType) -> str:
    if kind.dtype.is_float:
        special = "NAN" if math.isnan(value) else f"{'-' * (value < 0)}INFINITY"
        if not math.isfinite(value):
            return f"({c_type(ir.ValueType(kind.dtype))}){special}"
        digits, exponent = float(value).hex().split("p")
        plain = f"{value:.1f}" if value * 2 % 1 == 0 and abs(value) < 1e6 else ""
        return (plain or f"{digits.rstrip('0')}p{exponent}") + "f" * (kind.bits == 32)
    if kind.dtype in (INDEX, INT32) and abs(value) < 2**31:
        return str(int(value))
    return f"({c_type(ir.ValueType(kind.dtype))}){int(value) % 2**64:#x}UL"


class CExpressions:
    """Prints those of one function. ``helpers`` gathers the definitions that they need."""

    def __init__(self, helpers: dict[str, str]) -> None:
        self.helpers = helpers
        self.masks: dict[str, int] = {}
        self.index, self.is_aligned = c_type(ir.INDEX), False

    def type_name(self, kind: ir.ValueType) -> str:
        return self.index if kind == ir.INDEX else c_type(kind)

    def moves_whole(self, x: ir.Load) -> bool:
        """Say whether a dense vector is one access to memory."""
        return self.is_aligned and not x.pointer.dtype.is_half

    def helper(
        self, define: Callable[..., str], kind: ir.ValueType, *of: ir.Pointer | ir.ValueType
    ) -> str:
        details = [dialect.element_type(x) if isinstance(x, ir.Pointer) else c_type(x) for x in of]
        name = "_".join([define.__name__, c_type(kind), *details]).replace(" ", "_")
        name = name.removesuffix(f"_global_{c_type(ir.ValueType(kind.dtype))}")
        if name not in self.helpers:
            self.helpers[name] = define(name, kind, *of)
        return name

    def mask_bits(self, x: ir.Expression) -> int:
        """Return the width that a mask has without being converted."""
        match x:
            case ir.Var(name):
                return self.masks.get(name, USUAL_MASK)
            case ir.Operation(name, (a, _)) if name in ir.COMPARISONS:
                return a.type.bits
            case ir.Operation("and" | "or" | "xor" | "not" | "select", (first, *_)):
                return self.mask_bits(first)
        return USUAL_MASK

    def value(self, x: ir.Expression, mask_bits: int = USUAL_MASK) -> str:
        if x.type.dtype is not BOOL or x.type.lanes == 1:
            return self._text(x)
        wanted, own = held_as(x.type, mask_bits), held_as(x.type, self.mask_bits(x))
        match x:
            case ir.Literal(value):
                return f"({c_type(wanted)})({-int(value)})"
            case ir.Operation("broadcast", (flag,)):
                return f"({c_type(wanted)})(({c_type(ir.ValueType(wanted.dtype))})-({self._text(flag)}))"
        return self._converted(self._text(x), own, wanted)

    def _converted(self, text: str, source: ir.ValueType, target: ir.ValueType) -> str:
        if target.lanes == 1:
            return f"({self.type_name(target)})({text})"
        if c_type(source) == c_type(target):
            return f"({text})" if " " in text and source.dtype is not BOOL else text
        return f"{self.helper(dialect.convert, target, source)}({text})"

    def address(self, x: ir.Load | ir.Address) -> str:
        if x.pointer.space is ir.Space.CONSTANT:
            words = ", ".join(f"{word:#x}UL" for word in x.pointer.table)
            declared = f"{dialect.element_type(x.pointer)} {x.pointer.name}[] = {{{words}}};\n"
            self.helpers.setdefault(x.pointer.name, declared)
        return f"{x.pointer.name} + {self._operand('add', 0, x.index)}".removesuffix(" + 0")

    def run(self, ramp: ir.Ramp) -> str:
        """Return the stride between lanes, and how many there are."""
        return f"{self.value(ramp.step)}, {self.value(ramp.count or ir.Literal(ramp.type.lanes))}"

    def _load(self, x: ir.Load) -> str:
        address, pointer = self.address(x), x.pointer
        if x.offsets is None:
            return dialect.read(pointer, pointer.name, self.value(x.index))
        if x.is_dense:
            load = dialect.load_aligned if self.moves_whole(x) else dialect.load
            return f"{self.helper(load, x.type, pointer)}({address})"
        if isinstance(x.offsets, ir.Ramp):
            return f"{self.helper(dialect.load_some, x.type, pointer)}({address}, {self.run(x.offsets)})"
        return f"{self.helper(dialect.gather, x.type, pointer)}({address}, {self.value(x.offsets)})"

    def _text(self, x: ir.Expression) -> str:
        match x:
            case ir.Var(name):
                return name
            case ir.Literal(value, kind) if kind.lanes > 1:
                return f"({c_type(kind)})({_number(value, kind)})"
            case ir.Literal(value, kind):
                return str(int(value)) if kind.dtype is BOOL else _number(value, kind)
            case ir.Ramp(step, count, kind):
                last = count and f"{self._operand('sub', 0, count)} - 1"
                lanes = dialect.by_lanes(
                    kind, lambda k: f"{k} < {last} ? {k} : {last}" if last else str(k)
                )
                return f"({lanes} * ({c_type(kind)})({self.value(step)}))"
            case ir.ShuffleXor(value, distance, kind):
                return f"({self.value(value)}).s{''.join(f'{k ^ distance:x}' for k in range(kind.lanes))}"
            case ir.Load():
                return self._load(x)
            case ir.Address():
                return f"(long)(size_t)({self.address(x)})"
            case ir.Call(called, arguments):
                return f"{subroutine_name(called)}({', '.join(map(self.value, arguments))})"
            case ir.Operation(_, _, kind) if kind.lanes == 1 and kind.dtype.wraps:
                return self._scalar_integer(x)
            case ir.Operation():
                return self._operation(x)
        raise TypeError(f"a finished kernel holds no {type(x).__name__}")

    def _scalar_integer(self, x: ir.Operation) -> str:
        """C widens narrow scalars, and lets a signed one overflow only as an unsigned one."""
        if x.name in ("convert", "bitcast", "first", "shuffle"):
            return self._operation(x)
        wide = ir.ValueType(UINT64 if x.type.bits == 64 else UINT32)
        if x.name in _WRAPPING and x.type != wide:
            operands = tuple(ir.Operation("convert", (y,), wide) for y in x.operands)
            return f"({c_type(x.type)})({self._operation(ir.Operation(x.name, operands, wide))})"
        text = self._operation(x)
        return f"({c_type(x.type)})({text})" if x.type.bits < 32 else text

    def _operand(
        self, parent: str, position: int, x: ir.Expression, mask_bits: int = USUAL_MASK
    ) -> str:
        text = self.value(x, mask_bits)
        return f"({text})" if needs_brackets(parent, position, x) or text[0] == "-" else text

    def _operation(self, x: ir.Operation) -> str:
        name, kind, is_vector, is_bool = x.name, x.type, x.type.lanes > 1, x.type.dtype is BOOL
        own = self.mask_bits(x.operands[0]) if x.operands else USUAL_MASK

        def operand(position: int, parent: str = name) -> str:
            return self._operand(parent, position, x.operands[position], own)

        match name, x.operands:
            case _, (_, _) if name in ir.INFIX:
                return f"{operand(0)} {ir.INFIX[name]} {operand(1)}"
            case "muladd", _:
                return f"({operand(0, 'mul')} * {operand(1, 'mul')} + {operand(2, 'add')})"
            case "neg", _:
                return f"-{self._operand('neg', 0, x.operands[0])}"
            case "not", _:
                return f"{'!' if is_bool and not is_vector else '~'}{operand(0)}"
            case "select", (condition, a, b) if kind.bits == 8 and not (is_bool or is_vector):
                # Between a byte and a constant, ?: crashes Mesa's llvmpipe.
                casts = [f"({c_type(kind)})({self.value(y)})" for y in (b, a, condition)]
                return f"select({', '.join(casts)})"
            case "select", (condition, a, b):
                chooser = self._operand(name, 0, condition, own if is_bool else kind.bits)
                return f"({chooser} ? {self.value(a, own)} : {self.value(b, own)})"
            case "abs", (a,):
                word = bitcast(a, UINT64 if kind.bits == 64 else UINT32)
                return self.value(bitcast(word & (1 << kind.bits - 1) - 1, kind.dtype))
            case "sqrt", (a,):
                root = self.helper(dialect.root, kind) if is_vector else f"({c_type(kind)})ROOT"
                return f"{root}({self.value(a)})"
            case "convert", (a,):
                return self._converted(self.value(a), a.type, kind)
            case "bitcast", (a,):
                text = self.value(a) if a.type != ir.INDEX else f"(long)({self.value(a)})"
                return f"as_{c_type(kind)}({text})"
            case "broadcast", (a,):
                return f"({c_type(kind)})({self.value(a)})"
            case "first", (a,):
                lane = f"({self.value(a, own)}).s0"
                return f"({lane} != 0)" if is_bool else lane
            case "any", (a,) if a.type.lanes > 1:
                return (
                    f"{self.helper(dialect.any_lane, held_as(a.type, own))}({self.value(a, own)})"
                )
            case "any", _:
                return operand(0)
            case "shuffle", (a, lane):
                self.helpers.setdefault("shuffle_int", SUB_GROUPS)
                return f"{self.helper(dialect.shuffle, kind)}({self.value(a)}, {self.value(lane)})"
            case "local_id", _:
                return f"({self.index})get_local_id(0)"
        raise TypeError(f"a finished kernel holds no {name}")
