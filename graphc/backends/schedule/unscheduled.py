"""The plain kernel of a loop: scalar, on one thread, with all of its work in the innermost loops.

A name stands for one value throughout, even where several passes compute it.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphc import scalar
from graphc.backends.ir.dtypes import BOOL, INDEX, INT32, INT64, UINT64, DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import at_most, convert, count_up, load
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.ir.loop import depths
from graphc.backends.maths import scalar_ops
from graphc.backends.maths.scalar_ops import cast
from graphc.backends.schedule.signature import Access, Signature, extent_along, index_along
from graphc.graph import Constant
from graphc.graph.variable import applies
from graphc.scalar import Composite
from graphc.scalar.fused import Lookup, Put, Reduce, ReduceNode
from graphc.scalar.op import ScalarNode
from graphc.scalar.type import ScalarVariable

_Stores = Sequence[tuple[ScalarVariable, Access]]
_ON_BOOLEANS = {"add": "or_", "maximum": "or_", "mul": "and_", "minimum": "and_"}


def _dtype(x: ScalarVariable) -> DType:
    return DType.of(x.dtype)


def names_in(body: Composite) -> dict[ScalarVariable, ir.Var]:
    values = [*body.inputs, *(node.out for node in body.nodes)]
    return {x: ir.Var(f"v{k}", ir.ValueType(_dtype(x).loaded)) for k, x in enumerate(values)}


def _reads(node: ScalarNode) -> list[ScalarVariable]:
    """List the inputs whose values a node needs; tables and a fill's model are not among them."""
    skips_first = node.op == scalar.second or isinstance(node.op, (Lookup, Put))
    return node.inputs[skips_first:]


def _position(access: Access, ignored: frozenset[int] = frozenset()) -> ir.Expression:
    start = access.parameter("start") if access.is_positions else ir.Literal(0)
    terms = (
        index_along(axis) * (access.strides[axis] or access.parameter("s", axis))
        for axis in sorted(access.axes - ignored)
    )
    return sum(terms, start)


def read(access: Access, position: ir.Expression) -> ir.Expression:
    if access.is_positions:
        return convert(position, INT64)
    return cast(load(access.pointer, position), access.pointer.dtype, access.dtype)


def write(access: Access, position: ir.Expression, value: ir.Expression) -> ir.Store:
    return ir.Store(load(access.pointer, position), cast(value, access.dtype, access.pointer.dtype))


def evaluated(
    body: Composite, inputs: Sequence[ir.Expression]
) -> tuple[list[ir.Statement], list[ir.Expression]]:
    """Name each value of an elementwise body, and return its outputs too."""
    names = names_in(body)

    def value(x: ScalarVariable) -> ir.Expression:
        return scalar_ops.constant(x.data, _dtype(x)) if isinstance(x, Constant) else names[x]

    values = [scalar_ops.expression_for(node, [*map(value, node.inputs)]) for node in body.nodes]
    return [*map(ir.Let, names.values(), [*inputs, *values])], [*map(value, body.outputs)]


def _combiner(node: ReduceNode) -> str:
    name = node.op.scalar_op.name
    return _ON_BOOLEANS.get(name, name) if DType.of(node.op.acc_dtype) is BOOL else name


def _loops(axes: Sequence[int], body: Sequence[ir.Statement]) -> ir.Block:
    for axis in sorted(axes, reverse=True):
        body = [count_up(index_along(axis), extent_along(axis), tuple(body))]
    return tuple(body)


class _Tracer:
    """Each method that returns statements adds the values that those name to ``known``."""

    def __init__(self, signature: Signature) -> None:
        self.signature, self.body, self.partial = signature, signature.body, signature.partial
        self.names = names_in(self.body)
        self.sources = dict(zip(self.body.inputs, signature.accesses))
        self.states = [self.body.inputs[k] for k in signature.carries]
        self.known = set(self.states)

    def value(self, x: ScalarVariable) -> ir.Expression:
        return scalar_ops.constant(x.data, _dtype(x)) if isinstance(x, Constant) else self.names[x]

    def element(self, node: ScalarNode) -> tuple[list[ir.Statement], ir.Expression]:
        """Check the indices of a ``Lookup`` or a ``Put``, and return where they lead."""
        table, checks = self.sources[node.inputs[0]], list[ir.Statement]()
        position = _position(table)
        for axis, x in enumerate(node.inputs[node.nin - len(table.jumps) :]):
            index = self.value(x)
            if _dtype(x) is UINT64:  # a huge one must not pass for a negative one
                index = at_most(index, 2**63 - 1)
            index = convert(cast(index, _dtype(x), INT64), INDEX)
            checked = ir.Var(f"{self.names[node.out].name}_at{axis}")
            checks.append(
                ir.Let(checked, ir.operation("checked", index, table.parameter("size", axis)))
            )
            position += checked * (table.jumps[axis] or table.parameter("jump", axis))
        return checks, position

    def definition(self, x: ScalarVariable) -> list[ir.Statement]:
        name, node = self.names[x], x.owner
        if node is None:
            return [ir.Let(name, read(self.sources[x], _position(self.sources[x])))]
        if isinstance(node.op, Lookup):
            checks, position = self.element(node)
            return [*checks, ir.Let(name, read(self.sources[node.inputs[0]], position))]
        if node.op == scalar.second:
            return [ir.Let(name, self.value(node.inputs[1]))]
        return [ir.Let(name, scalar_ops.expression_for(node, [*map(self.value, node.inputs)]))]

    def compute(self, wanted: Sequence[ScalarVariable]) -> list[ir.Statement]:
        """Name the values, each just before its first reader, so that few are live at once."""
        block, pending = [], list(reversed(wanted))
        while pending:
            x = pending[-1]
            if x in self.known or isinstance(x, Constant):
                pending.pop()
                continue
            reads = _reads(x.owner) if x.owner else []
            if missing := [y for y in reads if y not in self.known and y in self.names]:
                pending += reversed(missing)
            else:
                block += self.definition(x)
                self.known.add(x)
        return block

    def accumulate(self, total: ir.Var | ir.Load, node: ReduceNode) -> ir.Statement:
        (x,), dtype = node.inputs, DType.of(node.op.acc_dtype)
        term = cast(self.value(x), _dtype(x), dtype.loaded)
        return ir.Accumulate(total, _combiner(node), cast(term, term.type.dtype, total.type.dtype))

    def store(self, stores: _Stores) -> list[ir.Statement]:
        """Compute everything before storing anything, as a result may overwrite an operand."""
        writes = list[ir.Statement]()
        block = list[ir.Statement]()
        for y, result in stores:
            node = y.owner
            if applies(node, Reduce) and y in self.partial:
                block += self.compute(node.inputs)
                total = load(result.pointer, _position(result, self.partial[y]))
                writes.append(self.accumulate(total, node))
            elif node and isinstance(node.op, Put):
                table, value = self.sources[node.inputs[0]], self.value(node.inputs[1])
                checks, position = self.element(node)
                block += [*self.compute(_reads(node)), *checks]
                if not node.op.overwrite:
                    value = scalar_ops.primitive("add", read(table, position), value)
                writes.append(write(table, position, value))
            else:
                block += self.compute([y])
                writes.append(write(result, _position(result), self.value(y)))
        return block + writes

    def total(self, node: ReduceNode) -> ir.Var:
        name, dtype = self.names[node.out].name, DType.of(node.op.acc_dtype)
        return ir.Var(f"{name}_total", ir.ValueType(INT32 if dtype is BOOL else dtype.loaded))

    def finish(self, node: ReduceNode) -> list[ir.Statement]:
        total, name, dtype = self.total(node), self.names[node.out], _dtype(node.out)
        folded = value = ir.Var(f"{name.name}_folded", total.type)
        # float16 is reached through float32, as a device may have no float64 to round from.
        through = BOOL if DType.of(node.op.acc_dtype) is BOOL else dtype.loaded
        self.known.add(node.out)
        return [
            ir.Let(folded, ir.ReduceLanes(_combiner(node), total, total.type)),
            ir.Let(name, cast(cast(value, total.type.dtype, through), through, dtype)),
        ]

    def one_pass(self, folds: Sequence[ReduceNode], stores: _Stores) -> list[ir.Statement]:
        outside, row = self.known, self.signature.row
        self.known = set(outside) if row else outside
        work = self.compute([node.inputs[0] for node in folds])
        work += [self.accumulate(self.total(node), node) for node in folds]
        states, outputs = [self.names[x] for x in self.states], self.body.outputs
        following = [ir.Var(f"{state.name}_next", state.type) for state in states]
        work += self.compute(outputs[: len(states)])
        work += map(ir.Let, following, map(self.value, outputs))
        work += [*self.store(stores), *map(ir.Assign, states, following)]
        self.known = outside
        starts = [
            ir.Declare(total, scalar_ops.identity(_combiner(node), total.type))
            for node, total in zip(folds, map(self.total, folds))
        ]
        return [*starts, *_loops(list(row), work), *[x for n in folds for x in self.finish(n)]]

    def one_row(self) -> list[ir.Statement]:
        """Return what happens at one point of the other axes."""
        signature, depth, stores = self.signature, depths(self.body), self.signature.stores
        along = [node for node, axes in signature.axes_of.items() if axes == signature.row]
        each = stores_in_pass(signature)
        block: list[ir.Statement] = [
            ir.Declare(self.names[x], read(self.sources[x], _position(self.sources[x])))
            for x in self.states
        ]
        for number in range(1, (last := pass_count(signature)) + 1):
            folds = [node for node in along if depth[node.out] == number]
            block += self.one_pass(folds, each if number == last else [])
        return block + self.store([pair for pair in stores if pair not in each])


def stores_in_pass(signature: Signature) -> _Stores:
    """List the results that are written at each point of a row, and not once for the row."""
    partial, row = signature.partial, signature.row
    return [
        (y, result)
        for y, result in signature.stores
        if signature.carries or row & (result.axes | partial.get(y, frozenset()))
    ]


def pass_count(signature: Signature) -> int:
    depth, partial = depths(signature.body), signature.partial
    folded = [depth[node.out] for node in signature.axes_of if node.out not in partial]
    stored = [depth.get(y, 0) + (y not in partial) for y, _ in stores_in_pass(signature)]
    return max([*folded, *stored], default=0)


def unscheduled(signature: Signature) -> ir.Kernel:
    others = [axis for axis in range(signature.rank) if axis not in signature.row]
    return with_parameters(ir.Kernel((), (), _loops(others, _Tracer(signature).one_row())))
