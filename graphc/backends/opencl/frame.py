"""The text around a kernel's work: its parameters, its numbers, and the loop over its tasks."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.backends.opencl.access import Operand
from graphc.backends.opencl.dispatcher import ROUTINE_PARAMETERS
from graphc.backends.opencl.nest import Schedule


def _numbers(schedule: Schedule, operands: Sequence[Operand], is_routine: bool) -> list[str]:
    """Read what a launch passes, in the order in which it does. The first is the fault flag."""
    names = [f"n{axis}" for axis in sorted({*schedule.outer, *schedule.inner})]
    names += [f"{what}{axis}" for axis in schedule.outer for what in ("span", "tiles")]
    names += schedule.settings
    names += [name for operand in operands for name in operand.numbers()]
    if is_routine:
        names += [f"{what}{x.number}" for x in operands for what in ("slot", "o")]
    return [f"const long {name} = numbers[{k}];" for k, name in enumerate(names, 1)]


def _tile_bounds(schedule: Schedule) -> list[str]:
    lines = ["long rest = task;"]
    for axis in reversed(schedule.outer):
        if axis == schedule.outer[0]:
            lines.append(f"const long tile{axis} = rest;")
        else:
            lines.append(f"const long tile{axis} = rest % tiles{axis}; rest /= tiles{axis};")
        lines.append(
            f"const long from{axis} = tile{axis} * span{axis}, "
            f"to{axis} = tile{axis} + 1 < tiles{axis} ? from{axis} + span{axis} : n{axis};"
        )
    return lines


def _tasks(schedule: Schedule, work: list[str]) -> list[str]:
    """A team has one task; any other work-item takes every ``stride``-th."""
    work = [*_tile_bounds(schedule), *work]
    if schedule.team:
        return ["const long task = get_group_id(0);", "const int member = get_local_id(0);", *work]
    count = " * ".join(f"tiles{axis}" for axis in schedule.outer) or "1"
    header = f"for (long task = first; task < {count}; task += stride) {{"
    return [header, *[f"    {line}" for line in work], "}"]


def framed(
    name: str, work: list[str], schedule: Schedule, operands: Sequence[Operand], is_routine: bool
) -> str:
    """Print the kernel, or the dispatcher's routine, that does ``work`` for each of its tasks."""
    lines = _numbers(schedule, operands, is_routine)
    if is_routine:
        header = f"OUTLINE void {name}({ROUTINE_PARAMETERS})"
        lines += [
            f"{x.pointer_type}{x.pointer} = ({x.pointer_type})buffers[slot{x.number}];"
            for x in operands
        ]
    else:
        parameters = [f"{x.pointer_type}{x.pointer}, const long o{x.number}" for x in operands]
        header = ",\n        ".join([f"kernel void {name}(global long *numbers", *parameters]) + ")"
        if not schedule.team:
            lines.append("const long first = get_global_id(0), stride = get_global_size(0);")
    lines += [f"long i{schedule.vector};", *_tasks(schedule, work)]
    if schedule.may_stream:
        lines.append("if (streams) END_STREAM();")
    return "\n    ".join([header + " {", *lines]) + "\n}\n"
