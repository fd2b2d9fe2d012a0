"""The built-in rules, by topic. Within a stage they are tried in the order of definition."""

from graphc.opt.rules import (
    algebra,
    barriers,
    blas,
    draws,
    folding,
    gammas,
    indexing,
    logarithms,
    loop_products,
    loops,
    masks,
    matrices,
    norms,
    partial_products,
    products,
    shapes,
    stability,
)
