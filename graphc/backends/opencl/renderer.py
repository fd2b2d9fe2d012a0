"""Printing a scheduled loop as an OpenCL C 1.2 kernel. Every value in it is a vector."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from graphc import scalar
from graphc.backends.opencl.access import Access, Operand
from graphc.backends.opencl.accumulators import Accumulator
from graphc.backends.opencl.expressions import Vectors
from graphc.backends.opencl.frame import framed
from graphc.backends.opencl.library import Library
from graphc.backends.opencl.nest import Schedule
from graphc.backends.opencl.scopes import Blocks, Scope
from graphc.backends.opencl.stashing import choose_stash
from graphc.backends.plan.loop import depths, reductions
from graphc.graph import Apply, Constant
from graphc.scalar import Composite
from graphc.scalar.fused import Lookup, Put


@dataclass(frozen=True)
class KernelSpec:
    body: Composite
    folds: tuple[frozenset[int], ...]
    carries: tuple[int, ...]
    accesses: tuple[Access, ...]
    """The operands, and then the results."""
    schedule: Schedule
    fp64: bool
    is_routine: bool
    """Whether it is a function for the program's dispatcher to call, rather than a kernel."""

    def render(self, name: str, library: Library) -> str:
        writer = _Writer(self, library)
        return framed(name, writer.task(), self.schedule, writer.operands, self.is_routine)


def _reads(node: Apply) -> list[Any]:
    """List the inputs whose values a node needs; tables and a fill's model are not among them."""
    return (
        node.inputs[1:]
        if node.op == scalar.second or isinstance(node.op, (Lookup, Put))
        else node.inputs
    )


class _Writer:
    def __init__(self, spec: KernelSpec, library: Library) -> None:
        self.spec, self.body, self.schedule = spec, spec.body, spec.schedule
        # Where a lane can be computed twice over, one loop serves the last vector too.
        repeatable = not any(a.overwrites for a in spec.accesses) and (
            not spec.folds
            or (
                spec.schedule.vector in spec.schedule.outer
                and set(spec.folds) == {frozenset(spec.schedule.inner)}
            )
        )
        in_use = frozenset(spec.schedule.inner).union(*spec.folds, *[a.axes for a in spec.accesses])
        self.blocks = Blocks(spec.schedule, repeatable, spec.schedule.vector in in_use)
        self.vectors = Vectors(spec.schedule.lanes, library)
        self.operands = [
            Operand(k, access, self.blocks, self.vectors) for k, access in enumerate(spec.accesses)
        ]
        self.sources = dict(zip(self.body.inputs, self.operands))
        self.folds = dict(zip(reductions(self.body), spec.folds))
        self.row = frozenset(spec.schedule.inner)
        self.everywhere = self.row | set(spec.schedule.outer)
        self.varies = self._variation()
        self.depth = depths(self.body)
        self.stores = list(
            zip(self.body.outputs[len(spec.carries) :], self.operands[self.body.nin :])
        )
        self.stashed: dict[Any, Operand] = {}
        if spec.schedule.may_stream:
            self.blocks.skew = f"(streams ? (long)({self.stores[0][1].misalignment()}) : 0)"

    def _variation(self) -> dict[Any, frozenset[int]]:
        """Find the axes along which each value changes."""
        varies = {x: operand.access.axes for x, operand in self.sources.items()}
        varies.update({self.body.inputs[k]: self.everywhere for k in self.spec.carries})
        for node in self.body.nodes:
            inputs = node.inputs[1:] if node.op == scalar.second else node.inputs
            varies[node.out] = frozenset().union(*[varies.get(x, ()) for x in inputs])
            if node in self.folds:
                varies[node.out] = self.everywhere - self.row
        return varies

    def value(self, wanted: Any) -> str:
        """Return a value's name, first computing it, and all it needs, as far out as they can be."""
        blocks, stack = self.blocks, [wanted]
        while stack:
            x = stack[-1]
            is_computed = x.owner is not None and x not in self.stashed
            if blocks.find(x):
                stack.pop()
            elif is_computed and (missing := [v for v in _reads(x.owner) if not blocks.find(v)]):
                stack += reversed(missing)
            else:
                scope = blocks.outermost_for(self.varies.get(x, ()))
                text = self._computed(x.owner, scope) if is_computed else self._read(x, scope)
                scope.names[x] = blocks.declare(self.vectors.type(x.dtype), text, scope)
        return str(blocks.find(wanted))

    def _read(self, x: Any, scope: Scope) -> str:
        if isinstance(x, Constant):
            return self.vectors.literal(x.data, x.type.dtype)
        operand = self.stashed.get(x) or self.sources[x]
        if x in self.sources and scope is self.blocks.stack[-1]:
            operand.prefetch(is_alone=sum(other.is_swept for other in self.operands) == 1)
        return operand.load(operand.offset())

    def _computed(self, node: Apply, scope: Scope) -> str:
        names = [str(self.blocks.find(x)) for x in _reads(node)]
        if node.op == scalar.second:
            return names[0]
        if not isinstance(node.op, Lookup):
            return self.vectors.node(node, names)
        table, indices = self.sources[node.inputs[0]], node.inputs[1:]
        if any(self.schedule.vector in self.varies.get(index, ()) for index in indices):
            return table.gather(self._distance(table, indices, is_single=False))
        return table.load(f"{table.offset()} + {self._distance(table, indices, is_single=True)}")

    def _distance(self, table: Operand, indices: list[Any], is_single: bool) -> str:
        """Return how far into a table the indices lead: for each lane, or for all."""
        terms = [
            self.blocks.declare(
                "long" if is_single else self.vectors.type("int64"),
                table.distance(axis, self.value(index), index.dtype, is_single),
                self.blocks.outermost_for(self.varies.get(index, ())),
            )
            for axis, index in enumerate(indices)
        ]
        return f"({' + '.join(terms)})"

    def _is_partial(self, y: Any) -> bool:
        return y.owner in self.folds and self.folds[y.owner] != self.row

    def _in_pass(self, y: Any, result: Operand) -> bool:
        """Say whether a result is written for each point of a row, not once for the row."""
        if self._is_partial(y):
            spans = self.folds[y.owner] | (result.access.axes - self.folds[y.owner])
            return not self.row.isdisjoint(spans)
        return bool(self.spec.carries) or not self.row.isdisjoint(result.access.axes)

    def _write(self, stores: list[tuple[Any, Operand]]) -> None:
        """Compute everything before storing anything, as a result may overwrite an operand."""
        is_step = [
            self._is_partial(y) or (y.owner is not None and isinstance(y.owner.op, Put))
            for y, _ in stores
        ]
        names = [
            self.value(_reads(y.owner)[0] if step else y) for (y, _), step in zip(stores, is_step)
        ]
        for (y, result), step, name in zip(stores, is_step, names):
            if not step:
                only_one = self.schedule.team and self.row.isdisjoint(result.access.axes)
                name = result.keeping_repeats(result.offset(), name)
                if self.schedule.inner and not result.access.overwrites:
                    result.prefetch()
                self.blocks.add(
                    "if (member == 0) " * bool(only_one) + result.store(result.offset(), name)
                )
            elif self._is_partial(y):
                self._add_to_partial(y.owner, result)
            else:
                self._put(y.owner, name, result)

    def _put(self, node: Apply, name: str, table: Operand) -> None:
        distance = self._distance(self.sources[node.inputs[0]], node.inputs[2:], is_single=True)
        offset = self.blocks.declare("long", f"{table.offset()} + {distance}")
        if not node.op.overwrite:
            kind, dtype = self.vectors.type(table.dtype), table.dtype
            old = self.blocks.declare(kind, table.load(offset))
            name = self.blocks.declare(kind, self.vectors.primitive("add", dtype, [old, name]))
        self.blocks.add(table.store(offset, table.keeping_repeats(offset, name)))

    def _add_to_partial(self, node: Apply, result: Operand) -> None:
        """Accumulate in a register for as long as the position in the result stays the same."""
        blocks, fold, schedule = self.blocks, self.folds[node], self.schedule
        scope, across = blocks.outermost_for(result.access.axes - fold), schedule.vector in fold
        tiles = {axis: f"tile{axis}" if axis in schedule.outer else "0" for axis in fold}
        if (node, result) not in scope.names:
            total = scope.names[node, result] = Accumulator(
                node.op, True, blocks, self.vectors, scope
            )  # type: ignore[assignment]

            def flush() -> None:
                old = blocks.declare(total.type, result.load(result.offset(tiles), across))
                new = blocks.declare(total.type, total.combined(old, total.parts[0]))
                blocks.add(result.store(result.offset(tiles), new, across))

            scope.closing.append(flush)
        self._accumulate(scope.names[node, result], node, blocks.in_tail)

    def _accumulate(self, total: Any, node: Apply, masked: bool) -> None:
        """A float64 product may join the addition in one rounding if the total ends as a float32."""
        (term,), fold = node.inputs, node.op
        name, factors = self.value(term), term.owner.inputs if term.owner else []
        is_product = term.owner is not None and term.owner.op in (scalar.sqr, scalar.mul)
        is_wide = {term.dtype, fold.acc_dtype, *[x.dtype for x in factors]} == {"float64"}
        has_slack = fold.scalar_op == scalar.add and fold.dtype == "float32"
        if is_product and is_wide and has_slack and not masked and term not in self.stashed:
            total.add_product(self.value(factors[0]), self.value(factors[-1]))
        else:
            total.add([total.term(name, term.dtype, masked)])

    def _stash(self, stores: list[tuple[Any, Operand]], last: int) -> dict[Any, Operand]:
        """Choose what the pass before the last leaves in the results' memory, and where."""
        spare = [
            result
            for y, result in stores
            if not self._is_partial(y)
            and not result.access.overwrites
            and result.access.axes == self.everywhere
        ]
        return choose_stash(
            earlier=[
                node.inputs[0]
                for node in self.folds
                if self.depth[node.out] == last - 1 and not self._is_partial(node.out)
            ],
            later=[y.owner.inputs[0] if self._is_partial(y) else y for y, _ in stores],
            results=[y for y, _ in stores],
            folded=[node.out for node in self.folds],
            along_row={x for x, axes in self.varies.items() if not self.row.isdisjoint(axes)},
            spare=spare,
        )

    def _rows(self) -> None:
        """Write what happens at one point of the outer axes."""
        blocks, spec = self.blocks, self.spec
        along = [node for node, fold in self.folds.items() if fold == self.row]
        each = [(y, result) for y, result in self.stores if self._in_pass(y, result)]
        needs = [self.depth.get(y, 0) + (not self._is_partial(y)) for y, _ in each]
        last = max([*needs, *[self.depth[node.out] for node in along]], default=0)
        stash = self._stash(each, last) if last > 1 else {}
        states = [self.body.inputs[k] for k in spec.carries]
        for x in states:
            blocks.stack[-1].names[x] = blocks.declare(
                self.vectors.type(x.dtype), self.sources[x].load(self.sources[x].offset())
            )
        for number in range(1, last + 1):
            totals = {
                node: Accumulator(node.op, spec.fp64, blocks, self.vectors, blocks.stack[-1])
                for node in along
                if self.depth[node.out] == number
            }
            self.stashed = stash if number == last else {}
            work = functools.partial(
                self._pass,
                totals,
                stash if number == last - 1 else {},
                each if number == last else [],
                states,
            )
            blocks.loops(self.schedule.inner, work)
            for node, total in totals.items():
                if self.schedule.vector in self.row:
                    total.across_lanes()
                if self.schedule.team:
                    total.across_team(self.schedule.team)
                blocks.stack[-1].names[node.out] = blocks.declare(
                    self.vectors.type(node.out.dtype), total.result()
                )
        self.stashed = {}
        self._write([pair for pair in self.stores if pair not in each])

    def _pass(
        self,
        totals: dict[Apply, Accumulator],
        stash: dict[Any, Operand],
        stores: list[Any],
        states: list[Any],
    ) -> None:
        blocks = self.blocks
        for node, total in totals.items():
            self._accumulate(total, node, blocks.in_tail and self.schedule.vector in self.row)
        for x, result in stash.items():
            kept = result.keeping_repeats(result.offset(), self.value(x))
            blocks.add(result.store(result.offset(), kept))
        following = [
            blocks.declare(self.vectors.type(x.dtype), self.value(y))
            for x, y in zip(states, self.body.outputs)
        ]
        self._write(stores)
        for x, name in zip(states, following):
            blocks.add(f"{blocks.find(x)} = {name};")

    def task(self) -> list[str]:
        """Write the work on one tile."""
        self.blocks.loops(self.schedule.outer, self._rows)
        for close in self.blocks.stack[0].closing:
            close()
        return self.blocks.stack[0].lines
