"""How a launch's arguments reach a kernel.

A kernel takes its program's ``status``, a struct of ``numbers``, and a buffer for each pointer. The
numbers are the ``HEADER``, the kernel's scalars, and each pointer's offset in bytes.
"""

from __future__ import annotations

from typing import NamedTuple

from graphc.backends.ir.commands import WORD, Value
from graphc.backends.ir.kernel.nodes import Kernel, Operation
from graphc.backends.ir.kernel.walk import walk
from graphc.backends.ir.program.steps import Launch
from graphc.backends.opencl.dialect import element_type, index_type

FAULTED, HALTED, GATES, ZERO = 0, 1, 2, 4
"""The ints of ``status``: the number of the first failure, a copy of it that makes kernels do
nothing, a byte for each gate, and 0."""
STATUS, NUMBERS, FIRST_BUFFER = range(3)


class Header(NamedTuple):
    first_group: Value
    groups: Value
    earlier_failures: Value
    may_be_skipped: Value
    gate_mask: Value
    gates_wanted: Value


class Entry(NamedTuple):
    """A kernel, with what its OpenCL source depends on in a launch."""

    kernel: Kernel
    group_size: int = 0
    """The size of a work-group if the kernel relies on it, or is to run alone; else 0."""
    has_numbers_in_memory: bool = False
    """Whether they would not fit among its arguments."""

    @classmethod
    def of(cls, launch: Launch, argument_bytes: int = 2**31) -> Entry:
        kernel, size = launch.kernel, launch.group_size
        words = 1 + len(Header._fields) + len(kernel.scalars) + 2 * len(kernel.pointers)
        return cls(kernel, size * (kernel.uses_groups or size == 1), WORD * words > argument_bytes)

    @property
    def is_outlined(self) -> bool:
        """Whether the work is a function. PoCL compiles that once, and a kernel's own code thrice."""
        return self.group_size == 1 and not self.kernel.uses_groups


def prologue(entry: Entry, name: str) -> list[str]:
    """Return a kernel's header, and the lines that name its scalars and pointers."""
    kernel, index = entry.kernel, index_type(entry.kernel)
    fields = [*Header._fields, *(x.name for x in kernel.scalars)]
    fields += [f"{x.name}_offset" for x in kernel.pointers]
    kind, given = f"{name}_numbers", "numbers->" if entry.has_numbers_in_memory else "numbers."
    numbers = (
        f"global const {kind} *numbers" if entry.has_numbers_in_memory else f"const {kind} numbers"
    )
    buffers = [f"global char *{x.name}_buffer" for x in kernel.pointers]
    size = f"__attribute__((reqd_work_group_size({entry.group_size}, 1, 1)))\n"
    shuffles = any(isinstance(x, Operation) and x.name == "shuffle" for x in walk(*kernel.body))
    header = f"typedef struct {{ long {', '.join(fields)}; }} {kind};\n{size * kernel.uses_groups}"
    header += "USES_SUB_GROUPS " if shuffles else "VECTORIZED "
    gates = f"(*(global long *)(status + {GATES}) & {given}gate_mask) == {given}gates_wanted"
    return [
        f"{header}kernel void {name}({', '.join(['global int *status', numbers, *buffers])})",
        f"const bool is_live = !{given}may_be_skipped || (!status[{HALTED}] && {gates});",
        "DISMISS_GROUP(!is_live);" if kernel.uses_groups else "if (!is_live) return;",
        f"const {index} group = {given}first_group + get_group_id(0), group_size = get_local_size(0);",
        f"const {index} worker = group * group_size + get_local_id(0);",
        f"const {index} workers = {given}groups * group_size;",
        *[f"const {index} {x.name} = {given}{x.name};" for x in kernel.scalars],
        *[
            f"{element_type(x)} *{x.name} = ({element_type(x)} *)({x.name}_buffer + {given}{x.name}_offset);"
            for x in kernel.pointers
        ],
        *["int fault[1] = {0};"] * (kernel.may_fault or bool(kernel.invoked) or entry.is_outlined),
    ]


def epilogue(entry: Entry) -> list[str]:
    """Return the line that reports a kernel's fault, if it can have one."""
    earlier = f"numbers{'->' if entry.has_numbers_in_memory else '.'}earlier_failures"
    report = f"atomic_cmpxchg(status + {FAULTED}, 0, (int){earlier} + *fault);"
    return [f"if (is_live && *fault) {report}"] * entry.kernel.may_fault


def function_header(kernel: Kernel, name: str) -> str:
    """Return the header of a function that does a kernel's work, and sets its caller's fault."""
    parameters = [f"{element_type(pointer)} *{pointer.name}" for pointer in kernel.pointers]
    scalars = (*(x.name for x in kernel.scalars), "worker", "workers")
    parameters += [f"const {index_type(kernel)} {x}" for x in scalars]
    return f"OUTLINE void {name}(int *fault, {', '.join(parameters)})"
