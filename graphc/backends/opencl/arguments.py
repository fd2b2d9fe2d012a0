"""How a launch's arguments reach a kernel.

A kernel takes its program's ``status``, the block of all ``numbers`` and the place of its own there,
and then a buffer and an offset for each pointer. Before its numbers lie a mask of its gates, and what
those must hold. A routine finds a slot among the buffers and an offset in its numbers.
"""

from __future__ import annotations

from typing import NamedTuple

from graphc.backends.ir.kernel.nodes import Kernel
from graphc.backends.ir.program.arguments import FAULT, numbers
from graphc.backends.ir.program.steps import Launch
from graphc.backends.opencl.dialect import element_type, index_type

ROUTINE_PARAMETERS = "global long *numbers, global char **buffers, long worker, long workers"
FAULTED, HALTED, GATES, ZERO = 0, 1, 2, 4
"""The ints of ``status``: the number of the first failure, a copy of it that makes kernels do
nothing, a byte for each gate, and 0."""
STATUS, BLOCK, START, FIRST_POINTER = range(4)


class Entry(NamedTuple):
    """A kernel as a module holds it: by itself, or as a routine that the dispatcher calls."""

    kernel: Kernel
    is_routine: bool
    team: int = 0
    """The size of a work-group, if the kernel relies on it."""

    @classmethod
    def of(cls, launch: Launch) -> Entry:
        return cls(launch.kernel, launch.is_routine, launch.group_size * launch.kernel.has_teams)


def prologue(entry: Entry, name: str) -> list[str]:
    """Return a function's header, and the lines that name its scalars and pointers."""
    kernel, index = entry.kernel, index_type(entry.kernel)
    pairs = [(f"{p.name}_memory", f"{p.name}_offset") for p in kernel.pointers]
    names = numbers([x.name for x in kernel.scalars], pairs if entry.is_routine else ())
    lines = [f"const {index} {x} = numbers[{k}];" for k, x in enumerate(names) if k != FAULT]
    parameters = [
        "global int *status, global const long *restrict all_numbers, const long first_number"
    ]
    for pointer, (memory, offset) in zip(kernel.pointers, pairs):
        kind = f"{element_type(pointer)} *"
        start = f"({kind})buffers[{memory}]" if entry.is_routine else memory
        lines.append(f"{kind}{pointer.name} = {start} + {offset};")
        parameters.append(f"{kind}{memory}, const long {offset}")
    if entry.is_routine:
        return [f"OUTLINE void {name}({ROUTINE_PARAMETERS})", *lines]
    team = f"__attribute__((reqd_work_group_size({entry.team}, 1, 1)))\n" * bool(entry.team)
    return [
        f"{team}kernel void {name}(" + ",\n        ".join(parameters) + ")",
        "global const long *numbers = all_numbers + first_number;",
        f"const long gates = *(global long *)(status + {GATES}) & numbers[-2];",
        f"const bool is_live = !status[{HALTED}] & (gates == numbers[-1]);",
        "DISMISS_TEAM(!is_live);" if entry.team else "if (!is_live) return;",
        f"const {index} worker = get_global_id(0), workers = get_global_size(0);",
        *lines,
    ]


def invoked_prologue(kernel: Kernel, name: str) -> list[str]:
    """The same for a kernel that another calls. It sets its caller's fault."""
    parameters = [f"{element_type(pointer)} *{pointer.name}" for pointer in kernel.pointers]
    parameters += [
        f"const long {x}" for x in (*(x.name for x in kernel.scalars), "worker", "workers")
    ]
    return [f"OUTLINE void {name}(global long *numbers, {', '.join(parameters)})"]
