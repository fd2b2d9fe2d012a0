"""Which of PyTensor's own rewrites run before a graph is translated."""

from __future__ import annotations

from pytensor.compile.mode import optdb
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from graphc.pytensor.complex_det import hide_complex_det

LEFT_TO_GRAPHC = (
    "BlasOpt",
    "cxx_only",
    "fusion",
    "inplace",
    "local_uint_constant_indices",
    "introduce_lazy_ifelse",
    "reuse_decomposition_multiple_solves",
    "reuse_lu_decomposition_multiple_solves",
    "scan_split_non_sequence_decomposition_and_solve",
    "scan_split_non_sequence_lu_decomposition_solve",
)

optdb.register("graphc_complex_det", in2out(hide_complex_det), "graphc", position=-1)

REWRITES = RewriteDatabaseQuery(["fast_run", "graphc"], exclude=LEFT_TO_GRAPHC)


def rewritten_body(op: HasInnerGraph) -> FunctionGraph:
    """Return a copy of the graph within an op, rewritten as the graph around it has been."""
    if hasattr(op.fgraph, "unfreeze"):  # PyTensor 3 has seen to it
        return op.fgraph.unfreeze()
    body = op.fgraph.clone()
    optdb.query(REWRITES).rewrite(body)
    return body
