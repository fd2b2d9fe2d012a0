"""Lowering a segment once for each class of layouts, binding it for each, and finding it again."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphc.backends.driver.binding import Executable, argument_names, bind
from graphc.backends.driver.source import Code, listed
from graphc.backends.ir.program.rewriting import bound
from graphc.backends.ir.program.steps import Program
from graphc.backends.lower.arguments import Argument
from graphc.backends.lower.control import NeedsHost
from graphc.backends.lower.partition import Partition, Segment
from graphc.backends.lower.segments import lower
from graphc.backends.opencl.discovery import warn_of_numpy
from graphc.compile.backend import Backend
from graphc.compile.profiling import Profile
from graphc.errors import DeviceError
from graphc.forking import new_lock
from graphc.graph import Apply

Runner = Callable[..., list[object]]

_LAYOUTS_KEPT = 24
_CLASSES_KEPT = 8
_ALL: weakref.WeakSet[Programs] = weakref.WeakSet()


def _forget_programs() -> None:
    """An executable holds the queue of a device's threads, which a forked child does not have."""
    for programs in _ALL:
        programs.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_programs)


def _has_whole_strides(x: Argument) -> bool:
    return not isinstance(x, np.ndarray) or not any(stride % x.itemsize for stride in x.strides)


def _with_whole_strides(x: Argument) -> Argument:
    return x.copy() if isinstance(x, np.ndarray) and not _has_whole_strides(x) else x


def _run_other(reference: weakref.ref[Programs], *arguments: Argument) -> list[object]:
    programs = reference()
    assert programs is not None
    return programs.look_up(*arguments)


@dataclass(frozen=True)
class Variant:
    """What serves one layout: a program, or else the ``pieces`` that the segment is cut into."""

    executable: Executable
    program: Program | None = None
    pieces: Sequence[Programs] = ()


Cutter = Callable[[Segment, Apply], tuple[Runner, Sequence["Programs"]]]
"""Returns what runs a segment with one of its nodes by itself, and the programs of the rest."""


class Programs:
    """The programs of one segment.

    ``run`` is the executable that was used last. It checks that the arguments are laid out as it
    expects, which is quicker than a search, and otherwise hands them to ``look_up``.
    """

    def __init__(
        self,
        segment: Segment,
        partition: Partition,
        backend: Backend,
        profile: Profile | None,
        cut: Cutter,
    ) -> None:
        self.segment, self.partition, self.backend = segment, partition, backend
        self.profile, self.cut = profile, cut
        self.names = argument_names(len(segment.inputs))
        self.traits = [
            f"{name}.{trait}"
            for x, name in zip(segment.inputs, self.names)
            if x.type.ndim or x in segment.keyed
            for trait in ("shape", "tobytes()" if x in segment.keyed else "strides")
        ]
        code = Code()
        code.add(f"return ({listed(self.traits)})")
        self.key_of = code.function(listed(self.names))
        # Without a cycle of references, a dropped function gives its memory back at once.
        self.run_other = functools.partial(_run_other, weakref.ref(self))
        self.lock = new_lock()
        self.clear()
        _ALL.add(self)

    def clear(self) -> None:
        self.classes: list[Program] = []
        self.variants: dict[object, Variant] = {}
        self.cuts: dict[Apply, Variant] = {}
        self.latest: Variant | None = None
        self.run: Runner = self.run_other

    def last_used(self) -> list[Variant]:
        if self.latest is None:
            return []
        return [self.latest, *(x for piece in self.latest.pieces for x in piece.last_used())]

    def look_up(self, *arguments: Argument) -> list[object]:
        key = self.key_of(*arguments)
        if variant := self.variants.get(key):
            return self._select(variant)(*arguments)
        if not all(map(_has_whole_strides, arguments)):
            return self.look_up(*map(_with_whole_strides, arguments))
        with self.lock:
            variant = self.variants[key] = self._variant(key, arguments)
            if len(self.variants) > _LAYOUTS_KEPT:
                del self.variants[next(iter(self.variants))]
        if self.profile:
            self.profile.planned(variant.executable.peak_bytes)
        results = self._select(variant)(*arguments)
        if variant.executable.launches:
            self.backend.device().modules.save_new()
        return results

    def _select(self, variant: Variant) -> Runner:
        run = variant.executable.run
        self.latest, self.run = variant, run if variant.program else self.run_other
        return run

    def _variant(self, key: Sequence[object], arguments: Sequence[Argument]) -> Variant:
        try:
            return self._bound_or_on_numpy(key, arguments)
        except NeedsHost as refusal:
            node = refusal.node
        if node not in self.cuts:
            run, pieces = self.cut(self.segment, node)
            self.cuts[node] = Variant(Executable(run, [], 0), pieces=pieces)
        return self.cuts[node]

    def _bound_or_on_numpy(self, key: Sequence[object], arguments: Sequence[Argument]) -> Variant:
        try:
            return self._bound(key, *self._program(arguments))
        except DeviceError as error:
            if not self.backend.is_optional:
                raise
            warn_of_numpy(str(error))
        return self._bound(key, *self._lowered(arguments, Backend()))

    def _lowered(self, arguments: Sequence[Argument], backend: Backend) -> tuple[Program, Program]:
        observe = self.profile.note_traffic if self.profile else None
        program = lower(self.segment, self.partition, arguments, backend.policy, observe)
        return program, bound(program, program.sizes.hints) if program.sizes else program

    def _program(self, arguments: Sequence[Argument]) -> tuple[Program, Program]:
        """Return the program for the arguments' class, and the same with their sizes in it."""
        for program in self.classes:
            if program.sizes and (values := program.sizes.evaluate(arguments)):
                return program, bound(program, values)
        program, plain = self._lowered(arguments, self.backend)
        self.classes = [program, *self.classes[: _CLASSES_KEPT - 1]]
        return program, plain

    def _bound(self, key: Sequence[object], program: Program, plain: Program) -> Variant:
        code = Code()
        if changes := [f"{trait} != {code.name(own)}" for trait, own in zip(self.traits, key)]:
            with code.block(f"if {' or '.join(changes)}"):
                code.add(f"return {code.name(self.run_other)}({listed(self.names)})")
        return Variant(bind(plain, code, self.backend.device, self.profile), program)
