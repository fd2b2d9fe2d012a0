"""A symbolic graph compiler: build expressions, differentiate them, and run them fast."""

import importlib
from typing import Any

from graphc import (
    compile,
    gradient,
    ifelse,
    opencl,
    opt,
    optimizers,
    printing,
    scalar,
    tensor,
    upgrades,
)
from graphc.batching import vectorize_graph, vmap
from graphc.compile import In, Mode, Out, function
from graphc.config import change_flags, config
from graphc.control import (
    OpFromGraph,
    OrderedUpdates,
    as_op,
    checkpoint,
    clone,
    foldl,
    foldr,
    graph_replace,
    map,
    reduce,
    scan,
    scan_checkpoints,
    until,
)
from graphc.dlpack import from_dlpack, to_dlpack
from graphc.gradient import Lop, Rop, grad
from graphc.graph import Apply, Constant, Op, Type, Variable
from graphc.graph.nesting import leaves as tree_leaves, tree_map
from graphc.graph.trace import scope
from graphc.opencl import elementwise_kernel, get_array_module, runtime_info, to_device, to_host
from graphc.printing import debugprint as dprint, explain, pp, report
from graphc.tensor import dot
from graphc.tensor.variable import shared
from graphc.version import __version__

_ON_FIRST_USE = ("compat", "dask", "fft", "pymc", "sparse", "testing")


def __getattr__(name: str) -> Any:
    if name in ("load", "save"):
        return getattr(importlib.import_module("graphc.saving"), name)
    if name in ("entry_point", "export"):
        return getattr(importlib.import_module("graphc.exporting"), name)
    if name == "scan_module":  # where Theano's programs find `until`
        return importlib.import_module("graphc.control")
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'graphc' has no attribute {name!r}")
    return importlib.import_module(f"graphc.{name}")
