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
from graphc.backends.native.runtime import mismatch_test
from graphc.compile.backend import Backend
from graphc.compile.collector import collector_paused
from graphc.compile.profiling import Profile
from graphc.forking import new_lock
from graphc.graph import Apply, Variable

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


def _is_plain(x: object, dtype: np.dtype) -> bool:
    if not isinstance(x, (np.ndarray, np.generic)):
        return True  # it is on a device
    return type(x) is np.ndarray and x.dtype is dtype and not any(s % x.itemsize for s in x.strides)


def _plain(x: Argument, dtype: np.dtype) -> Argument:
    """Return an array of no subclass, with this very dtype and strides of whole elements."""
    if _is_plain(x, dtype):
        return x
    array = np.asarray(x, dtype).view(dtype)
    return array if _is_plain(array, dtype) else array.copy()


def _traits(x: Variable, segment: Segment) -> list[str]:
    """Name what an executable depends on in an input."""
    if x in segment.keyed:
        return ["shape", "tobytes()"]
    return ["shape", "strides"] if x.type.ndim else []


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
        self.dtypes = [x.type.numpy_dtype for x in segment.inputs]
        code, pairs = Code(), zip(segment.inputs, self.names)
        code.add(f"return ({listed(f'{a}.{t}' for x, a in pairs for t in _traits(x, segment))})")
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
        if not all(map(_is_plain, arguments, self.dtypes)):
            arguments = tuple(map(_plain, arguments, self.dtypes))
        key = self.key_of(*arguments)
        if variant := self.variants.get(key):
            return self._select(variant)(*arguments)
        with self.lock:
            variant = self.variants[key] = self._variant(arguments)
            if len(self.variants) > _LAYOUTS_KEPT:
                del self.variants[next(iter(self.variants))]
        if self.profile:
            self.profile.planned(variant.executable.peak_bytes)
        results = self._select(variant)(*arguments)
        if variant.executable.launches and (device := self.backend.runtimes.opencl):
            device.modules.save_new()
        return results

    def _select(self, variant: Variant) -> Runner:
        run = variant.executable.run
        self.latest, self.run = variant, run if variant.program else self.run_other
        return run

    @collector_paused()
    def _variant(self, arguments: Sequence[Argument]) -> Variant:
        try:
            return self._bound(arguments)
        except NeedsHost as refusal:
            node = refusal.node
        if node not in self.cuts:
            run, pieces = self.cut(self.segment, node)
            self.cuts[node] = Variant(Executable(run, [], 0), pieces=pieces)
        return self.cuts[node]

    def _program(self, arguments: Sequence[Argument]) -> tuple[Program, Program]:
        """Return the program for the arguments' class, and the same with their sizes in it."""
        for program in self.classes:
            if program.sizes and (values := program.sizes.evaluate(arguments)):
                return program, bound(program, values)
        observe = self.profile.note_traffic if self.profile else None
        program = lower(self.segment, self.partition, arguments, self.backend.policy, observe)
        self.classes = [program, *self.classes[: _CLASSES_KEPT - 1]]
        return program, bound(program, program.sizes.hints) if program.sizes else program

    def _changes(self, code: Code, arguments: Sequence[Argument]) -> list[str]:
        """Return the tests that tell other layouts from that of these arguments."""
        tests, patterns = [], {}
        for x, name, given in zip(self.segment.inputs, self.names, arguments):
            if self.backend.checks_natively and isinstance(given, np.ndarray):
                is_keyed = x in self.segment.keyed
                patterns[name] = (
                    given.dtype,
                    given.shape,
                    [None] * given.ndim if is_keyed else given.strides,
                )
                traits = ["tobytes()"] * is_keyed
            else:
                traits = _traits(x, self.segment)
            own = {"shape": given.shape, "strides": given.strides}
            tests += [
                f"{name}.{t} != {code.name(own[t] if t in own else np.asarray(given).tobytes())}"
                for t in traits
            ]
        if patterns:
            tests.insert(0, f"{code.name(mismatch_test([*patterns.values()]))}({listed(patterns)})")
        return tests

    def _bound(self, arguments: Sequence[Argument]) -> Variant:
        (program, plain), code = self._program(arguments), Code()
        if changes := self._changes(code, arguments):
            with code.block(f"if {' or '.join(changes)}"):
                code.add(f"return {code.name(self.run_other)}({listed(self.names)})")
        return Variant(bind(plain, code, self.backend.runtimes, self.profile), program)
