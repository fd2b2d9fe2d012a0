"""Compiling a function into a routine: a case for each class of the sizes that it may get."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from graphc.backends import registry
from graphc.backends.device import Devices, Linker
from graphc.backends.driver.standalone import record
from graphc.backends.ir.program.failures import Failure, NeedsHost, Raise
from graphc.backends.ir.program.steps import HostCall, Program, all_steps
from graphc.backends.ir.routine import Case, Routine, Status
from graphc.backends.lower.free_sizes import FreeSizes, Shape, blank_words
from graphc.backends.lower.partition import Partition
from graphc.backends.lower.segments import lower
from graphc.compile import Function, Mode
from graphc.compile.backend import Backend
from graphc.compile.collector import collector_paused
from graphc.compile.linking import Linked, link
from graphc.errors import NeedsPythonError
from graphc.exporting.signatures import Parameter, Signature, tensor_type
from graphc.exporting.states import StateLayout
from graphc.graph.trace import describe, printable, sites_of
from graphc.printing.hosts import op_name

VARIES = "?"
"""In a result's shape, a length that is neither constant nor one of the free sizes."""
_MOST_CASES = 400
_MESSAGES = {
    Status.OK: "no error",
    Status.BAD_SIZE: "the function was not compiled for these sizes",
    Status.BAD_STATE: "the state is missing, or is not one of this function's",
    Status.NO_MEMORY: "there is not enough memory for the workspace",
    Status.BAD_PROCESSOR: "this processor lacks instructions that the function was compiled for",
}


def _usable(linked: Linked) -> Partition | None:
    """C lends no argument for writing, and keeps no copy of a state to fall back on."""
    fgraph, executor = linked.fgraph, linked.executor
    if not executor or linked.backend.accelerator or executor.at_risk:
        return None
    return None if fgraph.mutable or fgraph.borrowed else executor.context.partition


def _partition_of(function: Function) -> Partition:
    if partition := _usable(function.linked):
        return partition
    mode = Mode("native", None, include=function.mode.include, exclude=function.mode.exclude)
    for each in mode, mode.excluding("inplace"):
        fgraph = function.definition.graph(function.get_shared())
        fgraph.mutable, fgraph.borrowed, fgraph.resident = set(), set(), set()
        if partition := _usable(
            link(fgraph, each, "auto", backend=Backend(Devices(registry.host())))
        ):
            break
    assert partition is not None
    return partition


def _refusal(found: NeedsHost) -> NeedsPythonError:
    assert found.node is not None and found.culprit is not None
    where = f"{op_name(found.culprit)} at {sites_of(found.culprit)[0]}"
    return NeedsPythonError(f"this function cannot run without Python, as {found.reason}: {where}")


def _stand_in(example: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return a dense array of a shape. Only if that is the example's may it be read."""
    strides = [example.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return np.lib.stride_tricks.as_strided(example, shape, strides, writeable=False)


class Compiled:
    """A function's ``routine``, with what its callers must know."""

    def __init__(self, function: Function, signature: Signature, linker: Linker) -> None:
        self.signature, self.linker, self.partition = signature, linker, _partition_of(function)
        if found := self.partition.obstacle():
            raise _refusal(found)
        self.fgraph, self.segment = self.partition.fgraph, self.partition.as_one_segment()
        shared = {x.container: x for x in reversed(function.get_shared())}
        states = self.fgraph.inputs[len(signature.inputs) :]
        self.state = StateLayout([shared[x.container] for x in states])
        self.examples = [*signature.examples, *self.state.arrays_in(self.state.block())]
        self.shapes: list[Shape] = [x.shape for x in (*signature.inputs, *self.state.parameters)]
        self.pinned = {k: self._pinned(k) for k in sorted(self.partition.keyed_inputs)}
        """The inputs whose values decide on sizes, and so must be those of the examples."""
        self.failures: dict[Failure, int] = {}
        """With the status of each."""
        results = [spec.variable for spec in function.definition.outputs]
        kinds = list(map(tensor_type, results))
        cases, lengths = self._cases(sum(kind.ndim for kind in kinds))
        self.outputs = [
            Parameter(y.name, kind.numpy_dtype, tuple(lengths.pop(0) for _ in range(kind.ndim)))
            for y, kind in zip(results, kinds)
        ]
        bounds = [(values[0], values[-1]) for values in signature.sizes.values()]
        counts = len(signature.inputs) + len(results), sum(kind.ndim for kind in kinds)
        self.routine = Routine(cases, bounds, *counts, self.state.tag)

    def _pinned(self, position: int) -> tuple[np.ndarray, Failure]:
        x, value = self.fgraph.inputs[position], self.examples[position].copy()
        is_free = any(isinstance(n, str) for n in self.shapes[position])
        if is_free or position in self.fgraph.updates.values():
            raise NeedsPythonError(f"sizes follow from {describe(x)}, so it must not change")
        text = f"sizes follow from {x.name or f'input {position}'}, which must be {value}"
        return value, Failure(functools.partial(ValueError, text), ())

    def _lowered(self, sizes: dict[str, int]) -> Program:
        shapes = [[sizes[n] if isinstance(n, str) else n for n in x] for x in self.shapes]
        arguments = list(map(_stand_in, self.examples, shapes))
        machines = Devices(self.linker).machines
        program = lower(self.segment, self.partition, arguments, machines, is_for_c=True)
        if program.refusal:
            raise _refusal(program.refusal)
        for step in all_steps(program.steps):
            if isinstance(step, HostCall):
                raise _refusal(NeedsHost("a library does an op at these shapes", *[step.node] * 2))
        for result, position in self.fgraph.updates.items():
            if program.results[result].shape != program.arguments[position].shape:
                state = describe(self.fgraph.inputs[position])
                raise NeedsPythonError(f"the update of {state} changes its shape")
        return program

    def _status(self, failure: Failure) -> int:
        return self.failures.setdefault(failure, len(Status) + len(self.failures))

    def _case(self, points: np.ndarray) -> tuple[Case, np.ndarray]:
        """Plan for the first point. Return, for each, whether it is served and the results' shapes."""
        names = list(self.signature.sizes)
        program = self._lowered(dict(zip(names, points[0].tolist())))
        starts, updates = self.state.starts, self.fgraph.updates
        commands, words, symbolic, extents = record(
            program, self.linker, starts, updates, self.pinned
        )
        wanted = [*words, *(x for constant in symbolic.values() for x in constant.values)]
        free = FreeSizes(program, self.shapes, names, wanted)
        handlers = [x.failures if isinstance(x, Raise) else () for x in commands.handlers]
        statuses = [[*map(self._status, failures)] for failures in handlers]
        sizing = free.kernel(words, symbolic) if names else None
        blank = blank_words(words, symbolic)
        case = Case(blank, commands.registers, commands.symbols, extents, statuses, sizing)
        outputs = program.results[: len(program.results) - len(updates)]
        return case, free.evaluate(points, [n for y in outputs for n in y.shape])

    @collector_paused()
    def _cases(self, axes: int) -> tuple[list[Case], list[int | str]]:
        """Also return the length of each of the results' axes."""
        names, points, cases = list(self.signature.sizes), self.signature.points(), list[Case]()
        pending, lengths = np.arange(len(points)), np.empty((len(points), axes), "int64")
        while len(pending):
            if len(cases) == _MOST_CASES:
                raise ValueError(
                    f"these sizes need over {_MOST_CASES} programs; list fewer in `sizes`"
                )
            try:
                case, found = self._case(points[pending])
            except Exception as error:
                if names:
                    sizes = dict(zip(names, points[pending[0]].tolist()))
                    error.add_note(f"at the sizes {sizes}; `sizes` can list those that are needed")
                raise
            is_served = found[:, 0].astype(bool)
            assert is_served[0]
            cases.append(case)
            lengths[pending[is_served]], pending = found[is_served, 1:], pending[~is_served]

        def described(column: np.ndarray) -> int | str:
            same = [name for name, sizes in zip(names, points.T) if np.array_equal(sizes, column)]
            return int(column[0]) if np.ptp(column) == 0 else [*same, VARIES][0]

        return cases, list(map(described, lengths.T))

    def messages(self) -> list[str]:
        """Return a line of text for each status, and last one for any other number."""
        texts = [_MESSAGES[status] for status in Status]
        for failure in self.failures:
            error, nodes = failure.error(), filter(None, failure.nodes[:1])
            places = "".join(f" (at {sites_of(node)[0].place})" for node in nodes)
            texts.append(printable(f"{type(error).__name__}: {error}{places}"))
        return [*texts, "this is no status of this function's"]
