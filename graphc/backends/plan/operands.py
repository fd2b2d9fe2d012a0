"""The Python expressions for a plan's values: as NumPy arrays, OpenCL buffers and results."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.backends.opencl.arrays import DeviceArray
from graphc.backends.plan.allocation import KEPT_SIZE, Allocation
from graphc.backends.plan.memory import CHEAPER_TO_COPY, Kind, Storage, Value
from graphc.backends.plan.source import Code
from graphc.backends.strided import flat_span
from graphc.pool import HOST_POOL


class Operands:
    """Adds the lines that make each array or buffer when it is first asked for."""

    def __init__(self, code: Code, allocation: Allocation) -> None:
        self.code, self.allocation, self.device = code, allocation, allocation.device
        self.locals: dict[Storage, dict[Any, str]] = collections.defaultdict(dict)
        self.copied_in: set[Storage] = set()
        self.count = 0

    def _new_local(self, storage: Storage, key: Any) -> str:
        self.count += 1
        return self.locals[storage].setdefault(key, f"v{self.count}")

    def _local(self, storage: Storage, key: Any, expression: Callable[[], str]) -> str:
        """Return the variable that holds an expression, which is evaluated when first needed."""
        if key not in self.locals[storage]:
            text = expression()
            self.code.add(f"{self._new_local(storage, key)} = {text}")
        return self.locals[storage][key]

    def release(self, storage: Storage) -> None:
        """Let the pool have a large block back before the plan ends."""
        if storage.nbytes > KEPT_SIZE and self.locals[storage]:
            self.code.add(f"del {', '.join(self.locals[storage].values())}")

    def _place(self, storage: Storage) -> Any:
        """Return a storage's kept memory, if it has any, with an argument's elements in it."""
        place = self.allocation.places.get(storage)
        if place and storage.kind is Kind.ARGUMENT and storage not in self.copied_in:
            self.copied_in.add(storage)
            key = "..." if storage.whole.ndim else "()"  # the quicker for each
            self.code.add(f"{self.code.name(place.array(storage.whole))}[{key}] = {storage.source}")
        return place

    def _block(self, storage: Storage) -> str:
        """Return the expression for a temporary's pooled block."""
        take = (self.device().pool if storage.on_device else HOST_POOL).take
        pair = self._local(storage, "block", lambda: f"{self.code.name(take)}({storage.nbytes})")
        return f"{pair}[0]"

    def _flat(self, storage: Storage) -> str:
        """Return the expression for a contiguous host array that spans a storage."""
        if storage.kind is Kind.ARGUMENT and storage.whole.is_dense():
            return storage.source
        if storage.kind is Kind.TEMPORARY and storage.nbytes > CHEAPER_TO_COPY:
            return f"{self._block(storage)}.flat"
        make, arguments = {
            Kind.ARGUMENT: (flat_span, storage.source),
            Kind.POSITIONS: (np.arange, f"{storage.nbytes // 8}, dtype='int64'"),
            Kind.TEMPORARY: (np.empty, f"{storage.nbytes}, 'uint8'"),
        }[storage.kind]
        return self._local(storage, "flat", lambda: f"{self.code.name(make)}({arguments})")

    def _is_small_and_unmade(self, value: Value) -> bool:
        """Say whether the value is all of a temporary that a plain new array would serve for."""
        storage = value.memory
        return (
            storage.kind is Kind.TEMPORARY
            and value.nbytes == storage.nbytes <= CHEAPER_TO_COPY
            and value.is_dense()
            and storage not in self.allocation.places
            and not self.locals[storage]
        )

    def made_by_ufunc(self, value: Value) -> str | None:
        """Return the variable for a result that a ufunc may allocate itself, in any layout."""
        usage = self.allocation.usage[value.memory]
        has_one_view = len(usage.layouts) == 1 and not usage.by_kernels
        if value.ndim and has_one_view and self._is_small_and_unmade(value):
            return self._new_local(value.memory, value.layout)
        return None

    def array(self, value: Value, may_be_kept: bool = True) -> str:
        """Return the expression for a host value's NumPy array."""
        storage, name = value.memory, self.code.name
        if storage.kind is Kind.ARGUMENT and value.layout == storage.whole.layout:
            return storage.source
        if storage.kind is Kind.CONSTANT and value.size:
            return name(value.array_in(storage.source))
        if value.size and may_be_kept and (place := self._place(storage)):
            return name(place.array(value))
        if not value.size or self._is_small_and_unmade(value):
            empty = f"{name(np.empty)}({value.shape}, {name(value.dtype)})"
            made = self._local(storage, value.layout, lambda: empty)
            if value.size:
                self.locals[storage]["flat"] = made
            return made

        def view() -> str:
            item, kind = value.dtype.itemsize, name(value.dtype)
            where = f"{value.offset * item}, {tuple(stride * item for stride in value.strides)}"
            return f"{name(np.ndarray)}({value.shape}, {kind}, {self._flat(storage)}, {where})"

        return self._local(storage, value.layout, view)

    def buffer(self, storage: Storage) -> Any:
        """Return a storage's OpenCL buffer if it is fixed, and otherwise the expression for it."""
        device, name = self.device(), self.code.name
        if place := self._place(storage):
            return place.block.buffer_for(device)
        if storage.kind is Kind.POSITIONS or not storage.nbytes:
            return device.placeholder
        if storage.kind is Kind.CONSTANT:
            return device.constant_buffer(storage.source)
        if storage.on_device:
            is_given = storage.kind is Kind.ARGUMENT
            return (
                f"{storage.source}.memory.buffer" if is_given else f"{self._block(storage)}.buffer"
            )
        if storage.kind is Kind.TEMPORARY and storage.nbytes > CHEAPER_TO_COPY:
            return f"{self._block(storage)}.buffer_for({name(device)})"
        writable = storage.is_written or storage.kind is Kind.TEMPORARY
        return self._local(
            storage, "buffer", lambda: f"{name(device.wrap)}({self._flat(storage)}, {writable})"
        )

    def offset(self, value: Value) -> int | str:
        """Return a value's offset in its buffer, or the expression for it."""
        storage, item = value.memory, value.dtype.itemsize
        if storage.on_device and storage.kind is Kind.ARGUMENT:
            scale = storage.whole.dtype.itemsize // item
            return f"{storage.source}.offset * {scale} + {value.offset}"
        place = self.allocation.places.get(storage)
        return value.offset + (place.start // item if place else 0)

    def result(self, value: Value) -> str:
        """Return the expression for a value that leaves the plan, and so cannot be kept memory."""
        storage, name = value.memory, self.code.name
        is_given = storage.kind is Kind.ARGUMENT
        if storage.on_device:
            memory = f"{storage.source}.memory" if is_given else f"{self._block(storage)}.token"
            layout = f"{value.shape}, {value.strides}, {self.offset(value)}"
            return f"{name(DeviceArray)}({memory}, {name(value.dtype)}, {layout})"
        if is_given or storage not in self.allocation.places:
            return self.array(value, may_be_kept=False)
        return self.array(value) + (".copy()" if value.is_dense() else ".copy('K')")
