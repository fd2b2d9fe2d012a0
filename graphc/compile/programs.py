"""Lowering a segment once for each class of layouts, sizing it for each, and finding it again."""

from __future__ import annotations

import itertools
import math
import operator
import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from graphc.backends.driver.binding import Executable, Runner, argument_names
from graphc.backends.driver.mismatch import mismatch
from graphc.backends.driver.source import Code, listed
from graphc.backends.driver.workspace import Workspace
from graphc.backends.ir.program.failures import NeedsHost
from graphc.backends.ir.program.steps import Program
from graphc.backends.ir.sizes import Term, derived
from graphc.backends.lower.arguments import Argument, shape
from graphc.backends.lower.partition import Partition, Segment
from graphc.backends.lower.segments import lower
from graphc.backends.native.runtime import Pattern
from graphc.backends.opencl.commands import GroupTooLarge
from graphc.compile.backend import Backend
from graphc.compile.collector import collector_paused
from graphc.compile.profiling import Profile
from graphc.compile.recent import Recent
from graphc.config import config
from graphc.forking import new_lock
from graphc.graph import Apply, Variable

Layout = tuple[tuple[object, ...], ...]
"""What a program's sizes depend on, in each argument."""
Cutter = Callable[[Segment, Apply], tuple[Runner, Sequence["Programs"]]]
"""Returns what runs a segment with one of its nodes by itself, and the programs of the rest."""

_TERM_BYTES, _LAYOUT_BYTES = 400, 4000
"""With the steps that use the one, and the key and the function of the other."""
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
    return type(x) is np.ndarray and x.dtype is dtype and not math.gcd(*x.strides) % x.itemsize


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
    if not x.type.ndim:
        return []
    return ["shape", "strides"] if x.type.device == "host" else ["shape", "strides", "is_aligned"]


def _trait(arguments: Sequence[Argument], position: int, name: str) -> object:
    x = arguments[position]
    return np.asarray(x).tobytes() if name == "tobytes()" else getattr(x, name)


def _byte_stride(arguments: Sequence[Argument], position: int, axis: int) -> int:
    return arguments[position].strides[axis]


def _weakly(method: Runner) -> Runner:
    """Without a cycle of references, a dropped function gives its memory back at once."""
    reference = weakref.WeakMethod(method)

    def call(*arguments: object) -> list[object]:
        bound = reference()
        assert bound is not None
        return bound(*arguments)

    return call


@dataclass(frozen=True)
class Variant:
    """What serves one layout: an executable, or else the ``pieces`` that the segment is cut into."""

    run: Runner
    executable: Executable | None = None
    pieces: Sequence[Programs] = ()
    refusal: NeedsHost | None = None

    @property
    def program(self) -> Program | None:
        return self.executable.program if self.executable else None


class Programs:
    """The programs of one segment.

    ``run`` serves the layout that was used last. It checks that the arguments are laid out as it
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
        traits = [f"({listed(f'{a}.{t}' for t in _traits(x, segment))})" for x, a in pairs]
        code.add(f"return ({listed(traits)})")
        self.layout_of: Callable[..., Layout] = code.function(listed(self.names))
        self.run_other, self.retry = _weakly(self.look_up), _weakly(self._run_cut)
        self.lock = new_lock()
        self.clear()
        _ALL.add(self)

    def clear(self) -> None:
        budget = config.plan_megabytes << 19
        self.classes = Recent[Executable, Layout](budget)
        """Each with the layout that it was planned for."""
        self.variants = Recent[Layout, Variant](budget)
        self.cuts: dict[Apply | None, Variant] = {}
        self.workspace = Workspace()
        self.latest: Variant | None = None
        self.run: Runner = self.run_other

    def last_used(self) -> list[Variant]:
        if self.latest is None:
            return []
        return [self.latest, *(x for piece in self.latest.pieces for x in piece.last_used())]

    def last_shapes(self) -> dict[Variable, tuple[int, ...]]:
        """Return the shapes that the segment's inputs had in the last call."""
        with self.lock:
            layouts = [key for key, x in self.variants.latest_first() if x is self.latest]
        pairs = zip(self.segment.inputs, layouts[0] if layouts else ())
        found = {x: cast(tuple[int, ...], traits[0]) if traits else () for x, traits in pairs}
        for piece in self.latest.pieces if self.latest else ():
            found |= piece.last_shapes()
        return found

    def look_up(self, *arguments: Argument) -> list[object]:
        if not all(map(_is_plain, arguments, self.dtypes)):
            arguments = tuple(map(_plain, arguments, self.dtypes))
        layout = self.layout_of(*arguments)
        with self.lock:
            variant = self.variants.get(layout) or self._resized(layout, arguments)
            if is_new := variant is None:
                variant = self._planned(layout, arguments)
            if variant.executable:
                self.classes.get(variant.executable)
        if self.profile:
            self.profile.planned()
        self.latest, self.run = variant, variant.run if variant.executable else self.run_other
        results = variant.run(*arguments)
        if is_new and (device := self.backend.runtimes.opencl):
            device.modules.save_new()
            if self.profile:
                self.profile.planned()
        return results

    def _remember(
        self, layout: Layout, executable: Executable, changes: dict[str, object]
    ) -> Variant:
        variant = Variant(executable.runner(changes), executable)
        self.variants.put(layout, variant, _LAYOUT_BYTES + executable.layout_bytes)
        return variant

    def _resized(self, layout: Layout, arguments: Sequence[Argument]) -> Variant | None:
        for executable, planned in self.classes.latest_first():
            moved = set(itertools.compress(itertools.count(), map(operator.ne, layout, planned)))
            if (changes := executable.changes(arguments, moved)) is not None:
                return self._remember(layout, executable, changes)
        return None

    def _built(self, arguments: Sequence[Argument], backend: Backend) -> Executable:
        program = lower(self.segment, self.partition, arguments, backend.policy)
        code, source = Code(), program.sizes.arguments if program.sizes else arguments
        if tests := self._tests(code, source, arguments):
            with code.block(f"if {' or '.join(tests)}"):
                code.add(f"return {code.name(self.run_other)}({listed(self.names)})")
        try:
            return Executable(
                program, code, backend.runtimes, self.workspace, self.retry, self.profile
            )
        except GroupTooLarge as refusal:
            runtimes = replace(backend.runtimes, group_limit=refusal.limit)
            return self._built(arguments, replace(backend, runtimes=runtimes))

    @collector_paused()
    def _planned(self, layout: Layout, arguments: Sequence[Argument]) -> Variant:
        program = (executable := self._built(arguments, self.backend)).program
        terms = len(program.sizes.terms) if program.sizes else 0
        nbytes = _LAYOUT_BYTES + executable.layout_bytes + terms * _TERM_BYTES
        if evicted := self.classes.put(executable, layout, nbytes):
            self.variants.discard(lambda variant: variant.executable in evicted)
        return self._remember(layout, executable, {})

    def _cut(self, refusal: NeedsHost) -> Variant:
        assert refusal.node is not None
        if refusal.node not in self.cuts:
            run, pieces = self.cut(self.segment, refusal.node)
            reason = NeedsHost(refusal.reason, refusal.node, refusal.culprit)  # without its frames
            self.cuts[refusal.node] = Variant(run, None, pieces, reason)
        return self.cuts[refusal.node]

    def _run_cut(self, refusal: NeedsHost, *arguments: Argument) -> list[object]:
        with self.lock:
            self.latest, self.run = self._cut(refusal), self.run_other
        return self._cut(refusal).run(*arguments)

    def _tests(
        self, code: Code, source: Sequence[Argument] | Term, arguments: Sequence[Argument]
    ) -> list[str]:
        """Return the tests that tell other layouts from the one in hand."""
        tests, patterns = list[str](), dict[str, Pattern]()
        for k, (x, name, given) in enumerate(zip(self.segment.inputs, self.names, arguments)):
            traits, axes = _traits(x, self.segment), range(given.ndim)
            if self.backend.checks_natively and isinstance(given, np.ndarray):
                is_keyed = x in self.segment.keyed
                strides = [None if is_keyed else derived(_byte_stride, source, k, a) for a in axes]
                patterns[name] = given.dtype, [derived(shape, source, k, a) for a in axes], strides
                traits = ["tobytes()"] * is_keyed
            tests += [f"{name}.{t} != {code.name(derived(_trait, source, k, t))}" for t in traits]
        if patterns:
            tests.insert(0, mismatch(code, patterns))
        return tests
