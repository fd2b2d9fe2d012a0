"""Printing a finished kernel as a module of LLVM IR."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

import numpy as np

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.program.arguments import FAULT, numbers
from graphc.backends.native.expressions import LlvmExpressions, llvm_type, subroutine_name
from graphc.backends.native.imports import imported

KERNEL_NAME = "kernel"
_SELDOM = ', !prof !{!"branch_weights", i32 1, i32 2000}'
_FOR_READING, _INTO_ALL_CACHES, _DATA = (("i32", str(number)) for number in (0, 3, 1))


class _Statements(LlvmExpressions):
    def __init__(self) -> None:
        super().__init__()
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
        self.code += [f"  br {again}, label %{top}, label %{end}", f"{end}:"]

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
            case ir.Fault():
                flag = self.emit(f"getelementptr i64, ptr %numbers, i64 {FAULT}")
                self.code.append(f"  store atomic i64 1, ptr {flag} monotonic, align 8")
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
        lines = [f"define {header} nounwind {{", *self.frame, *self.code, f"  ret {result}", "}"]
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


def kernel_source(kernel: ir.Kernel) -> Source:
    """Its one public function takes its numbers, the storages' addresses, and its share of tasks."""
    printer = _Statements()
    pairs = [(f"{p.name}_slot", f"{p.name}_offset") for p in kernel.pointers]
    for position, name in enumerate(numbers([x.name for x in kernel.scalars], pairs)):
        if isinstance(name, str):
            place = printer.emit(f"getelementptr i64, ptr %numbers, i64 {position}")
            printer.values[name] = printer.emit(f"load i64, ptr {place}")
    for pointer, (slot, offset) in zip(kernel.pointers, pairs):
        place = printer.emit(f"getelementptr ptr, ptr %storages, i64 {printer.values[slot]}")
        start, bits = printer.emit(f"load ptr, ptr {place}"), 8 * np.dtype(pointer.dtype).itemsize
        element = f"getelementptr i{bits}, ptr {start}, i64 {printer.values[offset]}"
        printer.code.append(f"  %{pointer.name} = {element}")
    printer.block(kernel.body)
    header = f"void @{KERNEL_NAME}(ptr %numbers, ptr %storages, i64 %worker, i64 %workers)"
    return _source(*printer.function(KERNEL_NAME, header, "void"))
