"""How each op adds its steps to a plan. An op with no planner runs through ``perform``."""

from graphc.backends.lower.planners import (
    blocksparse,
    convolution,
    cumulative,
    indexing,
    linalg,
    loops,
    products,
    sorting,
    views,
)
from graphc.backends.lower.planners.registry import (
    PLANNERS,
    Planner,
    planner,
    planner_anywhere,
    planner_for,
)
