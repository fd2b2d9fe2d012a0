"""Printing a finished kernel as a module of LLVM IR."""

from __future__ import annotations

import functools
import hashlib
import itertools
import sys
from collections.abc import Sequence
from typing import NamedTuple

from graphc.backends.ir.commands import SCRATCH_BYTES, STATUS
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import any_lane, unequal
from graphc.backends.native.expressions import LlvmExpressions, llvm_type, subroutine_name
from graphc.backends.native.imports import address_name, imported
from graphc.errors import KernelBuildError

KERNEL_NAME, SHARE_OUT, LAPS = "kernel", "share_out", "laps"
UNROLLED = '!{!"llvm.loop.unroll.full"}'
_KEPT_ROLLED = '!{!"llvm.loop.unroll.disable"}'
_SELDOM = ', !prof !{!"branch_weights", i32 1, i32 2000}'
_LARGEST_ON_STACK, _ALIGNMENT = 1 << 10, 64
# Touching each page of a frame finds the end of a stack. Windows has its own way.
_ATTRIBUTES = "nounwind" + ' "probe-stack"="inline-asm"' * (sys.platform != "win32")
_PARAMETERS = ["ptr", "ptr", "ptr", "i64", "i64"]
_FOR_READING, _INTO_ALL_CACHES, _DATA = (("i32", str(number)) for number in (0, 3, 1))


class _Statements(LlvmExpressions):
    def __init__(self, has_unrolled_loops: bool = False) -> None:
        super().__init__()
        self.has_unrolled_loops, self.spills = has_unrolled_loops, dict[str, int]()
        self.frame, self.labels = list[str](), (f"block{k}" for k in itertools.count())

    def block(self, body: ir.Block) -> None:
        outside = dict(self.cells)
        for statement in body:
            self.statement(statement)
        self.cells = outside

    def enter(self, label: str, after: str = "") -> None:
        """End the block with a jump, by default to the one that begins here."""
        self.code += [f"  br label %{after or label}", f"{label}:"]

    def choose(self, condition: ir.Expression, otherwise: str, hint: str = "") -> None:
        label = next(self.labels)
        jump = f"br {self.typed(condition)}, label %{label}, label %{otherwise}{hint}"
        self.code += [f"  {jump}", f"{label}:"]

    def _loop(self, loop: ir.For) -> None:
        """The test stands at the end too, so that a step takes one jump."""
        start, step = loop.start, loop.step
        if loop.kind is ir.LoopKind.PARALLEL:
            start, step = self.named("%worker", ir.INDEX), self.named("%workers", ir.INDEX)
        first, stop = (self.named(self.value(x), ir.INDEX) for x in (start, loop.stop))
        before, top, latch, end = itertools.islice(self.labels, 4)
        self.choose(first < stop, end)
        self.enter(before)
        self.enter(top)
        counter = self.emit(f"phi i64 [{self.value(first)}, %{before}], [%{latch}.next, %{latch}]")
        self.values[loop.var.name] = counter
        self.block(loop.body)
        self.enter(latch)
        self.code.append(f"  %{latch}.next = add nsw i64 {counter}, {self.value(step)}")
        goes_on = self.named(f"%{latch}.next", ir.INDEX) < stop
        again = "i1 false" if loop.kind is ir.LoopKind.TAIL else self.typed(goes_on)
        hint = self._hint(UNROLLED if loop.kind is ir.LoopKind.UNROLLED else _KEPT_ROLLED)
        self.code += [f"  br {again}, label %{top}, label %{end}{hint}", f"{end}:"]

    def _hint(self, wish: str) -> str:
        if not self.has_unrolled_loops:
            return ""
        node = f"!{len(self.code)}"
        self.declarations[node] = f"{node} = distinct !{{{node}, {wish}}}"
        return f", !llvm.loop {node}"

    def _report(self, failure: int) -> None:
        flag = self.emit(f"getelementptr i64, ptr %registers, i64 {STATUS}")
        self.code.append(f"  store atomic i64 {failure}, ptr {flag} monotonic, align 8")

    def _spilled(self, name: str, values: Sequence[str]) -> str:
        """Put words in the stack's array of this name."""
        self.spills[name] = max(self.spills.get(name, 0), len(values))
        for position, value in enumerate(values):
            place = self.emit(f"getelementptr i64, ptr %{name}, i64 {position}")
            self.code.append(f"  store {value}, ptr {place}")
        return f"ptr %{name}"

    def _invoke(self, call: ir.Invoke) -> None:
        pointers = [x for k in range(len(call.addresses)) for x in (STATUS + 1 + k, 0)]
        numbers = [f"i64 {x}" for x in (*map(self.value, call.scalars), *pointers)]
        addresses = ["i64 0", *[f"ptr {self.address(x)}" for x in call.addresses]]
        registers = self._spilled("invoked.registers", addresses)
        given = f"{self._spilled('invoked.numbers', numbers)}, {registers}, ptr %spare"
        name = invoked_name(call.kernel)
        self.declarations[name] = imported(name, "void", _PARAMETERS)
        self.declarations[SHARE_OUT] = imported(SHARE_OUT, "i32", [*["ptr"] * 4, *["i64"] * 4])
        if call.threads == ir.Literal(1):
            self.code.append(f"  call void @{name}({given}, i64 0, i64 1)")
        else:
            function, tasks = (
                self.emit(f"load ptr, ptr @{address_name(name)}"),
                self.typed(call.tasks),
            )
            shares = f"i64 0, {tasks}, {tasks}, {self.typed(call.threads)}"
            self.emit(f"call i32 @{SHARE_OUT}(ptr {function}, {given}, {shares})")
        if call.kernel.may_fault:
            flag = self.emit(f"getelementptr i64, {registers}, i64 {STATUS}")
            fault = self.named(self.emit(f"load i64, ptr {flag}"), ir.INDEX)
            self.statement(ir.If(any_lane(unequal(fault, 0)), (ir.Abort(call.failure),)))

    def statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Let(var, value):
                self.values[var.name] = self.value(value)
            case ir.Declare(var, value):
                self.cells[var.name] = cell = f"%{var.name}.{len(self.frame)}"
                self.frame.append(f"  {cell} = alloca {llvm_type(var.type)}")
                self.statement(ir.Assign(var, value))
            case ir.Assign(var, value):
                self.code.append(f"  store {self.typed(value)}, ptr {self.cells[var.name]}")
            case ir.Store():
                self.store(statement)
            case ir.For():
                self._loop(statement)
            case ir.While(condition, body):
                top, end = itertools.islice(self.labels, 2)
                self.enter(top)
                self.choose(condition, end)
                self.block(body)
                self.enter(end, after=top)
            case ir.If(condition, body, otherwise):
                other, end = itertools.islice(self.labels, 2)
                is_seldom = isinstance(condition, ir.Operation) and condition.name == "any"
                self.choose(condition, other, _SELDOM * is_seldom)
                self.block(body)
                self.enter(other, after=end)
                self.block(otherwise)
                self.enter(end)
            case ir.Fault(failure):
                self._report(failure)
            case ir.Abort(failure):
                self._report(failure)
                self.code += ["  ret void", f"{next(self.labels)}:"]
            case ir.Invoke():
                self._invoke(statement)
            case ir.Fence():
                self.code.append("  call void @fence()")
            case ir.Prefetch(address):
                place = "ptr", self.emit(f"inttoptr {self.typed(address)} to ptr")
                self.intrinsic("void", "prefetch.p0", place, _FOR_READING, _INTO_ALL_CACHES, _DATA)
            case _:
                raise TypeError(f"a CPU's kernel holds no {type(statement).__name__}")

    def function(
        self, name: str, header: str, result: str
    ) -> tuple[dict[str, str], set[ir.Subroutine]]:
        parts, needs = dict(self.declarations), set[ir.Subroutine]()
        for called in self.called:
            if called.is_inlined:
                own, further = _definition(called)
                parts, needs = parts | own, needs | further
            else:
                result_type = f"fastcc {llvm_type(called.result.type)}"
                kinds = [llvm_type(x.type) for x in called.parameters]
                parts[subroutine_name(called)] = imported(
                    subroutine_name(called), result_type, kinds
                )
                needs.add(called)
        lines = [
            f"define {header} {_ATTRIBUTES} {{",
            *self.frame,
            *self.code,
            f"  ret {result}",
            "}",
        ]
        return parts | {name: "\n".join(lines)}, needs


def _signature(called: ir.Subroutine) -> str:
    parameters = ", ".join(f"{llvm_type(x.type)} %{x.name}" for x in called.parameters)
    return f"fastcc {llvm_type(called.result.type)} @{subroutine_name(called)}({parameters})"


@functools.lru_cache(maxsize=1024)
def _definition(called: ir.Subroutine) -> tuple[dict[str, str], set[ir.Subroutine]]:
    """Return a subroutine's text with all that it needs, and the outlined ones that it calls."""
    printer = _Statements()
    printer.values = {x.name: f"%{x.name}" for x in called.parameters}
    for statement in called.body:
        printer.statement(statement)
    header = (
        f"internal {_signature(called)} alwaysinline" if called.is_inlined else _signature(called)
    )
    return printer.function(subroutine_name(called), header, printer.typed(called.result))


class Source(NamedTuple):
    text: str
    needs: set[ir.Subroutine]
    """The outlined subroutines that it calls. Each is a module of its own, which is built once."""


def _source(parts: dict[str, str], needs: set[ir.Subroutine]) -> Source:
    return Source("\n\n".join(parts.values()) + "\n", needs)


def subroutine_source(called: ir.Subroutine) -> Source:
    return _source(*_definition(called))


@functools.lru_cache(maxsize=1024)
def invoked_name(kernel: ir.Kernel) -> str:
    """A caller's text must tell it from callers of other kernels, as it is the key to its code."""
    return f"kernel.{hashlib.sha256(kernel_source(kernel).text.encode()).hexdigest()[:32]}"


class _TimedStatements(_Statements):
    """Each call of another kernel adds its ticks, and 1, to its own pair of words."""

    sites = 0

    def _invoke(self, call: ir.Invoke) -> None:
        started = self.intrinsic("i64", "readcyclecounter")
        super()._invoke(call)
        elapsed = self.emit(f"sub i64 {self.intrinsic('i64', 'readcyclecounter')}, {started}")
        for position, amount in enumerate((elapsed, "1"), 2 * self.sites):
            place = self.emit(f"getelementptr i64, ptr @{LAPS}, i64 {position}")
            total = self.emit(f"add i64 {self.emit(f'load i64, ptr {place}')}, {amount}")
            self.code.append(f"  store i64 {total}, ptr {place}")
        self.sites += 1
        words = f"[{2 * self.sites} x i64]"
        self.declarations[LAPS] = f"@{LAPS} = dso_local global {words} zeroinitializer"


def _scratch_layout(kernel: ir.Kernel) -> tuple[dict[ir.Pointer, int], int]:
    """Return where each array that is too large for a stack starts in scratch memory, and their end."""
    starts, end = dict[ir.Pointer, int](), 0
    for array in kernel.arrays:
        if (nbytes := array.length * array.dtype.itemsize) > _LARGEST_ON_STACK:
            starts[array], end = end, end + nbytes + -nbytes % _ALIGNMENT
    return starts, end


def scratch_bytes(kernel: ir.Kernel) -> int:
    return _scratch_layout(kernel)[1] + max(map(scratch_bytes, kernel.invoked), default=0)


def kernel_source(kernel: ir.Kernel, is_timed: bool = False) -> Source:
    """Print a module whose one public function runs task ``worker`` of ``workers``.

    Its ``numbers`` are the scalars, and then for each pointer a register and bytes to add to that.
    It reports a fault in the register ``STATUS``.
    """
    if scratch_bytes(kernel) > SCRATCH_BYTES:
        raise KernelBuildError(f"a kernel's private arrays take more than {SCRATCH_BYTES:,} bytes")
    loops = [x for x in ir.statements(kernel.body) if isinstance(x, ir.For)]
    printer = (_TimedStatements if is_timed else _Statements)(
        any(x.kind is ir.LoopKind.UNROLLED for x in loops)
    )

    def word(array: str, position: int | str, kind: str = "i64") -> str:
        place = printer.emit(f"getelementptr i64, ptr %{array}, i64 {position}")
        return printer.emit(f"load {kind}, ptr {place}")

    positions = itertools.count()
    printer.values |= {x.name: word("numbers", next(positions)) for x in kernel.scalars}
    for pointer in kernel.pointers:
        base = word("registers", word("numbers", next(positions)), "ptr")
        offset = word("numbers", next(positions))
        printer.code.append(f"  %{pointer.name} = getelementptr i8, ptr {base}, i64 {offset}")
    printer.block(kernel.body)
    starts, end = _scratch_layout(kernel)
    for array in kernel.arrays:
        kind = f"[{array.length} x {llvm_type(ir.ValueType(array.dtype))}]"
        in_scratch = f"getelementptr i8, ptr %scratch, i64 {starts.get(array)}"
        place = in_scratch if array in starts else f"alloca {kind}, align {_ALIGNMENT}"
        printer.frame.append(f"  %{array.name} = {place}")
    printer.frame.append(f"  %spare = getelementptr i8, ptr %scratch, i64 {end}")
    printer.frame += [f"  %{x} = alloca [{count} x i64]" for x, count in printer.spills.items()]
    scratch = f"ptr noalias align {_ALIGNMENT} %scratch"
    header = (
        f"void @{KERNEL_NAME}(ptr %numbers, ptr %registers, {scratch}, i64 %worker, i64 %workers)"
    )
    return _source(*printer.function(KERNEL_NAME, header, "void"))
