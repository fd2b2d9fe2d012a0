"""Carrying out a small loop with NumPy calls, which start sooner than a kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import scalar
from graphc.backends.plan.loop import Loop
from graphc.backends.plan.memory import Value
from graphc.backends.plan.steps import Out
from graphc.graph import Apply, Constant
from graphc.scalar import Cast, Primitive
from graphc.scalar.fused import Lookup, Put, Reduce

if TYPE_CHECKING:
    from graphc.backends.plan.builder import Plan

_WORTH_FREEING = 1 << 14


def saving(loop: Loop) -> float:
    """Estimate how many nanoseconds longer NumPy takes than a kernel that is already running."""
    calls = each = 0.0
    for node in loop.body.nodes:
        is_plain = isinstance(node.op, Cast) or isinstance(
            getattr(node.op, "function", None), np.ufunc
        )
        calls += 1 if is_plain else 4
        each += 0.1 + 0.07 * node.op.cost if is_plain else 0.6 + 0.1 * node.op.cost
    # NumPy is slow to start on each run of adjacent elements, and a kernel uses all cores.
    runs = min(
        (n for value in loop.results for n, step in zip(value.shape, value.steps) if step == 1),
        default=1,
    )
    if len(loop.shape) > 1 and not all(
        x.size in (1, loop.size) and x.is_dense() for x in loop.operands
    ):
        each += 8 / max(runs, 4)
    return 500 * calls + loop.size * (max(each - 0.17, 0) + 0.1 * (loop.size > 1 << 18))


def _trimmed(value: Value) -> Value:
    """Leave out leading axes of size 1, which often gives back an array that already exists."""
    lead = next((axis for axis, size in enumerate(value.shape) if size != 1), value.ndim)
    return value.view(value.shape[lead:], value.strides[lead:])


class _Writer:
    """``terms`` holds each value's expression: a template and its arguments."""

    def __init__(self, loop: Loop, plan: Plan) -> None:
        self.loop, self.plan = loop, plan
        self.tables = dict(zip(loop.body.inputs, loop.operands))
        self.terms: dict[Any, tuple[str, list[Any]]] = {
            x: ("{}", [_trimmed(v)]) for x, v in self.tables.items()
        }
        self.shapes: dict[Any, tuple[int, ...]] = {
            x: _trimmed(v).shape for x, v in self.tables.items()
        }

    def term(self, x: Any, dtype: str | None = None) -> tuple[str, list[Any]]:
        if isinstance(x, Constant):
            return "{}", [np.asarray(x.data).astype(dtype or x.type.dtype)]
        text, arguments = self.terms[x]
        return (
            (text, arguments)
            if dtype in (None, x.dtype)
            else (text + ".astype({})", [*arguments, np.dtype(dtype)])
        )

    def call(
        self, function: Any, terms: list[tuple[str, list[Any]]], brackets: str = "%s"
    ) -> tuple[str, list[Any]]:
        listed = brackets % ", ".join(text for text, _ in terms)
        return f"{{}}({listed})", [function, *[a for _, arguments in terms for a in arguments]]

    def is_plain_lookup(self, node: Apply) -> bool:
        """Say whether NumPy's own indexing, which lets a huge uint64 wrap, does all that is needed."""
        is_whole = set(self.loop.extents(self.tables[node.inputs[0]])) <= {1}
        return (
            isinstance(node.op, Lookup)
            and is_whole
            and all(x.dtype != "uint64" for x in node.inputs[1:])
        )

    def expression(self, node: Apply, out: Value | None) -> tuple[tuple[str, list[Any]], bool]:
        """Return the expression for a node, and whether it writes to ``out``."""
        op, dtype = node.op, node.out.dtype
        if isinstance(op, Cast):
            return self.term(node.inputs[0], dtype), False
        if op == scalar.second:
            return self.term(node.inputs[1]), False
        if isinstance(op, Reduce):
            return self.reduction(node), False
        terms = [self.term(x) for x in node.inputs]
        if isinstance(op, (Lookup, Put)):
            table = self.tables[node.inputs[0]]
            if self.is_plain_lookup(node):
                indexed = table.view(table.shape[: node.nin - 1], table.strides[: node.nin - 1])
                text, arguments = self.call(indexed, terms[1:])
                return ("{}[" + text[3:-1] + "]", arguments), False
            terms[0] = "{}", [table]
        if isinstance(op, Primitive) and dtype != "float16":
            wanted = op.operand_dtypes(tuple(x.dtype for x in node.inputs), dtype)
            converted = [self.term(x, kind) for x, kind in zip(node.inputs, wanted)]
            if op == scalar.switch:
                return self.call(np.where, converted), False
            if (
                isinstance(op.function, np.ufunc)
                and op.function.resolve_dtypes((*map(np.dtype, wanted), None))[-1] == dtype
            ):
                keyword = "out={}" if op in (scalar.maximum, scalar.minimum) else "{}"
                return self.call(
                    op.function, converted + ([(keyword, [Out(out)])] if out else [])
                ), out is not None
        text, arguments = self.call(op.evaluate, terms, "[%s], {}")
        return (text + "[0]", [*arguments, (dtype,)]), False

    def reduction(self, node: Apply) -> tuple[str, list[Any]]:
        op, (x,), rank = node.op, node.inputs, len(self.loop.shape)
        have = (1,) * rank + self.shapes.get(x, ())
        full = tuple(
            self.loop.shape[axis] if axis in op.axes else have[axis - rank] for axis in range(rank)
        )
        operand = self.term(x)
        if self.shapes.get(x) != full:
            operand = self.call(np.broadcast_to, [operand, ("{}", [full])])
        self.shapes[node.out] = tuple(1 if axis in op.axes else n for axis, n in enumerate(full))
        options = "{}, {}, None, True", [op.axes, np.dtype(op.acc_dtype)]
        text, arguments = self.call(op.scalar_op.function.reduce, [operand, options])
        return (
            (text, arguments)
            if op.dtype == op.acc_dtype
            else (text + ".astype({})", [*arguments, np.dtype(op.dtype)])
        )

    def shape_after(self, node: Apply) -> tuple[int, ...]:
        inputs = node.inputs[1:] if node.op == scalar.second else node.inputs
        shapes = [self.shapes.get(x, ()) for x in inputs]
        if isinstance(node.op, (Lookup, Put)):
            shapes[0] = (
                () if self.is_plain_lookup(node) else self.loop.extents(self.tables[node.inputs[0]])
            )
        return np.broadcast_shapes(*shapes)

    def write(self) -> None:
        loop, plan = self.loop, self.plan
        pending = list(zip(loop.stored, loop.results))
        overwrites = {result.memory for result in loop.results} & {x.memory for x in loop.operands}
        last_reader = {x: node for node in loop.body.nodes for x in node.inputs}
        for number, node in enumerate(loop.body.nodes):
            shape = self.shape_after(node)
            if node.op == scalar.second and self.term(node.inputs[1])[1]:
                # No name for it: an operand's memory may be reused after the last step that shows it.
                self.terms[node.out], self.shapes[node.out] = self.term(node.inputs[1]), shape
                continue
            pair = next((pair for pair in pending if pair[0] is node.out), None)
            out = pair and _trimmed(pair[1])
            if out and (out.shape != shape or (out.memory in overwrites and len(loop.results) > 1)):
                out = None
            (text, arguments), is_stored = self.expression(node, out)
            plan.step(f"t{number} = {text}", *arguments, writes=loop.results)
            self.terms[node.out] = f"t{number}", []
            self.shapes.setdefault(node.out, shape)
            if is_stored or isinstance(node.op, Put):
                pending = [other for other in pending if other is not pair]
            for x in set(node.inputs) if loop.size > _WORTH_FREEING else ():
                if (
                    x.owner
                    and last_reader[x] is node
                    and x not in loop.stored
                    and not self.terms[x][1]
                ):
                    plan.step(f"{self.terms[x][0]} = None")
        for k, (y, _) in enumerate(pending):
            if overwrites and len(pending) > 1:  # it may still be an operand's own memory
                plan.step(f"u{k} = {self.term(y)[0]}.copy()", *self.term(y)[1])
        for k, (y, result) in enumerate(pending):
            text, arguments = (f"u{k}", []) if overwrites and len(pending) > 1 else self.term(y)
            plan.step("{}[...] = " + text, _trimmed(result), *arguments, writes=[result])


def add_steps(loop: Loop, plan: Plan) -> None:
    if loop.carries:
        raise NotImplementedError("only a kernel can carry values along a loop")
    _Writer(loop, plan).write()
