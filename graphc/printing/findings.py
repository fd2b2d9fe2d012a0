"""What is likely to cost a function time, and what its author can do about each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphc import scalar
from graphc.backends.ir.program.rewriting import bound
from graphc.backends.ir.program.steps import Launch, Step, Steps, all_steps, views_in, written_by
from graphc.backends.ir.program.storage import Kind
from graphc.compile import Function
from graphc.control.inner import InnerGraphOp
from graphc.graph import Apply, Constant, Variable
from graphc.graph.trace import Site, printable, sites_of
from graphc.graph.traversal import ancestors
from graphc.printing.hosts import OnHost, op_name
from graphc.tensor import DimShuffle, TensorType, TensorVariable

_LARGE_BYTES, _EXPANSION = 1 << 24, 4
_WIDENING = ("float64", "int32", "int64", "uint32", "uint64")

_REORDER = "Multiply in another order. einsum and linalg.multi_dot find the cheapest themselves."
_USE_BATCHES = (
    "Work in smaller batches, as with graphc.map; for a long loop's gradient, use scan_checkpoints."
)


class Finding(NamedTuple):
    site: Site
    what: str
    remedy: str


def _steered(hosts: Sequence[OnHost]) -> Iterator[Finding]:
    for node, why, *_ in (x for x in hosts if x.is_steered):
        yield Finding(
            sites_of(node)[0],
            f"{op_name(node)} returns to Python at each step. {why}.",
            "Move that work out of the body, or write it with ops that have kernels and fixed shapes.",
        )


def _in_numpy(hosts: Sequence[OnHost]) -> Iterator[Finding]:
    for node, why, *_ in (x for x in hosts if not x.is_steered):
        if any(x.type.ndim for x in node.inputs if isinstance(x.type, TensorType)):
            yield Finding(
                sites_of(node)[0],
                f"{op_name(node)} runs outside the kernels ({why}), and nothing fuses with it.",
                "If a profile shows that it matters, give it less data, or use ops that have kernels.",
            )


def _is_array(x: Variable, dtype: str) -> bool:
    return (
        isinstance(x.type, TensorType) and x.type.dtype == dtype and not all(x.type.broadcastable)
    )


def _as_given(x: TensorVariable) -> TensorVariable:
    """Look behind the casts and new axes that an op adds to its operands."""
    while (node := x.owner) and (
        isinstance(node.op, DimShuffle) or isinstance(getattr(node.op, "scalar_op", 0), scalar.Cast)
    ):
        x = node.inputs[0]
    return x


def _named(x: TensorVariable) -> str:
    dtype = x.type.dtype
    if isinstance(x, Constant) and x.data.size == 1:
        return f"the {dtype} constant {x.data.item()!r}"
    return f"{printable(x.name)}, which is {dtype}" if x.name else f"an operand of {dtype}"


def _nodes_behind(outputs: Sequence[Variable]) -> Iterator[Apply]:
    pending = [outputs]
    while pending:
        for node in dict.fromkeys(x.owner for x in ancestors(pending.pop()) if x.owner):
            yield node
            if isinstance(node.op, InnerGraphOp):
                pending += [graph.outputs for graph in node.op.graphs]


def _widened(function: Function) -> Iterator[Finding]:
    """Find where float64 starts, and not each later place where it meets float32 again."""
    fgraph = function.definition.graph(function.get_shared())
    for node in _nodes_behind(fgraph.outputs):
        if isinstance(node.op, InnerGraphOp) or not _is_array(node.outputs[0], "float64"):
            continue
        given, site = [*map(_as_given, node.inputs)], sites_of(node)[0]
        wide = [x for x in given if isinstance(x.type, TensorType) and x.type.dtype in _WIDENING]
        starts = [x for x in wide if not (x.owner and _is_array(x, "float64"))]
        if starts and not site.is_gradient and any(_is_array(x, "float32") for x in given):
            yield Finding(
                site,
                f"{op_name(node)} turns float32 into float64, because of {_named(starts[0])}. "
                "What follows from it takes twice the memory, and about twice the time.",
                'Give that operand the dtype float32: np.float32(...), or .astype("float32").',
            )


def _feeds_a_product(step: Step, steps: Steps) -> bool:
    """Say whether a step is a product whose result is a factor of another."""
    products = [x for x in all_steps(steps) if isinstance(x, Launch) and x.operations]
    readers = tuple(x for x in products if x.node is not step.node)
    return step in products and not written_by((step,)).isdisjoint(
        x.memory for x in views_in(readers)
    )


def _large_temporaries(function: Function) -> Iterator[Finding]:
    for program in function.programs():
        program = bound(program)
        ends = (*program.arguments, *program.results)
        least = max(_LARGE_BYTES, _EXPANSION * max((x.nbytes for x in ends), default=0))
        seen = {x.memory for x in program.results}
        for step in all_steps(program.steps):
            for storage in (x.memory for x in step.writes if x.memory not in seen):
                seen.add(storage)
                if step.node and storage.kind is Kind.TEMPORARY and storage.nbytes >= least:
                    yield Finding(
                        sites_of(step.node)[-1],
                        f"{op_name(step.node)} was planned with a temporary of "
                        f"{storage.nbytes / 1e6:,.0f} MB, far more than any argument or result.",
                        _REORDER if _feeds_a_product(step, program.steps) else _USE_BATCHES,
                    )


def _transfers(function: Function) -> Iterator[Finding]:
    fgraph = function.maker.fgraph
    for node in fgraph.toposort():
        x, y = [*node.inputs, *node.outputs][0], node.outputs[0]
        if type(node.op).__name__ not in ("ToDevice", "ToHost") or isinstance(x, Constant):
            continue
        if all(y.type.broadcastable):
            continue
        if x.owner is None:
            remedy = "If it is the same in many calls, make it a shared variable."
        elif y in fgraph.outputs:
            remedy = "If only later calls need it, make it an update of a shared variable."
        else:
            remedy = "An op next to it runs on the host; use ops that have kernels."
        where = "host" if y.type.device == "host" else "device"
        name = printable(x.name) if x.name else "A value"
        site = Site.of(getattr(x.tag, "trace", None))
        yield Finding(site, f"{name} is copied to the {where} at each call.", remedy)


def findings(function: Function, hosts: Sequence[OnHost]) -> list[Finding]:
    """List them from the kind that usually costs the most."""
    found = *_steered(hosts), *_widened(function), *_in_numpy(hosts), *_large_temporaries(function)
    return [*dict.fromkeys((*found, *_transfers(function)))]
