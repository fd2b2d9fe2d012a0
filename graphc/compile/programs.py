"""Lowering a segment once for each class of layouts, sizing it for each, and finding it again."""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from cachetools import Cache, LRUCache

from graphc.backends.device import Devices, GroupTooLarge, Pattern
from graphc.backends.driver.estimates import Estimate, Estimator
from graphc.backends.driver.executable import Executable, Runner, mismatch
from graphc.backends.driver.source import Code, argument_names, listed
from graphc.backends.ir.program.failures import NeedsHost
from graphc.backends.ir.program.steps import Program
from graphc.backends.ir.sizes import SHAPE, STRIDE
from graphc.backends.lower.arguments import Argument
from graphc.backends.lower.partition import Partition, Segment
from graphc.backends.lower.segments import lower
from graphc.compile.collector import collector_paused
from graphc.compile.profiling import Profile
from graphc.config import config
from graphc.forking import new_lock
from graphc.graph import Apply
from graphc.tensor import TensorVariable

Layout = tuple[tuple[object, ...], ...]
"""What a program's sizes depend on, in each argument."""
Cutter = Callable[[Segment, Apply], tuple[Runner, Sequence["Programs"]]]
"""Returns what runs a segment with one of its nodes by itself, and the programs of the rest."""

_TERM_BYTES, _LAYOUT_BYTES = 400, 4000
"""With the steps that use the one, and the key and the function of the other."""
_MOST_ESTIMATORS = 16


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


def _traits(x: TensorVariable, segment: Segment) -> list[str]:
    """Name what an executable depends on in an input."""
    if x in segment.keyed:
        return ["shape", "tobytes()"]
    if not x.type.ndim:
        return []
    return ["shape", "strides"] if x.type.device == "host" else ["shape", "strides", "is_aligned"]


def _class_bytes(entry: tuple[Executable, Layout]) -> int:
    return _layout_bytes(entry[0]) + len(entry[0].program.sizes.terms) * _TERM_BYTES


def _layout_bytes(executable: Executable | None) -> int:
    return _LAYOUT_BYTES + (executable.layout_bytes if executable else 0)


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
        devices: Devices,
        profile: Profile | None,
        cut: Cutter,
    ) -> None:
        self.segment, self.partition, self.devices = segment, partition, devices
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

    def clear(self) -> None:
        budget = max(config.plan_megabytes << 19, 1)  # the newest entry stays, whatever its size
        self.classes = LRUCache[Executable, tuple[Executable, Layout]](
            budget, lambda entry: min(_class_bytes(entry), budget)
        )
        """Each with the layout that it was planned for."""
        self.variants = LRUCache[Layout, Variant](
            budget, lambda variant: min(_layout_bytes(variant.executable), budget)
        )
        self.estimators = LRUCache[Layout, Estimator](_MOST_ESTIMATORS)
        self.cuts: dict[Apply | None, Variant] = {}
        self.latest: Variant | None = None
        self.latest_layout: Layout = ()
        self.run: Runner = self.run_other

    def last_used(self) -> list[Variant]:
        if self.latest is None:
            return []
        return [self.latest, *(x for piece in self.latest.pieces for x in piece.last_used())]

    def last_shapes(self) -> dict[TensorVariable, tuple[int, ...]]:
        """Return the shapes that the segment's inputs had in the last call."""
        pairs = zip(self.segment.inputs, self.latest_layout)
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
            self.classes.get(cast(Executable, variant.executable))
        if self.profile:
            self.profile.planned()
        self.latest, self.latest_layout, self.run = variant, layout, variant.run
        results = variant.run(*arguments)
        if is_new and self.devices.accelerator:
            self.devices.accelerator.save_kernels()
            if self.profile:
                self.profile.planned()
        return results

    def estimate(self, arguments: Sequence[Argument]) -> Estimate | None:
        """Plan for some arguments, and build nothing. Return ``None`` if no one program serves them."""
        with self.lock:
            for estimator in self.estimators.values():
                if found := estimator(arguments):
                    break
            else:
                with collector_paused():
                    machines = self.devices.machines
                    program = lower(self.segment, self.partition, arguments, machines)
                    estimator = Estimator(program, machines)
                self.estimators[self.layout_of(*arguments)], found = estimator, estimator(arguments)
        return None if estimator.program.refusal else found

    def _remember(
        self, layout: Layout, executable: Executable, changes: dict[str, object]
    ) -> Variant:
        run = executable.runner(changes | {"layout": layout})
        variant = self.variants[layout] = Variant(run, executable)
        return variant

    def _resized(self, layout: Layout, arguments: Sequence[Argument]) -> Variant | None:
        """Try the class that was used last, and then the others from the newest."""
        last = self.latest.executable if self.latest else None
        for key in sorted(self.classes, key=lambda x: x is last)[::-1]:
            executable, planned = Cache.__getitem__(self.classes, key)  # which is not a use
            moved = set(itertools.compress(itertools.count(), map(operator.ne, layout, planned)))
            if (changes := executable.changes(arguments, moved)) is not None:
                return self._remember(layout, executable, changes)
        return None

    def _built(
        self, program: Program, arguments: Sequence[Argument], devices: Devices
    ) -> Executable:
        code = Code()
        if tests := self._tests(code, program, arguments):
            with code.block(f"if {' or '.join(tests)}"):
                code.add(f"return {code.name(self.run_other)}({listed(self.names)})")
        try:
            return Executable(program, devices, code, self.retry, self.profile)
        except GroupTooLarge as refusal:
            devices = replace(devices, group_limit=refusal.limit)
            program = lower(self.segment, self.partition, arguments, devices.machines)
            return self._built(program, arguments, devices)

    @collector_paused()
    def _planned(self, layout: Layout, arguments: Sequence[Argument]) -> Variant:
        if estimator := self.estimators.get(layout):
            program = estimator.program
        else:
            program = lower(self.segment, self.partition, arguments, self.devices.machines)
        executable, count = self._built(program, arguments, self.devices), len(self.classes)
        self.classes[executable] = executable, layout
        if len(self.classes) <= count:  # what was evicted must not live on in its layouts
            for key in [k for k, x in self.variants.items() if x.executable not in self.classes]:
                del self.variants[key]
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

    def _tests(self, code: Code, program: Program, arguments: Sequence[Argument]) -> list[str]:
        """Return the tests that tell other layouts from the one in the global ``layout``."""
        tests, patterns, leaf = list[str](), dict[str, Pattern](), program.sizes.leaf
        for k, (x, name, given) in enumerate(zip(self.segment.inputs, self.names, arguments)):
            is_keyed, axes = x in self.segment.keyed, range(given.ndim)
            if isinstance(given, np.ndarray):
                strides = [None if is_keyed else leaf(STRIDE, k, given, axis) for axis in axes]
                patterns[name] = (
                    given.dtype,
                    [leaf(SHAPE, k, given, axis) for axis in axes],
                    strides,
                )
            if is_keyed or (axes and name not in patterns):
                traits = listed(f"{name}.{trait}" for trait in _traits(x, self.segment))
                tests.append(f"({traits}) != layout[{k}]")
        return [mismatch(code, self.devices.host, patterns), *tests] if patterns else tests
