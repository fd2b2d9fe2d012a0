"""The Python expressions for a program's views: as NumPy arrays, OpenCL buffers and results."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from graphc.backends.driver.allocation import CHEAPER_TO_COPY, Allocation
from graphc.backends.driver.runtimes import Runtimes
from graphc.backends.driver.source import Code, listed
from graphc.backends.driver.workspace import KEPT_BYTES, Workspace, pooled_block
from graphc.backends.ir.program.counters import Counter, Phase
from graphc.backends.ir.program.storage import (
    Kind,
    Storage,
    View,
    all_rows,
    elements,
    layout_key,
    motion,
)
from graphc.backends.ir.sizes import Size, derived
from graphc.backends.ir.strided import flat_span
from graphc.backends.opencl.arrays import DeviceArray
from graphc.pool import HOST_POOL, HostBlock, allocator_for


def _flat_from(kept: tuple[HostBlock, None], start: int) -> np.ndarray:
    return kept[0].flat[start:]


def _array_in(flat: np.ndarray, view: View) -> np.ndarray:
    return derived(elements, flat, view.dtype, view.offset, *view.shape, *view.strides)


class Operands:
    """Adds the lines that make each array or buffer when it is first asked for."""

    def __init__(
        self,
        code: Code,
        allocation: Allocation,
        runtimes: Runtimes,
        workspace: Workspace,
        names: Mapping[Storage, str],
    ) -> None:
        self.code, self.allocation, self.runtimes, self.names = code, allocation, runtimes, names
        self.arena, self.whole = allocation.arenas[False], allocation.arguments
        self.kept = derived(workspace.kept, self.arena.nbytes)
        self.locals: dict[object, dict[object, str]] = collections.defaultdict(dict)
        """The variables that hold something of each storage, arena or block of constants."""
        self.counters: dict[Counter, str] = {}
        self.count = 0

    def _new_local(self, owner: object, key: object) -> str:
        self.count += 1
        return self.locals[owner].setdefault(key, f"v{self.count}")

    def _local(self, owner: object, key: object, expression: Callable[[], str]) -> str:
        """Return the variable that holds an expression, which is evaluated when first needed."""
        if key not in self.locals[owner]:
            text = expression()
            self.code.add(f"{self._new_local(owner, key)} = {text}")
        return self.locals[owner][key]

    def _global(self, owner: object, key: object, thing: Callable[[], object]) -> str:
        if key not in self.locals[owner]:
            self.locals[owner][key] = self.code.name(thing())
        return self.locals[owner][key]

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Forget the variables that a block sets, as it may not run."""
        outside = {owner: dict(own) for owner, own in self.locals.items()}
        yield
        self.locals = collections.defaultdict(dict, outside)

    def release(self, storage: Storage) -> None:
        """Let the pool have a block of its own back."""
        if "block" in self.locals[storage] and storage not in self.allocation.results:
            self.code.add(f"del {', '.join(self.locals[storage].values())}")

    def copy_arguments(self) -> None:
        for storage in (x for x in self.allocation.copied if x in self.names):
            whole = self.whole[storage]
            key = "..." if whole.ndim else "()"  # the quicker for each
            self.code.add(f"{self._in_arena(whole)}[{key}] = {self.names[storage]}")

    def counter(self, counter: Counter) -> str:
        return self.counters.setdefault(counter, f"step{len(self.counters)}")

    def _phase(self, phase: Phase) -> str:
        name = self.code.name
        row = f"({self.counter(phase.counter)} + {name(phase.shift)})"
        return f"{row} % {name(phase.period)}" if phase.is_ring else row

    def _block(self, storage: Storage) -> str:
        """Return the expression for the pooled block that holds a temporary."""
        name, owner = self.code.name, self.allocation.owner(storage)

        def taken() -> str:
            if owner is self.arena:
                return f"{name(self.kept)} or {name(pooled_block)}({name(self.arena.nbytes)})"
            pool = self.runtimes.device.pool if storage.on_device else HOST_POOL
            sized = storage if owner is storage else self.allocation.arenas[True]
            return f"{name(pool.take)}({name(sized.nbytes)})"

        return f"{self._local(owner, 'block', taken)}[0]"

    def _is_whole(self, view: View) -> bool:
        """Say whether the view is all of a temporary, and so could be a new array."""
        storage = view.memory
        is_own = storage.kind is Kind.TEMPORARY and self.allocation.start(storage) is None
        return is_own and view.nbytes == storage.nbytes and view.is_dense()

    def flat(self, storage: Storage) -> str:
        """Return the expression for a contiguous host array that holds a storage."""
        name, owner = self.code.name, self.allocation.owner(storage)
        if owner is self.allocation.constants:
            return self._global(owner, "flat", lambda: self.allocation.constants.flat)
        if storage.elements is not None:
            return self._global(storage, "flat", lambda: storage.elements)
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
        if owner is storage and storage not in self._shown:
            return self._local(storage, "flat", lambda: self._new(storage))
        return self._local(owner, "flat", lambda: f"{self._block(storage)}.flat")

    @functools.cached_property
    def _shown(self) -> set[Storage]:
        """Those that OpenCL sees. A pooled block keeps the buffer that shows it."""
        pinned = self.allocation.pinned
        return pinned if self.runtimes.host else pinned | self.allocation.by_kernels

    def _new(self, storage: Storage) -> str:
        name, view = self.code.name, self.allocation.results.get(storage)
        is_whole = view and self._is_whole(view)
        shape, dtype = (
            (view.shape, view.dtype) if view and is_whole else ((storage.nbytes,), "uint8")
        )
        return f"{name(derived(allocator_for, storage.nbytes))}({name(shape)}, {name(np.dtype(dtype))})"

    def made_by_ufunc(self, view: View) -> str | None:
        """Return the variable for a small result that a ufunc may allocate itself, in any layout."""
        storage = view.memory
        if storage not in self.allocation.lone or not view.ndim or not self._is_whole(view):
            return None
        key, result = layout_key(view), self.allocation.results[storage]
        is_small = key == layout_key(result) and storage.nbytes <= CHEAPER_TO_COPY
        return self._new_local(storage, key) if is_small else None

    def _viewed(self, view: View, flat: str, start: Size = 0) -> str:
        name, item = self.code.name, view.dtype.itemsize
        where = f"{name(start + view.offset * item)}, {name(tuple(s * item for s in view.strides))}"
        return f"{name(np.ndarray)}({name(view.shape)}, {name(view.dtype)}, {flat}, {where})"

    def _in_arena(self, view: View) -> str:
        start, key = self.arena.starts[view.memory], layout_key(view)
        if self.arena.nbytes > KEPT_BYTES:
            block = self._block(view.memory)
            return self._local(view.memory, key, lambda: self._viewed(view, f"{block}.flat", start))
        flat = derived(_flat_from, self.kept, start)
        return self._global(view.memory, key, lambda: _array_in(flat, view))

    def array(self, view: View) -> str:
        """Return the expression for a host view's NumPy array."""
        storage, name, key = view.memory, self.code.name, layout_key(view)
        if phases := motion(view).phases:
            return f"{self.array(all_rows(view))}[{listed(map(self._phase, phases))}...]"
        if storage.kind is Kind.ARGUMENT and key == layout_key(self.whole[storage]):
            return self.names[storage]
        if not view.size:
            return f"{name(np.empty)}({name(view.shape)}, {name(view.dtype)})"
        if storage.elements is not None:
            return name(_array_in(storage.elements, view))
        if storage in self.arena.starts:
            return self._in_arena(view)
        result = self.allocation.results.get(storage)
        is_new = result and storage not in self._shown and self._is_whole(result)
        if is_new and result and key == layout_key(result) and key not in self.locals[storage]:
            return self.flat(storage)
        return self._local(storage, key, lambda: self._viewed(view, self.flat(storage)))

    def buffer(self, storage: Storage) -> str:
        """Return the expression for the OpenCL buffer that holds a storage."""
        device, name, owner = self.runtimes.device, self.code.name, self.allocation.owner(storage)
        if not storage.nbytes:
            return self._global(device, "buffer", lambda: device.placeholder)
        if storage.elements is not None:
            flat = storage.elements if owner is storage else self.allocation.constants.flat
            return self._global(owner, "buffer", lambda: derived(device.constant_buffer, flat))
        if storage.on_device and storage.kind is Kind.ARGUMENT:
            return f"{self.names[storage]}.memory.buffer"
        if storage.on_device:
            return f"{self._block(storage)}.buffer"
        if owner is self.arena or storage.kind is Kind.TEMPORARY:
            return self._local(
                owner, "buffer", lambda: f"{self._block(storage)}.buffer_for({name(device)})"
            )
        writable = storage in self.allocation.written
        return self._local(
            storage, "buffer", lambda: f"{name(device.wrap)}({self.flat(storage)}, {writable})"
        )

    def place(self, view: View) -> tuple[str, Size | str]:
        """Return the array that a native kernel reaches a view from, and the view's offset there."""
        storage = view.memory
        if storage.kind is not Kind.ARGUMENT:
            return self.flat(storage), self.offset(view)
        first = self.whole[storage].offset * (
            self.whole[storage].dtype.itemsize // view.dtype.itemsize
        )
        return self.names[storage], self.offset(view, first)

    def offset(self, view: View, origin: Size = 0) -> Size | str:
        """Return a view's offset in its buffer, or the expression for it."""
        storage, item, at, name = view.memory, view.dtype.itemsize, motion(view), self.code.name
        start = self.allocation.constants.starts.get(storage, self.allocation.start(storage))
        base = at.base - origin + (0 if start is None else start // item)
        terms = [f"{self._phase(phase)} * {name(s)}" for phase, s in zip(at.phases, at.strides)]
        if storage.on_device and storage.kind is Kind.ARGUMENT:
            scale = self.whole[storage].dtype.itemsize // item
            terms.append(f"{self.names[storage]}.offset * {scale}")
        return " + ".join([*terms, name(base)]) if terms else base

    def text(self, part: object) -> str:
        return part if isinstance(part, str) else self.code.name(part)

    def result(self, view: View) -> str:
        """Return the expression for a view that leaves the program, and so cannot be in an arena."""
        storage, name = view.memory, self.code.name
        is_given = storage.kind is Kind.ARGUMENT
        if storage.on_device:
            memory = (
                f"{self.names[storage]}.memory" if is_given else f"{self._block(storage)}.token"
            )
            layout = listed(map(name, (view.dtype, view.shape, view.strides)))
            return f"{name(DeviceArray)}({memory}, {layout}{self.text(self.offset(view))})"
        if storage not in self.arena.starts or not view.size:
            return self.array(view)
        if is_given:
            return self._viewed(view, self.flat(storage))
        return self.array(view) + (".copy()" if view.is_dense() else ".copy('K')")
