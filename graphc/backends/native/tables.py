"""A routine as the nested tables of words that ``routine.ll`` reads."""

from __future__ import annotations

from typing import TypeAlias

from graphc.backends.ir import routine as ir
from graphc.backends.ir.commands import FIRST_COMMAND, POSITION, WORD, Symbol
from graphc.backends.ir.kernel.nodes import Kernel
from graphc.backends.native.renderer import scratch_bytes
from graphc.backends.native.runtime import assembly

Table: TypeAlias = "list[int | Symbol | Table]"
"""A word that is no number is the address of what stands there."""

IN_LIBC = {"allocate": "malloc", "deallocate": "free", "copy": "memcpy"}
IMPORTS = {
    "allocate": ("ptr", ["i64"]),
    "deallocate": ("void", ["ptr"]),
    "copy": ("ptr", ["ptr", "ptr", "i64"]),
}


def routine_assembly(*more: str, **constants: object) -> str:
    """Return ``routine.ll`` with what it calls, and more files."""
    registers = {"STATE": ir.STATE, "ARENA": ir.ARENA, "FIRST_POINTER": ir.FIRST_POINTER}
    statuses = {status.name: status.value for status in ir.Status}
    return assembly("replay.ll", "routine.ll", *more, **registers, **statuses, **constants)


def _case_table(case: ir.Case) -> Table:
    frame: Table = [case.symbols.get(k, 0) for k in range(case.registers)]
    frame[POSITION] = int(case.words[FIRST_COMMAND])
    kernels = [x for x in case.symbols.values() if isinstance(x, Kernel)]
    # Handlers and faults count from 1. A stop has no fault, and gives its handler's first status.
    statuses: Table = [0]
    statuses += [[*row[:1], *row] for row in case.statuses]
    registers = {ir.SIZES: 1, ir.BLANK_WORDS: 2}
    pointers = case.sizing.pointers if case.sizing else ()
    numbers: Table = [word for x in pointers for word in (registers.get(x.name, 3), 0)]
    return [
        *(case.words, case.words.nbytes, frame, WORD * len(frame)),
        *(max(map(scratch_bytes, kernels), default=0), case.extents, statuses),
        *(case.sizing or 0, numbers),
    ]


def routine_table(routine: ir.Routine) -> Table:
    bounds: Table = [n for pair in routine.bounds for n in pair]
    cases: Table = [*map(_case_table, routine.cases), 0]
    counts = routine.pointers, routine.result_axes
    return [len(routine.bounds), bounds, *counts, routine.state_tag, cases]


def packing(routine: ir.Routine, has_pointers: bool = True) -> tuple[str, str]:
    """Return a function's last parameters, and the lines that put them in two arrays."""
    groups = {"sizes": ["i64"] * len(routine.bounds)}
    groups["pointers"] = ["ptr"] * routine.pointers * has_pointers
    parameters, lines = "", ""
    for array, kinds in groups.items():
        lines += f"  %{array} = alloca [{len(kinds)} x i64]\n"
        for k, kind in enumerate(kinds):
            parameters += f"{kind} %{array}.{k}, "
            lines += f"  %{array}.at{k} = getelementptr i64, ptr %{array}, i64 {k}\n"
            lines += f"  store {kind} %{array}.{k}, ptr %{array}.at{k}\n"
    return parameters, lines
