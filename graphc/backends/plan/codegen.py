"""Printing a plan's steps as a Python function."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from graphc.backends.opencl.commands import Command, commands_for
from graphc.backends.opencl.launch import Launch
from graphc.backends.plan.allocation import Allocation
from graphc.backends.plan.builder import Plan
from graphc.backends.plan.memory import Value
from graphc.backends.plan.operands import Operands
from graphc.backends.plan.source import Code, listed
from graphc.backends.plan.steps import Out, Pointer, Step
from graphc.backends.strided import Strided
from graphc.forking import new_lock
from graphc.graph import Apply
from graphc.graph.trace import add_node_context


@dataclass(frozen=True)
class Replay:
    """A finished plan. Any thread may ``run`` it."""

    run: Callable[..., list[Any]]
    launches: list[Launch]
    peak_bytes: int


def _blame(nodes: dict[int, Apply | None], error: Exception) -> None:
    if error.__traceback__ and (node := nodes.get(error.__traceback__.tb_lineno)):
        add_node_context(error, node)


def _line(step: Step, code: Code, operands: Operands) -> str:
    """Return a step's line, after adding those that prepare its arguments."""
    targets, texts = "", []
    for item in step.arguments:
        if isinstance(item, Out) and (variable := operands.made_by_ufunc(item.value)):
            targets, text = f"{variable} = ", "None"
        elif isinstance(item, (Strided, Out)):
            text = operands.array(item.value if isinstance(item, Out) else item)
        elif isinstance(item, Pointer):
            parts = operands.buffer(item.value.memory), operands.offset(item.value)
            text = ", ".join(part if isinstance(part, str) else code.name(part) for part in parts)
        elif isinstance(item, Command):
            storages = dict.fromkeys(value.memory for value in item.values)
            buffers = {storage: operands.buffer(storage) for storage in storages}
            places = [(buffers[value.memory], operands.offset(value)) for value in item.values]
            for setter, position, expression in item.bind(places):
                code.add(f"{code.name(setter)}({position}, {expression})")
            text = code.name(item.runner())
        else:
            text = code.name(item)
        texts.append(text)
    return targets + step.template.format(*texts)


def _with_commands(items: Sequence[Step | Launch], profile: Any) -> list[Step]:
    return [
        item if isinstance(item, Step) else Step("{}()", [item], item.node)
        for item in commands_for(items, profile)
    ]


def finish(
    plan: Plan,
    code: Code,
    parameters: Sequence[str],
    outputs: Sequence[Value],
    profile: Any = None,
) -> Replay:
    """Build the plan's kernels, and end ``code`` with the lines from arguments to outputs."""
    items = plan.settled()
    launches = [item for item in items if isinstance(item, Launch)]
    steps = _with_commands(items, profile)
    allocation = Allocation(steps, outputs, plan.backend.device)
    operands, nodes = Operands(code, allocation), {}
    has_state = allocation.places or any(usage.by_kernels for usage in allocation.usage.values())
    with contextlib.ExitStack() as blocks:
        blocks.enter_context(code.block("try"))
        if has_state:
            blocks.enter_context(code.block(f"with {code.name(new_lock())}"))
        for index, step in enumerate(steps):
            nodes[code.add(_line(step, code, operands))] = step.node
            for storage in allocation.ending(step, index):
                operands.release(storage)
            if profile and (index + 1 == len(steps) or steps[index + 1].node is not step.node):
                code.add(f"{code.name(profile.ticker(step.node))}()")
        if queued := [launch for launch in launches if launch.on_device]:
            # Once a call, so that no kernel outlives the plan that holds its memory.
            code.add(f"{code.name(queued[0].queue.finish)}()")
        code.add(f"return [{listed(map(operands.result, outputs))}]")
    with code.block("except Exception as error"):
        code.add(f"{code.name(functools.partial(_blame, nodes))}(error)")
        code.add("raise")
    return Replay(code.function(listed(parameters)), launches, allocation.peak_bytes)
