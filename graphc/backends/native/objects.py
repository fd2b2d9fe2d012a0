"""A routine as an object file, which needs only ``malloc``, ``free`` and ``memcpy`` of its host."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from graphc.backends.ir.commands import Symbol
from graphc.backends.ir.kernel.nodes import Kernel, Subroutine
from graphc.backends.ir.routine import RUN_TASKS, Routine, Status
from graphc.backends.native import compiler
from graphc.backends.native.expressions import subroutine_name
from graphc.backends.native.imports import imported, linked
from graphc.backends.native.processor import Processor
from graphc.backends.native.renderer import (
    KERNEL_NAME,
    SHARE_OUT,
    Source,
    invoked_name,
    kernel_source,
    subroutine_source,
)
from graphc.backends.native.tables import (
    IMPORTS,
    IN_LIBC,
    Table,
    packing,
    routine_assembly,
    routine_table,
)

_ECX = 32
"""A word of CPUID's holds EBX, and above it ECX."""


def _bits(*numbers: int) -> int:
    return functools.reduce(operator.or_, (1 << n for n in numbers))


_LEVEL_3 = {
    # SSE3, SSSE3, FMA, CMPXCHG16B, SSE4.1, SSE4.2, MOVBE, POPCNT, OSXSAVE, AVX and F16C
    "BASIC_BITS": _bits(0, 9, 12, 13, 19, 20, 22, 23, 27, 28, 29) << _ECX,
    "STRUCTURED_BITS": _bits(3, 5, 8),  # BMI1, AVX2 and BMI2
    "EXTENDED_BITS": _bits(0, 5) << _ECX,  # LAHF and LZCNT
    "SAVED_BITS": _bits(1, 2),
}
_LEVEL_4 = _LEVEL_3 | {
    "STRUCTURED_BITS": _bits(3, 5, 8, 16, 17, 28, 30, 31),  # also AVX-512 F, DQ, CD, BW and VL
    "SAVED_BITS": _bits(1, 2, 5, 6, 7),
}
_NEEDS = {"avx2": _LEVEL_3, "avx512": _LEVEL_4}
_ANY_SUITS = "define internal i1 @processor_suits() { ret i1 true }\n"


def _symbol_of(name: str) -> str:
    return RUN_TASKS if name == SHARE_OUT else IN_LIBC.get(name, f"{name}.code")


class _Modules:
    """Gathers the data for the main module, and a module for each kernel and subroutine."""

    def __init__(self) -> None:
        self.globals: list[str] = []
        self.code: dict[str, str] = {}
        self.names: dict[object, str] = {}

    def _add_code(self, name: str, own_name: str, source: Source) -> None:
        text = source.text.replace(f" @{own_name}(", f" @{_symbol_of(name)}(")
        self.code[name] = linked(text, _symbol_of)
        for called in source.needs:
            self._add_subroutine(called)

    def _add_subroutine(self, called: Subroutine) -> None:
        if (name := subroutine_name(called)) not in self.code:
            self._add_code(name, name, subroutine_source(called))

    def _add_kernel(self, kernel: Kernel) -> str:
        if (name := invoked_name(kernel)) not in self.code:
            self._add_code(name, KERNEL_NAME, source := kernel_source(kernel))
            self.globals.append(f"declare void @{_symbol_of(name)}()")
            for other in kernel.invoked:
                if invoked_name(other) in source.text:
                    self._add_kernel(other)
        return _symbol_of(name)

    def _add_data(self, value: str, alignment: int) -> str:
        if value not in self.names:
            self.names[value] = name = f"data{len(self.names)}"
            self.globals.append(f"@{name} = internal constant {value}, align {alignment}")
        return self.names[value]

    def _word(self, x: int | Symbol | Table) -> str:
        return f"i64 {x}" if isinstance(x, int) else f"i64 ptrtoint (ptr @{self.name(x)} to i64)"

    def name(self, x: Symbol | Table) -> str:
        """Return the global that holds something."""
        if isinstance(x, Kernel):
            return self._add_kernel(x)
        if isinstance(x, list):
            return self._add_data(f"[{len(x)} x i64] [{', '.join(map(self._word, x))}]", 8)
        if isinstance(x, str):
            return x
        escaped = "\\" * bool(x.nbytes) + x.tobytes().hex("\\")
        return self._add_data(f'[{x.nbytes} x i8] c"{escaped}"', 64)


def _checked_call(header: str, lines: str, arguments: str) -> str:
    return f"""\
define {header} {{
{lines}\
  %suits = call i1 @processor_suits()
  br i1 %suits, label %call, label %refuse
call:
  %status = call i32 @call_routine({arguments})
  ret i32 %status
refuse:
  ret i32 {Status.BAD_PROCESSOR.value}
}}
"""


def object_file(
    routine: Routine, name: str, messages: Sequence[str], processor: Processor
) -> bytes:
    """The last of the ``messages`` is for any status past the others."""
    modules, needs = _Modules(), _NEEDS.get(processor.vectors)
    table = modules.name(routine_table(routine))
    texts = modules.name([np.frombuffer(x.encode() + b"\0", "uint8") for x in messages])
    # What runs before the processor is known to suit must run on any.
    plain = '"target-cpu"="x86-64"' * processor.is_x86
    public = "dllexport " * ("windows" in processor.triple)
    parameters, lines = packing(routine)
    parameters = f"ptr %workspace, ptr %state, {parameters}".removesuffix(", ")
    sizes, size_lines = packing(routine, has_pointers=False)
    main = [
        routine_assembly("x86.ll", PLAIN=plain, **needs)
        if needs
        else routine_assembly(PLAIN=plain) + _ANY_SUITS,
        linked("".join(imported(x, *types) for x, types in IMPORTS.items()), _symbol_of),
        *modules.globals,
        _checked_call(
            f"{public}i32 @{name}_run({parameters}) {plain}",
            lines,
            f"ptr @{table}, ptr %workspace, ptr %state, ptr %sizes, ptr %pointers, ptr null",
        ),
        _checked_call(
            f"{public}i32 @{name}_shapes({sizes}ptr %shapes) {plain}",
            size_lines,
            f"ptr @{table}, ptr null, ptr null, ptr %sizes, ptr null, ptr %shapes",
        ),
        f"""\
define {public}void @{name}_release(ptr %workspace) {plain} {{
  call void @release(ptr %workspace)
  ret void
}}
define {public}ptr @{name}_message(i32 %status) {plain} {{
  %is_known = icmp ult i32 %status, {len(messages)}
  %position = select i1 %is_known, i32 %status, i32 {len(messages) - 1}
  %at = getelementptr ptr, ptr @{texts}, i32 %position
  %text = load ptr, ptr %at
  ret ptr %text
}}
""",
    ]
    names = [f"{name}_{x}" for x in ("run", "shapes", "release", "message")]
    return compiler.object_file(["\n".join(main), *modules.code.values()], processor, names)
