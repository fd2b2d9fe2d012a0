"""Planners, each of which lowers one op to steps. An op with none runs through ``perform``."""

from graphc.backends.lower.planners import (
    barriers,
    blocksparse,
    convolution,
    cumulative,
    decompositions,
    draws,
    einsum,
    fourier,
    indexing,
    linalg,
    loops,
    products,
    sorting,
    sparse_products,
    views,
)
from graphc.backends.lower.planners.registry import (
    PLANNERS,
    Planner,
    planner,
    planner_for,
)
