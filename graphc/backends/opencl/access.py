"""Addressing, loading and storing a kernel's operands."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphc.backends.opencl.expressions import Vectors
from graphc.backends.opencl.library import ELEMENT_TYPES
from graphc.backends.opencl.scopes import Blocks

_PREFETCH_BYTES = 4096


@dataclass(frozen=True)
class Access:
    """All that a kernel's code depends on in one operand or result."""

    dtype: str
    strides: tuple[int | None, ...]
    """Along each axis: 0, 1, or ``None`` for a stride that comes as an argument."""
    jumps: tuple[int | None, ...] = ()
    """The same along the leading axes of a table, which are indexed."""
    is_positions: bool = False
    overwrites: bool = False

    @property
    def axes(self) -> frozenset[int]:
        return frozenset(axis for axis, stride in enumerate(self.strides) if stride != 0)


class Operand:
    """Operand ``k`` starts at ``pk``, and ``sk_a`` is its stride along axis ``a``."""

    def __init__(self, number: int, access: Access, blocks: Blocks, vectors: Vectors) -> None:
        self.number, self.access, self.blocks, self.vectors = number, access, blocks, vectors
        self.dtype, self.pointer = access.dtype, f"p{number}"
        self.stored_as = "int8" if self.dtype == "bool" else self.dtype

    @property
    def pointer_type(self) -> str:
        element = "half" if self.dtype == "float16" else ELEMENT_TYPES[self.stored_as]
        return f"global {element} *"

    def numbers(self) -> list[str]:
        """Name what the kernel reads from its numbers for this operand, in order."""
        k, access = self.number, self.access
        return [
            *[f"size{k}_{axis}" for axis in range(len(access.jumps))],
            *[f"jump{k}_{axis}" for axis, jump in enumerate(access.jumps) if jump is None],
            *[f"s{k}_{axis}" for axis, stride in enumerate(access.strides) if stride is None],
        ]

    def distance(self, axis: int, index: str, dtype: str, is_single: bool) -> str:
        """Check an index into a table, and return how far it leads: for each lane, or for all."""
        vectors, wide = self.vectors, self.vectors.cast(index, dtype, "int64")
        wraps = dtype != "uint64"
        if is_single:
            check = f"{vectors.expand('gc_checked_single', 'int64')}({wide}.s0, {int(wraps)}"
        else:
            mask = vectors.literal(-wraps, "int64")
            check = f"{vectors.expand('gc_checked_index', 'int64')}({wide}, {mask}"
        jump = self.access.jumps[axis] or f"jump{self.number}_{axis}"
        return f"{check}, size{self.number}_{axis}, numbers) * {jump}"

    def stride(self, axis: int) -> str:
        known = self.access.strides[axis]
        return f"s{self.number}_{axis}" if known is None else str(known)

    def offset(self, coordinates: dict[int, str] | None = None) -> str:
        """Return the current element's position; ``coordinates`` overrides some of the indices."""
        terms = [f"o{self.number}"]
        for axis in sorted(self.access.axes):
            index = (coordinates or {}).get(axis, f"i{axis}")
            terms.append(
                index if self.access.strides[axis] == 1 else f"{index} * {self.stride(axis)}"
            )
        return " + ".join(terms)

    def _lane_offsets(self, stride: str, count: str) -> str:
        kind, lanes = self.vectors.type("int64"), range(self.vectors.lanes)
        numbers = [str(k) if count == str(len(lanes)) else f"min({k}, {count} - 1)" for k in lanes]
        return f"({kind})({', '.join(numbers)}) * {stride}"

    def _run(self, whole: bool) -> tuple[str, str]:
        """Return the stride between lanes, and how many lanes are valid."""
        stride = "1" if whole else self.stride(self.blocks.schedule.vector)
        is_short = self.blocks.in_tail and not self.blocks.schedule.overlaps
        return stride, "count" if is_short and not whole and stride != "0" else str(
            self.vectors.lanes
        )

    def keeping_repeats(self, offset: str, value: str) -> str:
        """Return a vector to store, with the lanes that an overlapping tail repeats left as they are."""
        if not (self.blocks.in_tail and self.blocks.schedule.overlaps):
            return value
        kept = self.vectors.select(self.blocks.new_lanes(), value, self.load(offset), self.dtype)
        return self.blocks.declare(self.vectors.type(self.dtype), kept)

    def _decoded(self, text: str) -> str:
        return self.vectors.cast(text, "int8", "bool") if self.dtype == "bool" else text

    def load(self, offset: str, whole: bool = False) -> str:
        """Read a vector; ``whole`` reads adjacent lanes whatever the strides."""
        (stride, count), vectors, at = self._run(whole), self.vectors, f"{self.pointer} + {offset}"
        if self.access.is_positions:
            return f"({vectors.type('int64')})({offset}) + {self._lane_offsets(stride, count)}"
        if self.dtype == "float16":
            return f"{vectors.expand('gc_gather_half', 'float32')}({at}, {self._lane_offsets(stride, count)})"
        if stride == "0":
            return self._decoded(f"({vectors.type(self.stored_as)})(*({at}))")
        if stride == "1" and count != "count":
            return self._decoded(f"{vectors.expand('gc_load', self.stored_as)}({at})")
        return self._decoded(
            f"{vectors.expand('gc_load_some', self.stored_as)}({at}, {stride}, {count})"
        )

    def gather(self, places: str) -> str:
        """Read each lane at its own distance from where ``load`` would."""
        places = f"{places} + {self._lane_offsets(*self._run(False))}"
        if self.access.is_positions:
            return f"({self.vectors.type('int64')})({self.offset()}) + {places}"
        name = self.vectors.expand(
            "gc_gather_half" if self.dtype == "float16" else "gc_gather", self.stored_as
        )
        return self._decoded(f"{name}({self.pointer} + {self.offset()}, {places})")

    def store(self, offset: str, value: str, whole: bool = False) -> str:
        (stride, count), vectors, at = self._run(whole), self.vectors, f"{self.pointer} + {offset}"
        count = "1" if stride == "0" else count
        if self.dtype == "float16":
            return (
                f"{vectors.expand('gc_store_half', 'float32')}({at}, {stride}, {count}, {value});"
            )
        value = vectors.cast(f"(-{value})", "int32", "int8") if self.dtype == "bool" else value
        if stride == "0":
            return f"*({at}) = {value}.s0;"
        if self.blocks.schedule.may_stream:
            return f"{vectors.expand('gc_stream', self.stored_as)}({at}, {value}, streams);"
        if stride == "1" and count != "count":
            return f"{vectors.expand('gc_store', self.stored_as)}({at}, {value});"
        return (
            f"{vectors.expand('gc_store_some', self.stored_as)}({at}, {stride}, {count}, {value});"
        )

    def misalignment(self) -> str:
        """Return by how many lanes the tile's first vector lies past the start of a cache line."""
        vector, item = self.blocks.schedule.vector, np.dtype(self.dtype).itemsize
        first = f"{self.pointer} + {self.offset({vector: f'from{vector}'})}"
        return f"(size_t)({first}) / {item} % {self.vectors.lanes}"

    @property
    def is_swept(self) -> bool:
        """Whether the kernel passes through it once, by adjacent elements."""
        schedule = self.blocks.schedule
        return (
            self.access.axes == {*schedule.outer, *schedule.inner}
            and self.stride(schedule.vector) == "1"
            and not self.access.is_positions
        )

    def prefetch(self, is_alone: bool = False) -> None:
        """In a loop that sweeps the operand, ask for the memory that it will need next."""
        blocks, schedule = self.blocks, self.blocks.schedule
        in_hot_loop = blocks.stack[-1].axis in {schedule.vector, schedule.banded} - {None}
        if not (schedule.prefetch and self.is_swept and in_hot_loop) or blocks.in_tail:
            return
        request, place, ahead = "PREFETCH", self.offset(), _PREFETCH_BYTES
        if schedule.banded is not None:
            place, ahead = self.offset({schedule.banded: f"(i{schedule.banded} + band_size)"}), 0
        elif is_alone:
            request, ahead = self.vectors.expand("gc_prefetch_in_fours", self.stored_as), 0
        for line in range(0, self.vectors.lanes * np.dtype(self.dtype).itemsize, 64):
            blocks.add(f"{request}((global char *)({self.pointer} + {place}) + {ahead + line});")
