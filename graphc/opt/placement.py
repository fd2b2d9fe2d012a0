"""Deciding which values live in the device's memory, and adding the transfers."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

from graphc.control.blocks import ScanInBlocks
from graphc.control.inner import Conditional, InnerGraphOp
from graphc.control.loop import Scan
from graphc.graph import Apply, Constant, FunctionGraph
from graphc.graph.aliasing import Copy
from graphc.graph.variable import Reader
from graphc.opt.target import Target
from graphc.scalar import Cast
from graphc.scalar.dtypes import discrete_dtypes
from graphc.tensor import (
    DimShuffle,
    Elemwise,
    Rebroadcast,
    Reshape,
    TensorType,
    TensorVariable,
    ToDevice,
    ToHost,
)
from graphc.tensor.creation.filled import Extent, FlatIndex
from graphc.tensor.indexing.gather import StretchIndex
from graphc.tensor.indexing.slicing import SYMBOLIC, Slice, Subtensor
from graphc.tensor.linalg.stacks import MatrixOp
from graphc.tensor.shaping.shapes import MakeVector, Shape, ShapeAt, size_arithmetic
from graphc.tensor.shaping.windows import Windows


def _on_device(x: Any) -> bool:
    return x.type.device == "opencl"


def _prefers_host(node: Apply, operands: list[Any]) -> bool:
    """Some work is better done before an upload: views, factors, narrowing casts and integer sizes."""
    if any(map(_on_device, operands)) or isinstance(node.op, (Extent, FlatIndex)):
        return False
    if isinstance(node.op, InnerGraphOp):
        return False
    if node.op.view_map or isinstance(node.op, (MakeVector, MatrixOp)):
        return True
    if isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, Cast):
        narrows = node.out.type.numpy_dtype.itemsize < operands[0].type.numpy_dtype.itemsize
        return narrows or not node.out.ndim
    return all(not x.ndim and x.dtype in discrete_dtypes for x in operands)


def _moves_whole(node: Apply, target: Target) -> bool:
    """Say whether a loop or a choice keeps its values on the device from step to step."""
    op, values = node.op, (*node.inputs, *node.outputs)
    if not isinstance(op, (Conditional, Scan, ScanInBlocks)) or getattr(
        op, "has_open_length", False
    ):
        return False
    if any(type(x.type) is not TensorType for x in values):
        return False
    is_counting = all(y.dtype in discrete_dtypes and not y.ndim for y in node.outputs)
    return not is_counting and holds_values(node, target)


def holds_values(node: Apply, target: Target) -> bool:
    """Say whether the device has the dtypes of all the tensors that a node takes and gives."""
    tensors = [x for x in (*node.inputs, *node.outputs) if type(x.type) is TensorType]
    return all(target.has_kernel(Copy().make_node(x)) for x in tensors)


def _steering_inputs(node: Apply) -> set[int]:
    """Find the inputs of such a node that stay on the host, as they may be sizes or indices."""
    op = node.op
    sequences, states = getattr(op, "n_sequences", 0), getattr(op, "n_states", 0)
    scalars = {
        position
        for position, x in enumerate(node.inputs)
        if x.dtype in discrete_dtypes and x.ndim == (1 <= position <= sequences)
        if not _on_device(x)
    }
    if isinstance(op, Conditional) and _on_device(node.inputs[0]):
        return scalars
    return {0, *scalars} - set(range(1 + sequences, 1 + sequences + states))


def _host_inputs(node: Apply, target: Target) -> Collection[int] | None:
    """Return the inputs that stay on the host, or ``None`` if the whole node does."""
    if _moves_whole(node, target):
        return _steering_inputs(node)
    return target.host_inputs(node) if target.has_kernel(node) else None


def _serves_only_the_host(node: Apply, target: Target) -> bool:
    readers = [reader for y in node.outputs for reader, _ in y.clients]
    return all(isinstance(x, Apply) and _host_inputs(x, target) is None for x in readers)


def _shows_nearly_all(view: Apply) -> bool:
    """A slice does if it only trims the edges."""
    if not isinstance(view.op, Subtensor):
        return isinstance(view.op, (DimShuffle, Rebroadcast, Reshape, StretchIndex, Windows))
    cuts = [x for x in view.op.pattern if isinstance(x, Slice) and SYMBOLIC not in x]
    trims = [x for x in cuts if (x.start or 0) >= 0 > (-1 if x.stop is None else x.stop)]
    return sum(x.step is None for x in trims) == len(view.op.pattern)


def _wanted_on_device(x: TensorVariable, target: Target, whole: bool = False) -> bool:
    """Say whether a kernel reads the variable, or the ``whole`` of it, directly or through views."""
    stack = [x]
    while stack:
        for node, position in stack.pop().clients:
            if node == "output":
                continue
            staying = _host_inputs(node, target)
            if staying is not None and position not in staying:
                if node.op.view_map:
                    stack.extend(node.outputs if not whole or _shows_nearly_all(node) else ())
                elif not isinstance(node.op, (Shape, ShapeAt)):
                    return bool(x.ndim) or x.dtype not in discrete_dtypes
    return False


def place(fgraph: FunctionGraph, target: Target) -> None:
    """Run each node that has a kernel on the device, and move each value across at most once."""
    for position, x in enumerate(fgraph.inputs):
        if position in fgraph.arriving or (
            position in fgraph.shared and _wanted_on_device(x, target)
        ):
            x.type = x.type.clone(device="opencl")
    moved: dict[Any, Any] = {}

    def need(reader: Reader, position: int, x: TensorVariable, on_device: bool) -> None:
        is_read_anywhere = (
            isinstance(x, Constant)
            and reader != "output"
            and not isinstance(reader.op, InnerGraphOp)
        )
        if _on_device(x) != on_device and not is_read_anywhere:
            if x not in moved:
                moved[x] = (ToDevice if on_device else ToHost)().make_node(x).out
                vars(moved[x].tag).update(vars(x.tag))
            fgraph.change_input(reader, position, moved[x])

    is_wanted_whole = functools.cache(lambda x: _wanted_on_device(x, target, whole=True))
    arithmetic = size_arithmetic(fgraph.toposort())
    for node in fgraph.toposort():
        if node in arithmetic:
            continue
        staying = _host_inputs(node, target)
        has_kernel, sizes = staying is not None, staying or ()
        operands = [x for k, x in enumerate(node.inputs) if k not in sizes]
        runs_there = has_kernel and not _prefers_host(node, operands)
        if runs_there and isinstance(node.op, Elemwise) and not any(map(_on_device, operands)):
            runs_there = not _serves_only_the_host(node, target)
        if has_kernel and node.op.view_map and not runs_there and operands[0].ndim:
            # A view is taken after the upload, if all of the value goes there in any case.
            is_there = operands[0] in moved or is_wanted_whole(operands[0])
            runs_there = is_there and _wanted_on_device(node.out, target)
        for position, x in enumerate(list(node.inputs)):
            need(node, position, x, runs_there and position not in sizes)
        if runs_there:
            for y in node.outputs:
                y.type = y.type.clone(device="opencl")
    for position, y in enumerate(list(fgraph.outputs)):
        state = fgraph.inputs[fgraph.updates[position]] if position in fgraph.updates else None
        if state is not None and not state.clients and _on_device(y):
            state.type = state.type.clone(device="opencl")  # it stays where it is computed
        is_resident = state is not None and _on_device(state)
        if position not in fgraph.unplaced:
            need("output", position, y, is_resident or position in fgraph.resident)


def label_placed_ops(fgraph: FunctionGraph) -> None:
    """Give each node on the device an equal op of its own, which says so in ``device``."""
    for node in fgraph.apply_nodes:
        if _on_device(node.outputs[0]) and node.op.__props__ is not None:
            twin = object.__new__(type(node.op))
            vars(twin).update(vars(node.op), device="opencl")
            node.op = twin
