"""How a launch's arguments reach a kernel.

A kernel takes its ``numbers``, and then a buffer and an offset for each pointer. A routine finds a
slot among the buffers and an offset in its numbers.
"""

from __future__ import annotations

from typing import NamedTuple

from graphc.backends.ir.kernel.nodes import Kernel
from graphc.backends.ir.program.arguments import FAULT, numbers
from graphc.backends.ir.program.steps import Launch
from graphc.backends.opencl.dialect import element_type

ROUTINE_PARAMETERS = "global long *numbers, global char **buffers, long worker, long workers"


class Entry(NamedTuple):
    """A kernel as a module holds it: by itself, or as a routine that the dispatcher calls."""

    kernel: Kernel
    is_routine: bool

    @classmethod
    def of(cls, launch: Launch) -> Entry:
        return cls(launch.kernel, launch.is_routine)


def prologue(entry: Entry, name: str) -> list[str]:
    """Return a function's header, and the lines that name its scalars and pointers."""
    kernel = entry.kernel
    pairs = [(f"{p.name}_memory", f"{p.name}_offset") for p in kernel.pointers]
    names = numbers([x.name for x in kernel.scalars], pairs if entry.is_routine else ())
    lines = [f"const long {x} = numbers[{k}];" for k, x in enumerate(names) if k != FAULT]
    parameters = ["global long *numbers"]
    for pointer, (memory, offset) in zip(kernel.pointers, pairs):
        kind = f"{element_type(pointer)} *"
        start = f"({kind})buffers[{memory}]" if entry.is_routine else memory
        lines.append(f"{kind}{pointer.name} = {start} + {offset};")
        parameters.append(f"{kind}{memory}, const long {offset}")
    if entry.is_routine:
        return [f"OUTLINE void {name}({ROUTINE_PARAMETERS})", *lines]
    header = f"kernel void {name}(" + ",\n        ".join(parameters) + ")"
    return [header, "const long worker = get_global_id(0), workers = get_global_size(0);", *lines]


def invoked_prologue(kernel: Kernel, name: str) -> list[str]:
    """The same for a kernel that another calls. It sets its caller's fault."""
    parameters = [f"{element_type(pointer)} *{pointer.name}" for pointer in kernel.pointers]
    parameters += [
        f"const long {x}" for x in (*(x.name for x in kernel.scalars), "worker", "workers")
    ]
    return [f"OUTLINE void {name}(global long *numbers, {', '.join(parameters)})"]
