"""Deciding which values live in the device's memory, and adding the transfers."""

from __future__ import annotations

from typing import Any

from graphc.graph import Apply, Constant, FunctionGraph
from graphc.opt.target import Target
from graphc.scalar import Cast
from graphc.scalar.dtypes import discrete_dtypes
from graphc.tensor import DimShuffle, Elemwise, Rebroadcast, Reshape, ToDevice, ToHost
from graphc.tensor.creation.filled import Extent, FlatIndex
from graphc.tensor.shaping.shapes import MakeVector, Shape, ShapeAt, size_arithmetic
from graphc.tensor.shaping.windows import Windows


def _on_device(x: Any) -> bool:
    return x.type.device == "opencl"


def _prefers_host(node: Apply, operands: list[Any]) -> bool:
    """Some work is better done before an upload: views, narrowing casts, and integer sizes."""
    if any(map(_on_device, operands)) or isinstance(node.op, (Extent, FlatIndex)):
        return False
    if node.op.view_map or isinstance(node.op, MakeVector):
        return True
    if isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, Cast):
        narrows = node.out.type.numpy_dtype.itemsize < operands[0].type.numpy_dtype.itemsize
        return narrows or not node.out.ndim
    return all(not x.ndim and x.dtype in discrete_dtypes for x in operands)


def _wanted_on_device(x: Any, target: Target) -> bool:
    """Say whether a kernel reads the variable, directly or through views."""
    stack = [x]
    while stack:
        for node, position in stack.pop().clients:
            if (
                isinstance(node, Apply)
                and target.has_kernel(node)
                and position not in target.host_inputs(node)
            ):
                if node.op.view_map:
                    stack.extend(node.outputs)
                elif not isinstance(node.op, (Shape, ShapeAt)):
                    return bool(x.ndim) or x.dtype not in discrete_dtypes
    return False


def place(fgraph: FunctionGraph, target: Target) -> None:
    """Run each node that has a kernel on the device, and move each value across at most once."""
    for position in fgraph.shared:
        state = fgraph.inputs[position]
        if _wanted_on_device(state, target):
            state.type = state.type.clone(device="opencl")
    moved: dict[Any, Any] = {}

    def need(reader: Any, position: int, x: Any, on_device: bool) -> None:
        if _on_device(x) != on_device and not (isinstance(x, Constant) and reader != "output"):
            if x not in moved:
                moved[x] = (ToDevice if on_device else ToHost)().make_node(x).out
                vars(moved[x].tag).update(vars(x.tag))
            fgraph.change_input(reader, position, moved[x])

    arithmetic = size_arithmetic(fgraph.toposort())
    for node in fgraph.toposort():
        if node in arithmetic:
            continue
        has_kernel = target.has_kernel(node)
        sizes = target.host_inputs(node) if has_kernel else range(0)
        operands = [x for k, x in enumerate(node.inputs) if k not in sizes]
        runs_there = has_kernel and not _prefers_host(node, operands)
        if has_kernel and node.op.view_map and not runs_there and operands[0].ndim:
            # A view is taken after the upload, if it needs all of a value or that is there already.
            is_whole = isinstance(node.op, (DimShuffle, Rebroadcast, Reshape, Windows))
            runs_there = (is_whole or operands[0] in moved) and _wanted_on_device(node.out, target)
        for position, x in enumerate(list(node.inputs)):
            need(node, position, x, runs_there and position not in sizes)
        if runs_there:
            for y in node.outputs:
                y.type = y.type.clone(device="opencl")
    for position, y in enumerate(list(fgraph.outputs)):
        is_resident = position in fgraph.updates and _on_device(
            fgraph.inputs[fgraph.updates[position]]
        )
        need("output", position, y, is_resident or position in fgraph.resident)
