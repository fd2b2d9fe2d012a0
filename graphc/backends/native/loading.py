"""A routine in this process."""

from __future__ import annotations

import ctypes
import functools
import sys
import weakref
from collections.abc import Sequence

import numpy as np

from graphc.backends.device import Loaded
from graphc.backends.ir.commands import WORD, Symbol
from graphc.backends.ir.kernel.nodes import Kernel
from graphc.backends.ir.routine import Routine
from graphc.backends.native import compiler
from graphc.backends.native.imports import imported
from graphc.backends.native.kernels import load_kernel
from graphc.backends.native.processor import Processor, processor_for
from graphc.backends.native.renderer import KERNEL_NAME
from graphc.backends.native.tables import (
    IMPORTS,
    IN_LIBC,
    Table,
    packing,
    routine_assembly,
    routine_table,
)

_SLOTS = 251
"""So many threads can be in one closure at once. A prime spreads their stacks over the slots."""
_WORKSPACE_WORDS, _LINE_WORDS = 4, 8
_ADDRESS = ctypes.c_void_p


@functools.cache
def _runtime() -> compiler.MachineCode:
    source = routine_assembly("callbacks.ll", PLAIN="", SLOTS=_SLOTS)
    source += "".join(imported(name, *types) for name, types in IMPORTS.items())
    libc = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
    addresses = [ctypes.cast(getattr(libc, x), _ADDRESS).value or 0 for x in IN_LIBC.values()]
    return compiler.load(source, processor_for("auto"), dict(zip(IN_LIBC, addresses)))[0]


def _release(rows: np.ndarray) -> None:
    release = ctypes.CFUNCTYPE(None, _ADDRESS)(_runtime().address("release"))
    for k in np.flatnonzero(rows[:, :_WORKSPACE_WORDS].any(axis=1)):
        release(rows[k].ctypes.data)


def _workspaces(count: int, words: int) -> np.ndarray:
    """Return rows that each start with a workspace, whose memory is freed with the array."""
    memory = bytearray(WORD * count * words)
    rows, same = (np.ndarray((count, words), "int64", memory) for _ in range(2))
    weakref.finalize(rows, _release, same).atexit = False  # a thread may still be in a call
    return rows


class LoadedRoutine(Loaded):
    def __init__(self, routine: Routine, processor: Processor) -> None:
        self.routine, self.processor, self.kept = routine, processor, list[object]()
        self.table = self._word(routine_table(routine))

    def _word(self, x: int | Symbol | Table) -> int:
        if isinstance(x, int):
            return x
        if isinstance(x, str):
            return _runtime().address(x)
        if isinstance(x, Kernel):
            self.kept.append(code := load_kernel(x, self.processor))
            return code.address(KERNEL_NAME)
        array = np.array([*map(self._word, x)], "int64") if isinstance(x, list) else x
        self.kept.append(array)
        return array.ctypes.data

    @functools.cached_property
    def _run(self) -> compiler.MachineCode:
        parameters, lines = packing(self.routine)
        call, table = (
            f"inttoptr (i64 {x} to ptr)" for x in (self.callback("call_routine"), self.table)
        )
        source = f"""\
define i32 @run({f"ptr %workspace, ptr %state, {parameters}".removesuffix(", ")}) {{
{lines}\
  %status = call i32 {call}(ptr {table}, ptr %workspace, ptr %state, ptr %sizes, ptr %pointers, ptr null)
  ret i32 %status
}}
"""
        return compiler.load_uncached(source, self.processor)

    def address(self) -> int:
        with compiler.lock:
            return self._run.address("run")

    def shapes(self, sizes: Sequence[int], count: int) -> tuple[int, list[int]]:
        call = ctypes.CFUNCTYPE(ctypes.c_int, *[_ADDRESS] * 6)(self.callback("call_routine"))
        given, found = np.array(sizes, "int64"), np.zeros(count + 1, "int64")
        status = call(self.table, None, None, given.ctypes.data, None, found.ctypes.data)
        return status, found[:count].tolist()

    def workspace(self) -> np.ndarray:
        return _workspaces(1, _WORKSPACE_WORDS)

    def closure(self, state: int, places: Sequence[tuple[int, int]], length: int) -> int:
        # A line between two slots keeps their threads out of each other's caches.
        slots = _workspaces(_SLOTS, _WORKSPACE_WORDS + 1 + len(places) + _LINE_WORDS)
        pairs: Table = [n for pair in places for n in pair]
        return self._word([self.table, state, pairs, length, slots, slots.strides[0]])

    def callback(self, name: str) -> int:
        return _runtime().address(name)
