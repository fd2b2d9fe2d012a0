"""Printing finished kernels as OpenCL C 1.2."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.walk import subroutines
from graphc.backends.opencl import dialect
from graphc.backends.opencl.arguments import Entry, epilogue, function_header, prologue
from graphc.backends.opencl.dialect import c_type
from graphc.backends.opencl.expressions import USUAL_MASK, CExpressions, held_as, subroutine_name


class _Statements(CExpressions):
    def __init__(self, helpers: dict[str, str], functions: Sequence[ir.Kernel] = ()) -> None:
        super().__init__(helpers)
        self.functions = {kernel: f"c{number}" for number, kernel in enumerate(functions)}
        """The names of the functions that do some kernels' work."""
        self.has_groups = False

    def block(self, header: str, body: ir.Block, *after: str) -> Iterator[str]:
        yield f"{header} {{"
        yield from (f"    {line}" for statement in body for line in self.lines(statement))
        yield from (f"    {line}" for line in after)
        yield "}"

    def _defined(self, var: ir.Var, value: ir.Expression, mask_bits: int) -> str:
        text, self.masks[var.name] = self.value(value, mask_bits), mask_bits
        kind = held_as(var.type, mask_bits) if var.type.lanes > 1 else var.type
        return f"{self.type_name(kind)} {var.name} = {text};"

    def _store(self, target: ir.Load, value: str, streams: bool) -> str:
        pointer, kind, address = target.pointer, target.type, self.address(target)
        if streams:
            return f"STREAM((global {c_type(kind)} *)({address}), {value});"
        if target.is_dense:
            whole = dialect.store_aligned if self.moves_whole(target) else dialect.store
            return f"{self.helper(whole, kind, pointer)}({address}, {value});"
        if isinstance(target.offsets, ir.Ramp):
            store = self.helper(dialect.store_some, kind, pointer)
            return f"{store}({address}, {self.run(target.offsets)}, {value});"
        return dialect.write(pointer, pointer.name, self.value(target.index), value)

    def _loop(self, loop: ir.For) -> Iterator[str]:
        i, (start, stop, step) = loop.var.name, map(self.value, (loop.start, loop.stop, loop.step))
        stop = f"({stop})" if " " in stop else stop
        match loop.kind:
            case ir.LoopKind.GROUP:
                yield f"const {self.index} {i} = group;"
                yield from (line for statement in loop.body for line in self.lines(statement))
                return
            case ir.LoopKind.PARALLEL:
                start, step = "worker", "workers"
            case ir.LoopKind.UNROLLED:
                yield "#pragma unroll"
        # Where a skipped group cannot return, it must not follow indices that nothing has written.
        is_skipped = (
            self.has_groups and loop.kind is ir.LoopKind.SERIAL and not ir.has_barrier(loop)
        )
        goes_on = f"{'is_live && ' * is_skipped}{i} < {stop}"
        header = f"for ({self.index} {i} = {start}; {goes_on}; {i} += {step})"
        yield from self.block(header, loop.body, *["break;"] * (loop.kind is ir.LoopKind.TAIL))

    def lines(self, statement: ir.Statement) -> Iterator[str]:
        match statement:
            case ir.Let(var, value):
                yield f"const {self._defined(var, value, self.mask_bits(value))}"
            case ir.Declare(var, value):
                yield self._defined(var, value, USUAL_MASK)
            case ir.Assign(var, value):
                yield f"{var.name} = {self.value(value)};"
            case ir.Store(target, value, streams):
                is_guarded = self.has_groups and target.pointer.space is ir.Space.GLOBAL
                yield "if (is_live) " * is_guarded + self._store(target, self.value(value), streams)
            case ir.For():
                yield from self._loop(statement)
            case ir.While(condition, body):
                yield from self.block(f"while ({self.value(condition)})", body)
            case ir.If(ir.Operation("any") as condition, body, ()):
                yield from self.block(f"if (SELDOM({self.value(condition)}))", body)
            case ir.If(condition, body, otherwise):
                yield from self.block(f"if ({self.value(condition)})", body)
                yield from self.block("else", otherwise) if otherwise else ()
            case ir.Fault(failure):
                yield f"*fault = *fault ? *fault : {failure};"
            case ir.Abort(failure):
                yield from (f"*fault = {failure};", "return;")
            case ir.Invoke(kernel, addresses, scalars, failure=failure):
                given = [*map(self.address, addresses), *map(self.value, scalars)]
                yield f"{self.functions[kernel]}(fault, {', '.join(given)}, 0, 1);"
                if kernel.may_fault:
                    yield from self.block("if (*fault)", (ir.Abort(failure),))
            case ir.Barrier(is_global):
                yield f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * is_global});"
            case ir.Fence():
                yield "FENCE();"
            case ir.Prefetch(address):
                yield f"PREFETCH({self.value(address)});"
            case _:
                raise TypeError(f"a finished kernel holds no {type(statement).__name__}")


def _function(header: str, *lines: str) -> str:
    return "\n    ".join([f"{header} {{", *lines]) + "\n}\n"


@functools.lru_cache(maxsize=1024)
def _subroutine(called: ir.Subroutine) -> dict[str, str]:
    """Return its definition, after those of its helpers."""
    printer, name = _Statements({}), subroutine_name(called)
    parameters = ", ".join(f"{c_type(x.type)} {x.name}" for x in called.parameters)
    kind = f"{'INLINE' if called.is_inlined else 'OUTLINE'} {c_type(called.result.type)}"
    body = [line for statement in called.body for line in printer.lines(statement)]
    text = _function(
        f"{kind} {name}({parameters})", *body, f"return {printer.value(called.result)};"
    )
    return {**printer.helpers, name: text}


def _body(printer: _Statements, kernel: ir.Kernel, header: str, *opening: str) -> list[str]:
    printer.has_groups = kernel.uses_groups
    printer.index, printer.is_aligned = dialect.index_type(kernel), kernel.is_aligned
    arrays = [
        f"{dialect.element_type(p)} {p.name}[{p.length}] __attribute__((aligned(64)));"
        for p in kernel.arrays
    ]
    return [header, *arrays, *opening, *[x for each in kernel.body for x in printer.lines(each)]]


def _entry(printer: _Statements, entry: Entry, name: str) -> str:
    kernel, opening = entry.kernel, prologue(entry, name)
    if not entry.is_outlined:
        return _function(*_body(printer, kernel, *opening), *epilogue(entry))
    given = [
        "fault",
        *(x.name for x in kernel.pointers),
        *(x.name for x in kernel.scalars),
        "worker",
        "workers",
    ]
    return _function(
        *opening, f"{printer.functions[kernel]}({', '.join(given)});", *epilogue(entry)
    )


def entry_source(entry: Entry, name: str) -> str:
    """Print one kernel's own work, without what it calls."""
    kernel, printer = entry.kernel, _Statements({}, (*entry.kernel.invoked, entry.kernel))
    if not entry.is_outlined:
        return _entry(printer, entry, name)
    work = _function(*_body(printer, kernel, function_header(kernel, printer.functions[kernel])))
    return f"{work}\n{_entry(printer, entry, name)}"


def module_source(entries: Sequence[Entry]) -> str:
    """Print ``k0``, ``k1``, ... Multiply-adds contract in subroutines, never across users' ops."""
    helpers: dict[str, str] = {}
    for called in subroutines(entry.kernel for entry in entries):
        helpers |= _subroutine(called)
    called_kernels = (x for e in entries for x in (*e.kernel.invoked, *[e.kernel] * e.is_outlined))
    printer = _Statements(helpers, list(dict.fromkeys(called_kernels)))
    parts = [
        _function(*_body(printer, x, function_header(x, name)))
        for x, name in printer.functions.items()
    ]
    parts += [_entry(printer, entry, f"k{number}") for number, entry in enumerate(entries)]
    on, off = (f"#pragma OPENCL FP_CONTRACT {setting}\n" for setting in ("ON", "OFF"))
    return "\n".join([dialect.PREAMBLE, on, *helpers.values(), off, *parts])
