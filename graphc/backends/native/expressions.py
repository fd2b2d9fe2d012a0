"""The LLVM instructions for each expression of the kernel IR."""

from __future__ import annotations

import struct
from collections.abc import Iterable

from graphc.backends.ir import dtypes
from graphc.backends.ir.dtypes import DType, DTypeKind
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import at_most, broadcast
from graphc.backends.native.halves import from_half, to_half

_ELEMENTS = {
    dtypes.FLOAT16: "half",
    dtypes.FLOAT32: "float",
    dtypes.FLOAT64: "double",
    dtypes.BOOL: "i1",
}
_BITWISE = {name: name for name in ("add", "sub", "mul", "and", "or", "xor", "shl")}
_ORDERS = ("lt", "le", "gt", "ge")
_EQUALITY = {"eq": "icmp eq", "ne": "icmp ne"}
_SIGNED = {**_BITWISE, **_EQUALITY, "div": "sdiv", "rem": "srem", "shr": "ashr"}
_SIGNED |= {name: f"icmp s{name}" for name in _ORDERS}
_UNSIGNED = {**_BITWISE, **_EQUALITY, "div": "udiv", "rem": "urem", "shr": "lshr"}
_UNSIGNED |= {name: f"icmp u{name}" for name in _ORDERS}
_REAL = {name: f"f{name}" for name in ("add", "sub", "mul", "div")} | {"ne": "fcmp une"}
_REAL |= {name: f"fcmp o{name}" for name in (*_ORDERS, "eq")}
_INSTRUCTIONS = {DTypeKind.SIGNED: _SIGNED, DTypeKind.FLOAT: _REAL}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "muladd": "fmuladd"}


def llvm_type(kind: ir.ValueType) -> str:
    element = _ELEMENTS.get(kind.dtype) or f"i{kind.bits}"
    return element if kind.lanes == 1 else f"<{kind.lanes} x {element}>"


def _overload(kind: ir.ValueType) -> str:
    element = f"f{kind.bits}" if kind.dtype.is_float else llvm_type(ir.ValueType(kind.dtype))
    return element if kind.lanes == 1 else f"v{kind.lanes}{element}"


def subroutine_name(called: ir.Subroutine) -> str:
    kind = called.parameters[0].type
    return f"{called.name}.{kind.dtype}.{kind.lanes}"


def _listed(element: str, numbers: Iterable[int]) -> str:
    return f"<{', '.join(f'{element} {number}' for number in numbers)}>"


def _literal(value: float, kind: ir.ValueType) -> str:
    text = f"0x{struct.pack('>d', value).hex()}" if kind.dtype.is_float else str(int(value))
    return text if kind.lanes == 1 else f"splat ({llvm_type(ir.ValueType(kind.dtype))} {text})"


def _conversion(source: DType, target: DType) -> str:
    sign = "s" if (target if source.is_float else source).is_signed else "u"
    if source.is_float != target.is_float:
        return f"fpto{sign}i" if source.is_float else f"{sign}itofp"
    if source.bits == target.bits:
        return "bitcast"
    if source.is_float:
        return "fpext" if source.bits < target.bits else "fptrunc"
    return "trunc" if source.bits > target.bits else "zext" if sign == "u" else "sext"


def _stored_as(access: ir.Load) -> ir.ValueType:
    return access.type.of(dtypes.UINT16) if access.pointer.dtype.is_half else access.type


class LlvmExpressions:
    """Prints those of one function into ``code``, and notes what else they need."""

    def __init__(self) -> None:
        self.declarations, self.code = dict[str, str](), list[str]()
        self.called: dict[ir.Subroutine, None] = {}
        self.values: dict[str, str] = {}
        self.cells: dict[str, str] = {}
        """The stack slot of each variable that is assigned to."""

    def emit(self, instruction: str) -> str:
        name = f"%r{len(self.code)}"
        self.code.append(f"  {name} = {instruction}")
        return name

    def typed(self, x: ir.Expression) -> str:
        return f"{llvm_type(x.type)} {self.value(x)}"

    def named(self, value: str, kind: ir.ValueType) -> ir.Var:
        """Let an expression read a value that is already computed."""
        self.values[value] = value
        return ir.Var(value, kind)

    def intrinsic(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        parameters = ", ".join(kind for kind, _ in arguments)
        self.declarations[name] = f"declare {result} @llvm.{name}({parameters})"
        call = f"call {result} @llvm.{name}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self.emit(call)
        self.code.append(f"  {call}")
        return ""

    def value(self, x: ir.Expression) -> str:
        kind = llvm_type(x.type)
        match x:
            case ir.Var(name) if name in self.cells:
                return self.emit(f"load {kind}, ptr {self.cells[name]}")
            case ir.Var(name):
                return self.values[name]
            case ir.Literal(value):
                return _literal(value, x.type)
            case ir.Ramp(step, count, index):
                lanes: ir.Expression = self._lane_numbers(index.lanes)
                lanes = at_most(lanes, broadcast(count - 1, index.lanes)) if count else lanes
                return self.value(lanes * broadcast(step, index.lanes))
            case ir.ShuffleXor(value, distance):
                return self._shuffled(
                    self.typed(value), x.type, [k ^ distance for k in range(x.type.lanes)]
                )
            case ir.Load(pointer):
                loaded = self._load(x)
                if not pointer.dtype.is_half:
                    return loaded
                word = self.named(loaded, _stored_as(x))
                return self._half_converted(word, pointer.dtype, from_half(word, pointer.dtype))
            case ir.Address():
                return self.emit(f"ptrtoint ptr {self.address(x)} to i64")
            case ir.Call(called, arguments):
                given, self.called[called] = ", ".join(map(self.typed, arguments)), None
                return self.emit(f"call fastcc {kind} @{subroutine_name(called)}({given})")
            case ir.Operation():
                return self._operation(x, kind)
        raise TypeError(f"a finished kernel holds no {type(x).__name__}")

    def _half_converted(self, x: ir.Var, dtype: DType, by_arithmetic: ir.Expression) -> str:
        """Convert float16 by an instruction if the processor has one. LLVM drops the other way."""
        if dtype is dtypes.BFLOAT16:
            return self.value(by_arithmetic)
        first, second = ("fptrunc", "bitcast") if x.type.dtype.is_float else ("bitcast", "fpext")
        half, kind = llvm_type(x.type.of(dtype)), llvm_type(by_arithmetic.type)
        number = self.emit(f"{first} {self.typed(x)} to {half}")
        converted = self.emit(f"{second} {half} {number} to {kind}")
        has_it = self.emit("call i1 @converts_halves()")
        return self.emit(f"select i1 {has_it}, {kind} {converted}, {self.typed(by_arithmetic)}")

    def _lane_numbers(self, lanes: int) -> ir.Var:
        return self.named(_listed("i64", range(lanes)), ir.ValueType(dtypes.INDEX, lanes))

    def _shuffled(self, vector: str, kind: ir.ValueType, lanes: list[int]) -> str:
        order = f"<{len(lanes)} x i32> {_listed('i32', lanes)}"
        return self.emit(f"shufflevector {vector}, {llvm_type(kind)} poison, {order}")

    def _operation(self, x: ir.Operation, kind: str) -> str:
        name, lanes = x.name, x.type.lanes
        match name, x.operands:
            case _, (a, b) if name in ir.INFIX:
                instruction = _INSTRUCTIONS.get(a.type.dtype.kind, _UNSIGNED)[name]
                never_wraps = a.type.dtype is dtypes.INDEX and name in ("add", "sub", "mul")
                return self.emit(
                    f"{instruction}{' nsw' * never_wraps} {self.typed(a)}, {self.value(b)}"
                )
            case "neg", (a,):
                return (
                    self.emit(f"fneg {self.typed(a)}")
                    if a.type.dtype.is_float
                    else self.value(0 - a)
                )
            case "not", (a,):
                return self.value(a ^ -1)
            case "select", operands:
                return self.emit(f"select {', '.join(map(self.typed, operands))}")
            case "abs" | "sqrt" | "muladd", operands:
                given = [(kind, self.value(a)) for a in operands]
                return self.intrinsic(kind, f"{_INTRINSICS[name]}.{_overload(x.type)}", *given)
            case "dot_pairs", (total, *factors):
                halves = f"<{2 * lanes} x bfloat>"
                pairs = [
                    (halves, self.emit(f"bitcast {self.typed(a)} to {halves}")) for a in factors
                ]
                name = f"x86.avx512bf16.dpbf16ps.{32 * lanes}"
                return self.intrinsic(kind, name, (kind, self.value(total)), *pairs)
            case "convert", (a,):
                how = _conversion(a.type.dtype, x.type.dtype)
                converted = self.emit(f"{how} {self.typed(a)} to {kind}")
                # Out of range, the result is any number, but not poison.
                return (
                    self.emit(f"freeze {kind} {converted}") if how.startswith("fpto") else converted
                )
            case "bitcast", (a,):
                return self.emit(f"bitcast {self.typed(a)} to {kind}")
            case "broadcast", (a,):
                first = self.emit(f"insertelement {kind} poison, {self.typed(a)}, i32 0")
                return self._shuffled(f"{kind} {first}", x.type, [0] * lanes)
            case "first", (a,):
                return self.emit(f"extractelement {self.typed(a)}, i32 0")
            case "any", (a,) if a.type.lanes == 1:
                return self.value(a)
            case "any", (a,):
                word = self.emit(f"bitcast {self.typed(a)} to i{a.type.lanes}")
                return self.emit(f"icmp ne i{a.type.lanes} {word}, 0")
        raise TypeError(f"a CPU's kernel holds no {name}")

    def _element(self, pointer: ir.Pointer, start: str, distance: ir.Expression) -> str:
        element = f"i{pointer.dtype.bits}"
        return self.emit(f"getelementptr {element}, ptr {start}, {self.typed(distance)}")

    def address(self, x: ir.Load | ir.Address) -> str:
        pointer, start = x.pointer, f"%{x.pointer.name}"
        if pointer.space is ir.Space.CONSTANT:
            start, words = f"@{pointer.name}", ", ".join(f"i64 {word}" for word in pointer.table)
            self.declarations[start] = (
                f"{start} = internal constant [{len(pointer.table)} x i64] [{words}]"
            )
        return self._element(pointer, start, x.index)

    def _first_lanes(self, ramp: ir.Ramp) -> tuple[str, str]:
        lanes = ramp.type.lanes
        mask = self._lane_numbers(lanes) < broadcast(ramp.count or ir.Literal(lanes), lanes)
        return llvm_type(mask.type), self.value(mask)

    def _load(self, x: ir.Load) -> str:
        """Nothing is assumed of an array's alignment."""
        start, held, offsets = self.address(x), _stored_as(x), x.offsets
        kind, element = llvm_type(held), llvm_type(ir.ValueType(held.dtype))
        if offsets is None or x.is_dense:
            return self.emit(f"load {kind}, ptr {start}, align 1")
        if not isinstance(offsets, ir.Ramp):
            places = f"<{held.lanes} x ptr>", self._element(x.pointer, start, offsets)
            every = f"<{held.lanes} x i1>", "splat (i1 1)"
            name = f"masked.gather.{_overload(held)}.v{held.lanes}p0"
            return self.intrinsic(kind, name, places, ("i32", "1"), every, (kind, "poison"))

        def lane(number: ir.Expression) -> str:
            place = self._element(x.pointer, start, number * offsets.step)
            return self.emit(f"load {element}, ptr {place}, align 1")

        if offsets.count and offsets.step == ir.Literal(1):
            last = self.named(lane(offsets.count - 1), ir.ValueType(held.dtype))
            others = self._first_lanes(offsets), (kind, self.value(broadcast(last, held.lanes)))
            name = f"masked.load.{_overload(held)}.p0"
            return self.intrinsic(kind, name, ("ptr", start), ("i32", "1"), *others)
        vector = "poison"
        for k in range(held.lanes):
            value = lane(at_most(offsets.count - 1, k) if offsets.count else ir.Literal(k))
            vector = self.emit(f"insertelement {kind} {vector}, {element} {value}, i32 {k}")
        return vector

    def store(self, store: ir.Store) -> None:
        target, given = store.target, store.value
        start, held, offsets = self.address(target), _stored_as(target), target.offsets
        kind, value = llvm_type(held), self.value(given)
        if target.pointer.dtype.is_half:
            wide, dtype = self.named(value, given.type), target.pointer.dtype
            value = self._half_converted(wide, dtype, to_half(wide, dtype))
        if not isinstance(offsets, ir.Ramp) or target.is_dense:
            hint = f"{store.alignment}, !nontemporal !{{i32 1}}" if store.streams else "1"
            self.code.append(f"  store {kind} {value}, ptr {start}, align {hint}")
        elif offsets.count:
            places, name = ("ptr", start), f"masked.store.{_overload(held)}.p0"
            if offsets.step != ir.Literal(1):
                places = f"<{held.lanes} x ptr>", self._element(target.pointer, start, offsets)
                name = f"masked.scatter.{_overload(held)}.v{held.lanes}p0"
            self.intrinsic(
                "void", name, (kind, value), places, ("i32", "1"), self._first_lanes(offsets)
            )
        else:
            for k in range(held.lanes):
                lane = self.emit(f"extractelement {kind} {value}, i32 {k}")
                place = self._element(target.pointer, start, offsets.step * k)
                element = llvm_type(ir.ValueType(held.dtype))
                self.code.append(f"  store {element} {lane}, ptr {place}, align 1")
