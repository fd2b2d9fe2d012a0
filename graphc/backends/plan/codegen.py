"""Giving a plan's storages their memory, and printing its steps as a Python function.

Only numbered names appear in the code; every object, and so all of the user's text, is a global.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import numpy as np

from graphc.backends.opencl.arrays import DeviceArray
from graphc.backends.opencl.launch import Launch, Pointer, bind_kernels
from graphc.backends.plan.builder import Plan, Step
from graphc.backends.plan.memory import Kind, Storage, Value
from graphc.backends.pool import HOST_POOL, HostBlock
from graphc.backends.strided import Strided, flat_span
from graphc.graph import Apply
from graphc.graph.trace import add_node_context

_CHEAPER_TO_COPY = 1 << 14
"""Up to so many bytes, copying an array is quicker than showing it to OpenCL."""
_KEPT_SIZE = 1 << 18
_KEPT_TOTAL = 1 << 22
"""A plan keeps temporaries up to the first size for itself, up to the second in all."""


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<graphc plan>", "exec")


class Code:
    """The body of a function that is being written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.globals: dict[str, Any] = {}

    def name(self, thing: Any) -> str:
        self.globals[name := f"g{len(self.globals)}"] = thing
        return name

    def function(self, parameters: str) -> Callable[..., Any]:
        source = "\n    ".join([f"def run({parameters}):", *self.lines])
        exec(_compiled(source), self.globals)
        return self.globals.pop("run")


def _values_in(step: Step) -> list[tuple[Value, bool]]:
    """List a step's values, each with whether OpenCL is what touches it."""
    found: list[tuple[Value, bool]] = []
    for item in step.arguments:
        if isinstance(item, Launch):
            found += [(value, True) for value in item.values]
        elif isinstance(item, (Strided, Pointer)):
            found.append((item.value, True) if isinstance(item, Pointer) else (item, False))
    return found


class _Printer:
    def __init__(self, plan: Plan, outputs: Sequence[Value]) -> None:
        self.plan, self.code = plan, Code()
        self.escaping = {value.memory for value in outputs}
        self.last_step: dict[Storage, int] = {}
        self.for_kernels: set[Storage] = set()
        for index, step in enumerate(plan.steps):
            for value, by_kernel in _values_in(step):
                self.last_step[value.memory] = index
                self.for_kernels.update([value.memory] * by_kernel)
        self.kept: dict[Storage, Any] = {}
        """The block of each storage that lives as long as the plan."""
        self.free: dict[tuple[int, bool], list[Any]] = collections.defaultdict(list)
        self.kept_bytes = self.live_bytes = self.peak_bytes = self.count = 0
        self.locals: dict[Storage, dict[Any, str]] = collections.defaultdict(dict)
        self.started: set[Storage] = set()

    @property
    def device(self) -> Any:
        return self.plan.backend.device()

    def local(self, storage: Storage, key: Any, expression: Callable[[], str]) -> str:
        """Return the variable that holds an expression, which is evaluated when first needed."""
        if key not in self.locals[storage]:
            text, self.count = expression(), self.count + 1
            self.code.lines.append(f"    v{self.count} = {text}")
            self.locals[storage][key] = f"v{self.count}"
        return self.locals[storage][key]

    def start(self, storage: Storage) -> None:
        """Decide where a storage lives, when it is first touched."""
        if storage in self.started:
            return
        self.started.add(storage)
        is_tiny = (
            storage in self.for_kernels
            and not storage.on_device
            and storage.nbytes <= _CHEAPER_TO_COPY
        )
        if storage.kind is Kind.TEMPORARY:
            self.live_bytes += storage.nbytes
            self.peak_bytes = max(self.peak_bytes, self.live_bytes)
            if is_tiny or (storage not in self.escaping and storage.nbytes <= _KEPT_SIZE):
                self.keep(storage)
        elif (
            storage.kind is Kind.ARGUMENT
            and is_tiny
            and not storage.is_written
            and self.keep(storage)
        ):
            if storage.nbytes and storage.whole.is_dense(storage.whole.order()):
                self.code.lines.append(
                    f"    {self.code.name(storage.whole.array_in(self.kept[storage].flat))}[...] = {storage.source}"
                )
            else:
                del self.kept[storage]

    @staticmethod
    def size_class(storage: Storage) -> tuple[int, bool]:
        return 1 << max(storage.nbytes - 1, 63).bit_length(), storage.on_device

    def keep(self, storage: Storage) -> bool:
        size, _ = key = self.size_class(storage)
        if not self.free[key] and self.kept_bytes + size <= _KEPT_TOTAL:
            self.kept_bytes += size
            self.free[key].append(
                self.device.allocate(size) if storage.on_device else HostBlock(size)
            )
        if self.free[key]:
            self.kept[storage] = self.free[key].pop()
        return storage in self.kept

    def end(self, storage: Storage) -> None:
        if storage in self.escaping:
            return
        self.live_bytes -= storage.nbytes if storage.kind is Kind.TEMPORARY else 0
        if storage in self.kept:
            self.free[self.size_class(storage)].append(self.kept[storage])
        elif storage.nbytes > _KEPT_SIZE and self.locals[storage]:
            self.code.lines.append(f"    del {', '.join(self.locals[storage].values())}")

    def block(self, storage: Storage) -> str:
        """Return the expression for a temporary's pooled block."""
        pool = self.device.pool if storage.on_device else HOST_POOL
        return (
            self.local(storage, "block", lambda: f"{self.code.name(pool.take)}({storage.nbytes})")
            + "[0]"
        )

    def flat(self, storage: Storage) -> str:
        """Return the expression for a contiguous host array that spans a storage."""
        name = self.code.name
        if storage.kind is Kind.ARGUMENT:
            if storage.whole.is_dense():
                return storage.source
            return self.local(storage, "flat", lambda: f"{name(flat_span)}({storage.source})")
        if storage.kind is Kind.POSITIONS:
            return self.local(
                storage, "flat", lambda: f"{name(np.arange)}({storage.nbytes // 8}, dtype='int64')"
            )
        if storage.nbytes > _CHEAPER_TO_COPY:
            return self.block(storage) + ".flat"
        return self.local(storage, "flat", lambda: f"{name(np.empty)}({storage.nbytes}, 'uint8')")

    def array(self, value: Value) -> str:
        """Return the expression for a host value's NumPy array."""
        storage, name = value.memory, self.code.name
        self.start(storage)
        key = (value.dtype, value.shape, value.steps, value.offset)
        if storage.kind is Kind.ARGUMENT:
            whole = storage.whole
            if key == (whole.dtype, whole.shape, whole.steps, whole.offset):
                return storage.source
        if not value.size:
            return self.local(
                storage, key, lambda: f"{name(np.empty)}({value.shape}, {name(value.dtype)})"
            )
        if storage.kind is Kind.CONSTANT:
            return name(value.array_in(storage.source))
        if storage in self.kept and storage not in self.escaping.intersection(self.arguments):
            return name(value.array_in(self.kept[storage].flat))
        is_all = (
            storage.kind is Kind.TEMPORARY and value.nbytes == storage.nbytes and value.is_dense()
        )
        if is_all and storage.nbytes <= _CHEAPER_TO_COPY and not self.locals[storage]:
            made = self.local(
                storage, key, lambda: f"{name(np.empty)}({value.shape}, {name(value.dtype)})"
            )
            return self.locals[storage].setdefault("flat", made)
        item = value.dtype.itemsize
        layout = f"{value.offset * item}, {tuple(stride * item for stride in value.strides)}"
        return self.local(
            storage,
            key,
            lambda: (
                f"{name(np.ndarray)}({value.shape}, {name(value.dtype)}, {self.flat(storage)}, {layout})"
            ),
        )

    @functools.cached_property
    def arguments(self) -> set[Storage]:
        return {storage for storage in self.escaping if storage.kind is Kind.ARGUMENT}

    def buffer(self, storage: Storage) -> Any:
        """Return a storage's OpenCL buffer if it is fixed, and otherwise the expression for it."""
        device = self.device
        self.start(storage)
        if storage in self.kept:
            return self.kept[storage].buffer_for(device)
        if storage.kind is Kind.POSITIONS or not storage.nbytes:
            return device.allocate(64).buffer
        if storage.kind is Kind.CONSTANT:
            return device.constant_buffer(storage.source)
        if storage.on_device:
            return (
                f"{storage.source}.memory" if storage.kind is Kind.ARGUMENT else self.block(storage)
            ) + ".buffer"
        if storage.kind is Kind.TEMPORARY and storage.nbytes > _CHEAPER_TO_COPY:
            return f"{self.block(storage)}.buffer_for({self.code.name(device)})"
        is_written = storage.is_written or storage.kind is Kind.TEMPORARY
        return self.local(
            storage,
            "buffer",
            lambda: f"{self.code.name(device.wrap)}({self.flat(storage)}, {is_written})",
        )

    def offset(self, value: Value) -> Any:
        """Return a value's offset in its buffer, or the expression for it."""
        storage = value.memory
        if not (storage.on_device and storage.kind is Kind.ARGUMENT):
            return value.offset
        return f"{storage.source}.offset * {storage.whole.dtype.itemsize // value.dtype.itemsize} + {value.offset}"

    def argument(self, item: Any) -> str:
        name = self.code.name
        if isinstance(item, Strided):
            return self.array(item)
        if isinstance(item, Pointer):
            parts = self.buffer(item.value.memory), self.offset(item.value)
            return ", ".join(part if isinstance(part, str) else name(part) for part in parts)
        if not isinstance(item, Launch):
            return name(item)
        setter = name(item.kernel.set_arg)
        for position, value in enumerate(item.values):
            buffer, offset = self.buffer(value.memory), self.offset(value)
            if isinstance(buffer, str):
                self.code.lines.append(f"    {setter}({2 * position + 1}, {buffer})")
            else:
                item.fix(2 * position + 1, buffer)
            if isinstance(offset, str):
                self.code.lines.append(
                    f"    {setter}({2 * position + 2}, {name(np.int64)}({offset}))"
                )
            else:
                item.fix(2 * position + 2, np.int64(offset))
        return name(item.runner())

    def result(self, value: Value) -> str:
        storage, name = value.memory, self.code.name
        self.start(storage)
        if storage.on_device:
            taken = (
                f"{storage.source}.memory"
                if storage.kind is Kind.ARGUMENT
                else self.block(storage) + ".token"
            )
            layout = f"{value.shape}, {value.strides}, {self.offset(value)}"
            return f"{name(DeviceArray)}({taken}, {name(value.dtype)}, {layout})"
        is_ours = storage in self.kept and storage.kind is Kind.TEMPORARY
        return self.array(value) + (".copy('K')" if is_ours else "")


def finish(
    plan: Plan, parameters: Sequence[str], outputs: Sequence[Value], profile: Any = None
) -> Callable[..., Any]:
    """Build the plan's kernels, and return the function from its arguments to its outputs."""
    launches = [item for step in plan.steps for item in step.arguments if isinstance(item, Launch)]
    after_first_run = bind_kernels(launches, profile)
    printer = _Printer(plan, outputs)
    code, nodes = printer.code, {}
    code.lines.append("try:")
    for index, step in enumerate(plan.steps):
        arguments = [printer.argument(item) for item in step.arguments]
        code.lines.append("    " + step.template.format(*arguments))
        nodes[len(code.lines) + 1] = step.node
        for storage in dict.fromkeys(value.memory for value, _ in _values_in(step)):
            if printer.last_step[storage] == index:
                printer.end(storage)
        if profile and (
            index + 1 == len(plan.steps) or plan.steps[index + 1].node is not step.node
        ):
            code.lines.append(f"    {code.name(profile.ticker(step.node))}()")
    if queued := [launch for launch in launches if not launch.waits]:
        # Once a call, so that no kernel outlives the plan that holds its memory.
        code.lines.append(f"    {code.name(queued[0].queue.finish)}()")
    code.lines.append(f"    return [{', '.join([printer.result(value) for value in outputs])}]")
    code.lines += [
        "except Exception as error:",
        f"    {code.name(functools.partial(_blame, nodes))}(error)",
        "    raise",
    ]
    function: Any = code.function(", ".join(parameters))
    function.launches, function.after_first_run, function.peak_bytes = (
        launches,
        after_first_run,
        printer.peak_bytes,
    )
    return function


def _blame(nodes: dict[int, Apply | None], error: Exception) -> None:
    if error.__traceback__ and (node := nodes.get(error.__traceback__.tb_lineno)):
        add_node_context(error, node)
