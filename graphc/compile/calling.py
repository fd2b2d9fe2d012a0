"""The code that stands between a call and an executor: arguments, shared state and results."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphc import forking
from graphc.backends.device import Accelerator, DeviceArray
from graphc.backends.driver.executable import mismatch
from graphc.backends.driver.source import Code, listed
from graphc.backends.registry import is_device_array, to_handle
from graphc.compile import residents
from graphc.compile.definition import Definition
from graphc.compile.io import In
from graphc.compile.linking import Linked
from graphc.compile.reckoning import Reckoner, sizing_inputs
from graphc.graph.aliasing import memory_roots, overwritten_inputs
from graphc.graph.nesting import parts_of, with_parts
from graphc.graph.shared import Container
from graphc.graph.trace import describe
from graphc.tensor import TensorType

MISSING = object()


class OnDevice(Exception):
    """An argument is a device array, which this program takes on the host."""


def _converted(spec: In, label: str, value: object) -> object:
    if is_device_array(value):
        raise OnDevice
    try:
        return spec.variable.type.filter(value, spec.strict, spec.allow_downcast)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"bad argument {label}, for {describe(spec.variable)}: {error}") from None


def _overwritable(value: object, others: Sequence[object]) -> object:
    """Return a mutable argument, or a copy if writing to it could harm anything else."""
    if not isinstance(value, np.ndarray):
        return value
    is_plain = value.flags.writeable and (value.flags.c_contiguous or value.flags.f_contiguous)
    overlaps = any(isinstance(x, np.ndarray) and np.may_share_memory(value, x) for x in others)
    return value if is_plain and not overlaps else value.copy()


def _own_value(container: Container) -> object:
    """Return host state that may be overwritten: a copy, if the user may hold the value too."""
    if container.lent:
        container.host, container.lent = copy.deepcopy(container.value), False
    return container.value


def _uploaded(device: Accelerator, container: Container) -> DeviceArray:
    container.resident = DeviceArray.from_host(device, container.value)
    return container.resident


def _release(locks: Sequence[Any]) -> None:
    """Release those of the locks that this thread holds; Ctrl-C may have come between two."""
    for lock in locks:
        try:
            lock.release()
        except RuntimeError:
            return


class _CallWriter:
    """The inputs are ``a0``, ``a1``, ...: first the arguments, and then the shared values."""

    def __init__(self, definition: Definition, linked: Linked, defaults: list[Any]) -> None:
        self.definition, self.linked, self.defaults = definition, linked, defaults
        self.code, self.fgraph, count = Code(), linked.fgraph, len(definition.inputs)
        self.names = [f"a{k}" for k in range(len(self.fgraph.inputs))]
        self.arguments = self.names[:count]
        self.containers = {k: x.container for k, x in enumerate(self.fgraph.inputs) if k >= count}
        self.updated = [k for k, spec in enumerate(definition.inputs) if spec.update is not None]

    def bind_arguments(self, bind: Callable[..., list[Any]]) -> None:
        code, arguments = self.code, listed(self.arguments)
        absent = [f"{last} is {code.name(MISSING)}" for last in self.arguments[-1:]]
        with code.block(f"if {' or '.join(['more', 'named', *absent])}"):
            code.add(f"[{arguments}] = {code.name(bind)}(({arguments}*more,), named)")

    def convert_arguments(self, elsewhere: Callable[..., Any]) -> None:
        code, kinds = self.code, [x.type for x in self.fgraph.inputs]
        plain = {
            a: k
            for a, k in zip(self.arguments, kinds)
            if type(k) is TensorType and k.device == "host"
        }
        with contextlib.ExitStack() as blocks:
            if (devices := self.linked.backend.devices) and len(plain) == len(self.arguments):
                patterns = {a: (k.numpy_dtype, k.shape, [None] * k.ndim) for a, k in plain.items()}
                blocks.enter_context(code.block(f"if {mismatch(code, devices.host, patterns)}"))
            with code.block("try"):
                for position, label in enumerate(self.definition.labels()):
                    spec, a = self.definition.inputs[position], self.arguments[position]
                    convert = f"{a} = {code.name(functools.partial(_converted, spec, label))}({a})"
                    if a in plain:
                        code.add(f"if {self._mismatch(a, plain[a])}: {convert}")
                    elif kinds[position].device == "host":
                        code.add(convert)
            with code.block(f"except {code.name(OnDevice)}"):
                code.add(f"return {code.name(elsewhere)}({listed(self.arguments)})")

    def leave_if_gpu_wins(self, reckoner: Reckoner, on_gpu: Callable[..., object]) -> None:
        code, sizing, traits = self.code, sizing_inputs(self.linked), list[str]()
        for position, (x, value) in enumerate(zip(self.fgraph.inputs, self.names)):
            if container := self.containers.get(position):
                held = code.name(container)
                value = f"{held}.value" if x in sizing else f"({held}.resident or {held}.value)"
            trait = "tobytes()" if x in sizing and x.type.ndim <= 1 else "shape"
            traits.append(f"{value}.{trait}" if isinstance(x.type, TensorType) else "None")
        with code.block(f"if {code.name(reckoner.favours_gpu)}(({listed(traits)}))"):
            code.add(f"return {code.name(on_gpu)}({listed(self.arguments)})")

    def _mismatch(self, a: str, kind: TensorType) -> str:
        """Return the test for an argument that cannot be used as it is."""
        tests = [
            f"type({a}) is not {self.code.name(np.ndarray)}",
            f"{a}.dtype is not {self.code.name(kind.numpy_dtype)}",
            f"{a}.ndim != {kind.ndim}",
        ]
        tests += [f"{a}.shape[{k}] != {n}" for k, n in enumerate(kind.shape) if n is not None]
        return " or ".join(tests)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        code, executor = self.code, self.linked.executor
        code.add(f"if {code.name(forking.pending)}: {code.name(forking.give_way)}()")
        # Containers are locked in one order everywhere, so that two functions cannot deadlock.
        locks = sorted((container.lock for container in self.containers.values()), key=id)
        if len(locks) > 1:
            with code.block("try"):
                for lock in locks:
                    code.add(f"{code.name(lock.acquire)}()")
                yield
            with code.block("finally"):
                code.add(f"{code.name(_release)}({code.name(locks)})")
        elif locks or self.updated or not (executor and executor.is_thread_safe):
            with code.block(f"with {code.name(locks[0] if locks else forking.new_lock())}"):
                yield
        else:
            yield

    def read_state(self) -> None:
        code, overwritten = self.code, overwritten_inputs(self.fgraph)
        for position, container in self.containers.items():
            a, held = self.names[position], code.name(container)
            if self.fgraph.inputs[position].type.device != "host":
                residents.watch(container)
                device, upload = code.name(self.linked.backend.accelerator), code.name(_uploaded)
                code.add(f"{a} = {held}.resident")
                code.add(
                    f"if not {a} or {a}.memory.device is not {device}: {a} = {upload}({device}, {held})"
                )
                continue
            code.add(f"{a} = {held}.host")
            if position in overwritten:
                code.add(f"if {a} is None or {held}.lent: {a} = {code.name(_own_value)}({held})")
            else:
                code.add(f"if {a} is None: {a} = {held}.value")
        for a in (self.names[k] for k in sorted(overwritten & self.fgraph.mutable)):
            others = listed(other for other in self.names if other != a)
            code.add(f"{a} = {code.name(_overwritable)}({a}, [{others}])")

    def run(self) -> None:
        code, linked = self.code, self.linked
        if linked.executor:
            code.add(f"results = {linked.executor.write(code, self.names)}")
        else:
            code.add(f"results = {code.name(linked.run)}({listed(self.names)})")

    def write_state(self) -> None:
        code, fgraph, definition = self.code, self.fgraph, self.definition
        for output, position in fgraph.updates.items():
            state, new = fgraph.inputs[position], f"results[{output}]"
            if fgraph.outputs[output] is not state:
                held = code.name(self.containers[position])
                pair = f"{new}, None" if state.type.device == "host" else f"None, {new}"
                code.add(f"{held}.host, {held}.resident, {held}.lent = {pair}, False")
        for position in self._lent_states():
            code.add(f"{code.name(self.containers[position])}.lent = True")
        first = len(definition.outputs) + len(definition.updates)
        for output, position in enumerate(self.updated, first):
            code.add(f"{code.name(self.defaults)}[{position}] = results[{output}]")

    def _lent_states(self) -> list[int]:
        """List the shared inputs whose value, after the call, a borrowed result may be a view of."""
        fgraph = self.fgraph
        roots = memory_roots(fgraph) if fgraph.borrowed else {}
        lent = {roots.get(y, y) for k, y in enumerate(fgraph.outputs) if k in fgraph.borrowed}
        values = {position: fgraph.inputs[position] for position in self.containers}
        values |= {position: fgraph.outputs[k] for k, position in fgraph.updates.items()}
        return [position for position, x in values.items() if roots.get(x, x) in lent]

    def return_results(self) -> None:
        code, returns, count = self.code, self.definition.returns, len(self.definition.outputs)
        for position in sorted(self.fgraph.resident):
            code.add(f"results[{position}] = {code.name(to_handle)}(results[{position}])")
        if type(returns) is list and returns == list(range(count)):
            code.add("return results" + f"[:{count}]" * (count < len(self.fgraph.outputs)))
        else:
            code.add(f"return {self._nested_results(returns)}")

    def _nested_results(self, model: object) -> str:
        if (parts := parts_of(model)) is None:
            return f"results[{model:d}]"
        code, items = self.code, [self._nested_results(part) for part in parts.values()]
        if type(model) is dict:
            return f"{{{listed(f'{code.name(key)}: {item}' for key, item in zip(parts, items))}}}"
        return f"{code.name(functools.partial(with_parts, model))}([{listed(items)}])"


def write_call(
    definition: Definition,
    linked: Linked,
    bind: Callable[..., list[Any]],
    elsewhere: Callable[..., Any],
    defaults: list[Any],
    choice: tuple[Reckoner, Callable[..., object]] | None = None,
) -> Callable[..., Any]:
    """Return the function that users call.

    ``bind`` turns positional and named arguments into one for each input. ``elsewhere`` takes
    a call that has device arrays among them. With a ``choice``, its function takes each call that
    its reckoner sends to the GPU.
    """
    writer = _CallWriter(definition, linked, defaults)
    writer.bind_arguments(bind)
    writer.convert_arguments(elsewhere)
    if choice:
        writer.leave_if_gpu_wins(*choice)
    with writer.locked():
        writer.read_state()
        writer.run()
        writer.write_state()
    writer.return_results()
    missing = writer.code.name(MISSING)
    positional = listed(f"{a}={missing}" for a in writer.arguments)
    return writer.code.function(f"{positional}{'/, ' * bool(positional)}*more, **named")
