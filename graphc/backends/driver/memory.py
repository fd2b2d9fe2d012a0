"""Giving a program's storages memory: the Python that gets it, and the registers that hold it."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np

from graphc.backends.device import Accelerator, DeviceArray, Devices, Location
from graphc.backends.driver.allocation import Allocation
from graphc.backends.driver.source import Code, PerLayout, argument_names, listed, per_layout
from graphc.backends.driver.workspace import KEPT_BYTES, pooled_arena
from graphc.backends.ir.commands import CommandList, Operand, operand
from graphc.backends.ir.program.steps import Program, written_by
from graphc.backends.ir.program.storage import Kind, Storage, Symbolic, View, layout_key
from graphc.backends.ir.sizes import Size
from graphc.backends.ir.strided import WIDEST_LOAD, flat_span
from graphc.backends.machine import Place
from graphc.pool import allocator_for

ARENA = "arena"
"""The variable that holds the arena on the host. It starts as the workspace's own."""


def _as_array(dtype: np.dtype, *values: object) -> np.ndarray:
    return np.array(values, dtype)


def _as_bytes(layout: struct.Struct, *values: object) -> np.ndarray:
    return np.frombuffer(layout.pack(*values), "uint8")


def _joined(constants: Sequence[Symbolic]) -> tuple[np.ndarray | PerLayout, list[int]]:
    """Return one array with the bytes of some constants, and the start of each."""
    formats, values, starts, length = ["="], list[object](), list[int](), 0
    for dtype, own in constants:
        nbytes = len(own) * dtype.itemsize
        if dtype in (np.int64, np.float32, np.float64):
            formats.append(f"{len(own)}{'q' if dtype.kind == 'i' else dtype.char}")
            values += own
        else:
            formats.append(f"{nbytes}s")
            values.append(per_layout(np.ndarray.tobytes, per_layout(_as_array, dtype, *own)))
        formats.append(f"{-nbytes % WIDEST_LOAD}x")
        starts.append(length)
        length += nbytes + -nbytes % WIDEST_LOAD
    return per_layout(_as_bytes, struct.Struct("".join(formats)), *values), starts


class Memory:
    """Adds the lines that make each array or buffer when it is first asked for.

    ``arguments`` gathers the expressions that the command list is run on.
    """

    def __init__(
        self, program: Program, devices: Devices, code: Code, commands: CommandList
    ) -> None:
        self.devices, self.code, self.commands = devices, code, commands
        self.allocation = Allocation(program, devices.machines)
        self.written = written_by(program.steps)
        names = argument_names(len(program.arguments))
        self.given = {x.memory: (name, x) for x, name in zip(program.arguments, names)}
        self.arguments: dict[str, Operand] = {}
        self._names: dict[tuple[str, object], str] = {}
        symbolic = {
            x: x.elements for x in self.allocation.lives if isinstance(x.elements, Symbolic)
        }
        self._sizes, starts = _joined([*symbolic.values()])
        self._size_starts = dict(zip(symbolic, starts))

    @property
    def _accelerator(self) -> Accelerator:
        assert self.devices.accelerator is not None
        return self.devices.accelerator

    def argument(self, expression: str) -> Operand:
        """Return the register that gets an array's address, or an integer."""
        if expression not in self.arguments:
            self.arguments[expression] = self.commands.argument()
        return self.arguments[expression]

    def _local(self, key: tuple[str, object], expression: str) -> str:
        self.code.add(f"{self._names.setdefault(key, f'v{len(self._names)}')} = {expression}")
        return self._names[key]

    def _owner(self, storage: Storage) -> tuple[object, Size]:
        """Return what is the same for all storages in one piece of memory, and this one's start."""
        if storage in self._size_starts:
            return Symbolic, self._size_starts[storage]
        start = self.allocation.start(storage)
        return (storage, 0) if start is None else (storage.place, start)

    def _whole_result(self, storage: Storage) -> View | None:
        """Return the result that is all of a temporary, and so can be the new array itself."""
        view = self.allocation.results.get(storage)
        return view if view and view.nbytes == storage.nbytes and view.is_dense() else None

    def _new_flat(self, storage: Storage, owner: object) -> str:
        name, key = self.code.name, ("flat", owner)
        if storage.kind is Kind.CONSTANT:
            return name(self._sizes if owner is Symbolic else storage.elements)
        if storage.kind is Kind.ARGUMENT:
            given, whole = self.given[storage]
            return given if whole.is_dense() else self._local(key, f"{name(flat_span)}({given})")
        if storage.is_pinned:
            return self._local(key, f"{name(self._accelerator.pinned)}({name(storage.nbytes)})")
        if owner is not storage:
            nbytes = name(self.allocation.arenas[Place.HOST].nbytes)
            self.code.add(f"if {nbytes} > {KEPT_BYTES}: {ARENA} = {name(pooled_arena)}({nbytes})")
            return ARENA
        view = self._whole_result(storage)
        layout = (view.shape, view.dtype) if view else ((storage.nbytes,), np.dtype("uint8"))
        allocator = name(per_layout(allocator_for, storage.nbytes))
        return self._local(key, f"{allocator}({listed(map(name, layout))})")

    def flat(self, storage: Storage) -> tuple[str, Size]:
        """Return the expression for a contiguous array that holds a storage, and its start there."""
        owner, start = self._owner(storage)
        if ("flat", owner) not in self._names:
            self._names["flat", owner] = self._new_flat(storage, owner)
        return self._names["flat", owner], start

    def _new_buffer(self, storage: Storage, owner: object) -> str:
        name, key, device = self.code.name, ("buffer", owner), self._accelerator
        if storage.kind is Kind.CONSTANT:
            flat = self._sizes if owner is Symbolic else storage.elements
            return name(per_layout(device.share, flat))
        if storage.place is Place.HOST:
            is_written = storage in self.written or storage.kind is Kind.TEMPORARY
            return self._local(key, f"{name(device.share)}({self.flat(storage)[0]}, {is_written})")
        if storage.kind is Kind.ARGUMENT:
            return f"{self.given[storage][0]}.memory"
        sized = storage if owner is storage else self.allocation.arenas[Place.DEVICE]
        return self._local(key, f"{name(device.allocate)}({name(sized.nbytes)})")

    def _buffer(self, storage: Storage) -> tuple[str, Size]:
        owner, start = self._owner(storage)
        if ("buffer", owner) not in self._names:
            self._names["buffer", owner] = self._new_buffer(storage, owner)
        return self._names["buffer", owner], start

    def address(self, storage: Storage) -> Operand:
        """Return the address of the first byte of a storage on the host."""
        if storage.kind is Kind.ARGUMENT:
            given, whole = self.given[storage]
            return self.argument(given) + -whole.offset * whole.dtype.itemsize
        if isinstance(storage.elements, np.ndarray):
            return operand(storage.elements.ctypes.data)
        flat, start = self.flat(storage)
        return self.argument(flat) + start

    def in_buffer(self, storage: Storage) -> Location:
        """Return where a storage starts, for the accelerator."""
        buffer, start = self._buffer(storage)
        offset = operand(start)
        if storage.kind is Kind.ARGUMENT and storage.place is Place.DEVICE:
            given, whole = self.given[storage]
            offset = self.argument(f"{given}.offset * {whole.dtype.itemsize}")
        return Location(self.argument(f"{buffer}.handle"), offset)

    def result(self, view: View) -> str:
        """Return the expression for a view that leaves the program."""
        storage, name, item = view.memory, self.code.name, view.dtype.itemsize
        given, whole = self.given.get(storage, ("", None))
        if whole and storage.kind is Kind.ARGUMENT and layout_key(view) == layout_key(whole):
            return given
        if storage.place is Place.DEVICE:
            layout = listed(map(name, (view.dtype, view.shape, view.strides, view.offset)))
            origin = f" + {given}.offset * {whole.dtype.itemsize // item}" if whole else ""
            return f"{name(DeviceArray)}({self._buffer(storage)[0]}, {layout[:-2]}{origin})"
        if not view.size:
            return f"{name(np.empty)}({name(view.shape)}, {name(view.dtype)})"
        if isinstance(storage.elements, Symbolic):
            dtype, values = storage.elements
            flat = f"{name(np.array)}({name(values)}, {name(dtype)})"
        else:
            flat = self.flat(storage)[0]
            if storage.kind is Kind.TEMPORARY and view is self._whole_result(storage):
                return flat
        strides = tuple(stride * item for stride in view.strides)
        where = listed(map(name, (view.offset * item, strides)))
        return f"{name(np.ndarray)}({name(view.shape)}, {name(view.dtype)}, {flat}, {where})"
