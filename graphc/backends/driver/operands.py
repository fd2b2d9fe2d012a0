"""The Python expressions for a program's views: as NumPy arrays, OpenCL buffers and results."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from graphc.backends.driver.allocation import CHEAPER_TO_COPY, KEPT_SIZE, Allocation, Slot
from graphc.backends.driver.lines import Line
from graphc.backends.driver.source import Code, listed
from graphc.backends.ir.program.counters import Counter, Phase
from graphc.backends.ir.program.storage import Kind, Storage, View, all_rows, motion
from graphc.backends.ir.strided import flat_span
from graphc.backends.native.scripts import Place
from graphc.backends.opencl.arrays import DeviceArray
from graphc.pool import HOST_POOL, HostBlock

if TYPE_CHECKING:
    import pyopencl as cl


class Operands:
    """Adds the lines that make each array or buffer when it is first asked for."""

    def __init__(self, code: Code, allocation: Allocation, names: Mapping[Storage, str]) -> None:
        self.code, self.allocation, self.runtimes = code, allocation, allocation.runtimes
        self.names, self.whole = names, allocation.traits.arguments
        self.locals: dict[Storage, dict[object, str]] = collections.defaultdict(dict)
        self.counters: dict[Counter, str] = {}
        self.copied_in: set[Storage] = set()
        self.count = 0

    def _new_local(self, storage: Storage, key: object) -> str:
        self.count += 1
        return self.locals[storage].setdefault(key, f"v{self.count}")

    def _local(self, storage: Storage, key: object, expression: Callable[[], str]) -> str:
        """Return the variable that holds an expression, which is evaluated when first needed."""
        if key not in self.locals[storage]:
            text = expression()
            self.code.add(f"{self._new_local(storage, key)} = {text}")
        return self.locals[storage][key]

    def prepare(self, header: Line) -> None:
        """Before a block, make all that it needs of the storages that outlive it."""
        lines = list(header.within())
        local = {storage for line in lines[1:] for storage in self.allocation.starting[line]}
        for view, by_kernel in (use for line in lines for use in line.uses()):
            if view.memory not in local:
                if not by_kernel:
                    self.array(all_rows(view))
                elif (
                    self.runtimes.host
                    and not view.memory.on_device
                    and view.memory not in self.allocation.traits.own_buffer
                ):
                    self.place(view)
                else:
                    self.buffer(view.memory)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forget the variables that a block sets, as it may not run."""
        outside = {storage: dict(own) for storage, own in self.locals.items()}
        yield
        self.locals = collections.defaultdict(dict, outside)

    def release(self, line: Line) -> None:
        """Let the pool have large blocks back after their last line."""
        for storage in self.allocation.ending[line]:
            if storage.nbytes > KEPT_SIZE and self.locals[storage]:
                self.code.add(f"del {', '.join(self.locals[storage].values())}")

    def counter(self, counter: Counter) -> str:
        return self.counters.setdefault(counter, f"step{len(self.counters)}")

    def _phase(self, phase: Phase) -> str:
        name = self.code.name
        return f"({self.counter(phase.counter)} + {name(phase.shift)}) % {name(phase.period)}"

    def _slot(self, storage: Storage) -> Slot | None:
        """Return a storage's kept memory, if it has any, with an argument's elements in it."""
        slot = self.allocation.slots.get(storage)
        if slot and storage.kind is Kind.ARGUMENT and storage not in self.copied_in:
            self.copied_in.add(storage)
            whole = self.whole[storage]
            key = "..." if whole.ndim else "()"  # the quicker for each
            self.code.add(f"{self.code.name(slot.array(whole))}[{key}] = {self.names[storage]}")
        return slot

    def _block(self, storage: Storage) -> str:
        """Return the expression for a temporary's pooled block."""
        take, name = (
            (self.runtimes.device.pool if storage.on_device else HOST_POOL).take,
            self.code.name,
        )
        pair = self._local(storage, "block", lambda: f"{name(take)}({name(storage.nbytes)})")
        return f"{pair}[0]"

    def _flat(self, storage: Storage) -> str:
        """Return the expression for a contiguous host array that spans a storage."""
        name = self.code.name
        if storage.kind is Kind.ARGUMENT:
            given = self.names[storage]
            if self.whole[storage].is_dense():
                return given
            return self._local(storage, "flat", lambda: f"{name(flat_span)}({given})")
        if storage.kind is Kind.POSITIONS:
            count = name(storage.nbytes // 8)
            return self._local(
                storage, "flat", lambda: f"{name(np.arange)}({count}, dtype='int64')"
            )
        if storage.nbytes > CHEAPER_TO_COPY:
            return f"{self._block(storage)}.flat"
        return self._local(
            storage, "flat", lambda: f"{name(np.empty)}({name(storage.nbytes)}, 'uint8')"
        )

    def _is_small_and_unmade(self, view: View) -> bool:
        """Say whether the view is all of a temporary that a plain new array would serve for."""
        storage = view.memory
        return (
            storage.kind is Kind.TEMPORARY
            and view.nbytes == storage.nbytes <= CHEAPER_TO_COPY
            and view.is_dense()
            and storage not in self.allocation.slots
            and not self.locals[storage]
        )

    def made_by_ufunc(self, view: View) -> str | None:
        """Return the variable for a result that a ufunc may allocate itself, in any layout."""
        usage = self.allocation.usage[view.memory]
        has_one_view = len(usage.layouts) == 1 and not usage.by_kernels
        if view.ndim and has_one_view and self._is_small_and_unmade(view):
            return self._new_local(view.memory, view.layout)
        return None

    def array(self, view: View, may_be_kept: bool = True) -> str:
        """Return the expression for a host view's NumPy array."""
        storage, name = view.memory, self.code.name
        if phases := motion(view).phases:
            rows, key = self.array(all_rows(view)), listed(map(self._phase, phases))
            return self._local(storage, view.layout, lambda: f"{rows}[{key}...]")
        if storage.kind is Kind.ARGUMENT and view.layout == self.whole[storage].layout:
            return self.names[storage]
        if storage.elements is not None and view.size:
            return name(view.array_in(storage.elements))
        if view.size and may_be_kept and (slot := self._slot(storage)):
            return name(slot.array(view))
        if not view.size or self._is_small_and_unmade(view):
            empty = f"{name(np.empty)}({name(view.shape)}, {name(view.dtype)})"
            made = self._local(storage, view.layout, lambda: empty)
            if view.size:
                self.locals[storage]["flat"] = made
            return made

        def viewed() -> str:
            item, kind = view.dtype.itemsize, f"{name(view.shape)}, {name(view.dtype)}"
            where = f"{name(view.offset * item)}, {name(tuple(s * item for s in view.strides))}"
            return f"{name(np.ndarray)}({kind}, {self._flat(storage)}, {where})"

        return self._local(storage, view.layout, viewed)

    def buffer(self, storage: Storage) -> cl.Buffer | str:
        """Return a storage's OpenCL buffer if it is fixed, and otherwise the expression for it."""
        device, name = self.runtimes.device, self.code.name
        if (slot := self._slot(storage)) and slot.block:
            return slot.block.buffer_for(device)
        if not storage.nbytes:
            return device.placeholder
        if storage.elements is not None:
            return device.constant_buffer(storage.elements)
        if storage.on_device and storage.kind is Kind.ARGUMENT:
            return f"{self.names[storage]}.memory.buffer"
        if storage.on_device:
            return f"{self._block(storage)}.buffer"
        if storage.kind is Kind.TEMPORARY and storage.nbytes > CHEAPER_TO_COPY:
            return f"{self._block(storage)}.buffer_for({name(device)})"
        writable = storage in self.allocation.traits.written
        return self._local(
            storage, "buffer", lambda: f"{name(device.wrap)}({self._flat(storage)}, {writable})"
        )

    def place(self, view: View) -> Place:
        """Return the array that a native kernel reaches a view from, and the view's offset there."""
        storage = view.memory
        if (slot := self._slot(storage)) and isinstance(slot.block, HostBlock):
            return slot.block.flat, self.offset(view)
        if storage.elements is not None:
            return storage.elements, self.offset(view)
        if storage.kind is Kind.ARGUMENT:
            first = self.whole[storage].offset * self.whole[storage].dtype.itemsize
            return self.names[storage], self.offset(view, first // view.dtype.itemsize)
        if (result := self.allocation.results.get(storage)) and self._is_small_and_unmade(result):
            self.array(result)
        return self._flat(storage), self.offset(view)

    def offset(self, view: View, origin: int = 0) -> int | str:
        """Return a view's offset in its buffer, or the expression for it."""
        storage, item, at, name = view.memory, view.dtype.itemsize, motion(view), self.code.name
        slot = self.allocation.slots.get(storage)
        base = at.base - origin + (slot.start // item if slot else 0)
        terms = [f"{self._phase(phase)} * {name(s)}" for phase, s in zip(at.phases, at.strides)]
        if storage.on_device and storage.kind is Kind.ARGUMENT:
            scale = self.whole[storage].dtype.itemsize // item
            terms.append(f"{self.names[storage]}.offset * {scale}")
        return " + ".join([*terms, name(base)]) if terms else base

    def result(self, view: View) -> str:
        """Return the expression for a view that leaves the program, and so cannot be kept memory."""
        storage, name = view.memory, self.code.name
        is_given = storage.kind is Kind.ARGUMENT
        if storage.on_device:
            memory = (
                f"{self.names[storage]}.memory" if is_given else f"{self._block(storage)}.token"
            )
            offset = at if isinstance(at := self.offset(view), str) else name(at)
            layout = listed(map(name, (view.dtype, view.shape, view.strides)))
            return f"{name(DeviceArray)}({memory}, {layout}{offset})"
        if is_given or storage not in self.allocation.slots:
            return self.array(view, may_be_kept=False)
        return self.array(view) + (".copy()" if view.is_dense() else ".copy('K')")
