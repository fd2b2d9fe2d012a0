"""Running compiled functions over the blocks of Dask arrays. Needs the extra ``graphc[dask]``."""

from __future__ import annotations

import collections
import functools
import hashlib
import pickle
import threading
from collections.abc import Sequence
from typing import Any

import dask
import dask.array
import numpy as np

from graphc.compile import Function, In
from graphc.graph.nesting import with_leaves

__all__ = ["map_rows", "sum_rows"]

_FUNCTIONS_KEPT = 16
_compiled: collections.OrderedDict[str, Function] = collections.OrderedDict()
_lock = threading.Lock()


class _Shipment:
    """A function without its shared values, which travel beside it, so a worker compiles it once."""

    def __init__(self, function: Function) -> None:
        if function.definition.updates or any(
            spec.update is not None for spec in function.definition.inputs
        ):
            raise ValueError(
                "a function with updates or random draws cannot run on Dask: each worker would change its own "
                "copy of the state, and a retried block would change it twice. Return the changes instead"
            )
        definition = function.parameters()["definition"]
        self.values = [x.get_value() for x in function.get_shared()]
        if "_stateless" not in vars(function):
            stand_ins = {x: x.type.make_variable(x.name) for x in function.get_shared()}
            definition = definition.substituted(stand_ins)
            definition.inputs = [*map(In, stand_ins.values()), *definition.inputs]
            definition.returns, definition.arguments = [*range(len(definition.outputs))], None
            vars(function)["_stateless"] = pickle.dumps((definition, function.mode))
        self.payload = vars(function)["_stateless"]
        self.key = hashlib.sha256(self.payload).hexdigest()

    def run(self, *arguments: Any) -> list[Any]:
        with _lock:
            if self.key not in _compiled:
                _compiled[self.key] = Function(*pickle.loads(self.payload))
                if len(_compiled) > _FUNCTIONS_KEPT:
                    _compiled.popitem(last=False)
            function = _compiled[self.key]
        return function(*self.values, *arguments)


def _results_by_block(
    function: Function, arguments: Sequence[Any]
) -> tuple[list[Any], tuple[int, ...]]:
    arrays = [x for x in arguments if isinstance(x, dask.array.Array)]
    if not arrays or any(not x.ndim or x.shape[0] != arrays[0].shape[0] for x in arrays):
        raise ValueError("expected one or more Dask arrays, all of the same known length")
    lengths = arrays[0].chunks[0]
    columns = [
        x.rechunk((lengths, *[-1] * (x.ndim - 1))).to_delayed().ravel()
        if isinstance(x, dask.array.Array)
        else [dask.delayed(x)] * len(lengths)
        for x in arguments
    ]
    shipment = dask.delayed(_Shipment(function), traverse=False)
    return [dask.delayed(_Shipment.run)(shipment, *blocks) for blocks in zip(*columns)], lengths


def _rows_of(results: Sequence[np.ndarray], position: int, shape: tuple[int, ...]) -> np.ndarray:
    if results[position].shape != shape:
        raise ValueError(
            f"output {position} has shape {results[position].shape}, not {shape}: it must have a row for each row"
        )
    return results[position]


def map_rows(function: Function, *arguments: Any) -> Any:
    """Apply a function to each block of rows of the Dask arrays, and return Dask arrays.

    Other arguments go whole to every block. Each output must have one row for each row of input.
    """
    values = function.definition.flattened(arguments)
    blocks, lengths = _results_by_block(function, values)
    sample = _Shipment(function).run(
        *dask.compute(*[x[:1] if isinstance(x, dask.array.Array) else x for x in values])
    )
    outputs = []
    for position, example in enumerate(sample):
        shapes = [(length, *example.shape[1:]) for length in lengths]
        parts = [
            dask.array.from_delayed(
                dask.delayed(_rows_of)(block, position, shape), shape, example.dtype
            )
            for block, shape in zip(blocks, shapes)
        ]
        outputs.append(dask.array.concatenate(parts))
    return with_leaves(function.definition.returns, outputs)


def _added(*parts: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [functools.reduce(np.add, terms) for terms in zip(*parts)]


def sum_rows(function: Function, *arguments: Any) -> Any:
    """Add up a function's outputs, such as a loss and its gradients, over the blocks of rows.

    The additions follow a fixed tree, so the result does not depend on which worker ran what.
    """
    totals, _ = _results_by_block(function, function.definition.flattened(arguments))
    while len(totals) > 1:
        totals = [
            dask.delayed(_added)(*totals[start : start + 4]) for start in range(0, len(totals), 4)
        ]
    return with_leaves(function.definition.returns, totals[0].compute())
