"""Choosing between computing a value in two passes along a row, and keeping it from the first."""

from __future__ import annotations

from collections.abc import Iterator

from graphc import scalar
from graphc.backends.ir.dtypes import BOOL, DType
from graphc.backends.ir.loop import depths
from graphc.backends.schedule.nest import has_indices
from graphc.backends.schedule.signature import Signature
from graphc.backends.schedule.transforms.placement import Stage
from graphc.backends.schedule.unscheduled import names_in, pass_count, stores_in_pass
from graphc.graph.traversal import ancestors
from graphc.scalar.type import ScalarVariable

_WORTH_STAGING = 12
"""The cost of the ops that a store and a load must spare."""


def _changing_along_row(signature: Signature) -> set[ScalarVariable]:
    body, folds = signature.body, signature.axes_of
    changing = {x for x, own in zip(body.inputs, signature.accesses) if own.axes & signature.row}
    for node in body.nodes:
        if node not in folds and not changing.isdisjoint(node.inputs[node.op == scalar.second :]):
            changing.add(node.out)
    return changing


def stages(signature: Signature) -> Iterator[Stage]:
    """Give costly values that the last two passes need a place in the results' own memory."""
    body, partial, last = signature.body, signature.partial, pass_count(signature)
    # A tail's repeated lanes read results in place of staged values, which must not be indices.
    if last < 2 or has_indices(body):
        return
    depth, stores = depths(body), stores_in_pass(signature)
    folded = [node.out for node in signature.axes_of]
    known = {*folded, *(x for node in body.nodes if node.op == scalar.second for x in node.outputs)}
    free = [
        result
        for y, result in stores
        if y not in partial and not result.overwrites and len(result.axes) == signature.rank
    ]
    terms = [
        n.inputs[0] for n in signature.axes_of if depth[n.out] == last - 1 and n.out not in partial
    ]
    results = [y for y, _ in stores]
    earlier = set(ancestors(terms, known)) & _changing_along_row(signature)
    for x in ancestors(results, known):
        if x in earlier and x not in known and DType.of(x.dtype) is not BOOL:
            cost = sum(v.owner.op.cost for v in ancestors([x], known) if v.owner and v not in known)
            place = next((result for result in free if result.dtype is DType.of(x.dtype)), None)
            if place and cost >= _WORTH_STAGING and x in ancestors(results, known):
                yield Stage(names_in(body)[x], place.pointer)
                known = {*known, x}
                free.remove(place)
