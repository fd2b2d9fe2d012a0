"""The code that stands between a call and a program: arguments, shared state and results."""

from __future__ import annotations

import copy
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.backends.opencl.arrays import DeviceArray
from graphc.backends.plan.codegen import Code
from graphc.compile.definition import Definition
from graphc.compile.linking import Linked
from graphc.graph.aliasing import overwritten_inputs
from graphc.graph.shared import Container
from graphc.graph.trace import describe
from graphc.tensor import TensorType

MISSING: Any = object()


class OnDevice(Exception):
    """An argument is a device array, which this program takes on the host."""


def is_device_array(value: Any) -> bool:
    return type(value).__module__.startswith("pyopencl")


def _converted(spec: Any, position: int, value: Any) -> Any:
    if is_device_array(value):
        raise OnDevice
    try:
        return spec.variable.type.filter(value, spec.strict, spec.allow_downcast)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"bad argument {position}, for {describe(spec.variable)}: {error}") from None


def _overwritable(value: Any, others: Sequence[Any]) -> Any:
    """Return a mutable argument, or a copy if writing to it could harm anything else."""
    if not isinstance(value, np.ndarray):
        return value
    is_plain = value.flags.writeable and (value.flags.c_contiguous or value.flags.f_contiguous)
    overlaps = any(isinstance(x, np.ndarray) and np.may_share_memory(value, x) for x in others)
    return value if is_plain and not overlaps else value.copy()


def _own_value(container: Container) -> Any:
    """Return host state that may be overwritten: a copy, if the user may hold the value too."""
    if container.lent:
        container.host, container.lent = copy.deepcopy(container.value), False
    return container.value


def _resident_value(device: Any, container: Container) -> Any:
    if container.resident is None or container.resident.memory.device is not device:
        container.resident = DeviceArray.from_host(device, container.value)
    return container.resident


def _release(locks: Sequence[Any]) -> None:
    """Release those of the locks that this thread holds; Ctrl-C may have come between two."""
    for lock in locks:
        try:
            lock.release()
        except RuntimeError:
            return


def write_call(
    definition: Definition,
    containers: Sequence[Container],
    linked: Linked,
    bind: Callable[..., list[Any]],
    elsewhere: Callable[..., Any],
    defaults: list[Any],
) -> Callable[..., Any]:
    """Return the function that users call.

    ``bind`` turns positional and named arguments into one for each input, and ``elsewhere`` takes
    a call that has device arrays among them.
    """
    code, fgraph, count = Code(), linked.fgraph, len(definition.inputs)
    name, add = code.name, code.lines.append
    names = [f"a{k}" for k in range(len(fgraph.inputs))]
    arguments, missing = "".join(f"{a}, " for a in names[:count]), name(MISSING)
    add(f"if more or named{f' or {names[count - 1]} is {missing}' if count else ''}:")
    add(f"    [{arguments}] = {name(bind)}(({arguments}*more,), named)")
    add("try:")
    for position, (spec, x, a) in enumerate(zip(definition.inputs, fgraph.inputs, names)):
        convert = f"{a} = {name(functools.partial(_converted, spec, position))}({a})"
        if x.type.device != "host":
            continue
        if type(x.type) is TensorType:
            tests = [
                f"type({a}) is not {name(np.ndarray)}",
                f"{a}.dtype is not {name(x.type.numpy_dtype)}",
                f"{a}.ndim != {x.ndim}",
            ]
            tests += [
                f"{a}.shape[{axis}] != {size}"
                for axis, size in enumerate(x.type.shape)
                if size is not None
            ]
            convert = f"if {' or '.join(tests)}: {convert}"
        add(f"    {convert}")
    code.lines += [
        "    pass",
        f"except {name(OnDevice)}:",
        f"    return {name(elsewhere)}({arguments})",
    ]

    # Containers are locked in one order everywhere, so that two functions cannot deadlock.
    locks = sorted((container.lock for container in containers), key=id) or [threading.RLock()]
    overwritten, body = overwritten_inputs(fgraph), []
    for position, container in enumerate(containers, count):
        held = name(container)
        if fgraph.inputs[position].type.device != "host":
            body.append(
                f"a{position} = {name(_resident_value)}({name(linked.backend.device())}, {held})"
            )
        else:
            slow = f"{name(_own_value)}({held})" if position in overwritten else f"{held}.value"
            body.append(f"a{position} = {held}.host")
            body.append(
                f"if a{position} is None{f' or {held}.lent' * (position in overwritten)}: a{position} = {slow}"
            )
    for position in sorted(overwritten & fgraph.mutable):
        others = ", ".join(a for a in names if a != names[position])
        body.append(f"a{position} = {name(_overwritable)}(a{position}, [{others}])")
    body.append(f"results = {name(linked.program)}({', '.join(names)})")
    for output, position in fgraph.updates.items():
        held, new = name(containers[position - count]), f"results[{output}]"
        if fgraph.outputs[output] is not fgraph.inputs[position]:
            pair = (
                f"{new}, None" if fgraph.inputs[position].type.device == "host" else f"None, {new}"
            )
            body.append(f"{held}.host, {held}.resident = {pair}; {held}.lent = False")
    updated = [
        position for position, spec in enumerate(definition.inputs) if spec.update is not None
    ]
    for output, position in enumerate(updated, len(definition.outputs) + len(definition.updates)):
        body.append(f"{name(defaults)}[{position}] = results[{output}]")
    if len(locks) == 1:
        code.lines += [f"with {name(locks[0])}:", *[f"    {line}" for line in body]]
    else:
        body[:0] = [f"{name(lock.acquire)}()" for lock in locks]
        code.lines += [
            "try:",
            *[f"    {line}" for line in body],
            "finally:",
            f"    {name(_release)}({name(locks)})",
        ]

    for position in sorted(fgraph.resident):
        from graphc.backends.opencl.handles import to_handle

        add(f"results[{position}] = {name(to_handle)}(results[{position}])")
    if definition.packing == "one":
        add("return results[0]")
    elif definition.packing == "list":
        add(
            "return results"
            if len(definition.outputs) == len(fgraph.outputs)
            else f"return results[:{len(definition.outputs)}]"
        )
    else:
        add(f"return dict(zip({name(definition.packing)}, results))")
    parameters = "".join(f"{a}={missing}, " for a in names[:count])
    return code.function(f"{parameters}{'/, ' if count else ''}*more, **named")
