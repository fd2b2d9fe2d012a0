"""Deciding whether a call goes to a GPU that nobody asked for.

Both ways are planned for the call's shapes, and neither is built. Nothing is timed here: the GPU's
figures are those of its trial, so the same shapes always take the same way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from graphc.backends import registry
from graphc.backends.ir.sizes import fixed
from graphc.backends.ir.strided import Strided, dense_strides
from graphc.backends.lower.arguments import Argument
from graphc.backends.lower.partition import Segment
from graphc.compile.linking import Linked
from graphc.compile.shapes import Shapes
from graphc.control.inner import InnerGraphOp
from graphc.forking import new_lock
from graphc.graph import Constant, Variable
from graphc.tensor import TensorType, TensorVariable

CLEAR_GAIN = 1.5
_NEVER_WORTH_SECONDS = 30e-6
"""No GPU returns a result much sooner, so a shorter call need not even wait for a trial."""
_REMEMBERED = 1024

Key = tuple[object, ...]
"""For each input: the bytes of one whose value decides sizes, or else its shape."""


class Reckoning(NamedTuple):
    """A call's estimated seconds. The GPU's include launches, waits and transfers."""

    on_host: float
    on_gpu: float
    is_at_least: bool = False
    """Whether the GPU's time is only that of the transfers and a wait, which settles it."""

    @property
    def favours_gpu(self) -> bool:
        return CLEAR_GAIN * self.on_gpu < self.on_host < math.inf

    def __str__(self) -> str:
        if math.inf in (self.on_host, self.on_gpu):
            return "the last call stayed off the GPU, as its time there cannot be told beforehand"
        gpu = (
            f"{'at least ' * self.is_at_least}{self.on_gpu * 1e3:.3g} ms on the GPU with transfers"
        )
        verdict = "went to the GPU" if self.favours_gpu else "stayed on the host"
        return f"the last call {verdict}: about {self.on_host * 1e3:.3g} ms on the host, {gpu}"


def _stand_in(x: TensorVariable, shape: Sequence[int]) -> Argument:
    """Return an array with a dense layout and no memory, which must never be read."""
    dtype, strides = x.type.numpy_dtype, dense_strides(shape)
    if x.type.device != "host":
        return Strided(None, dtype, tuple(shape), strides)
    in_bytes = [fixed(stride) * dtype.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(np.empty(1, dtype), shape, in_bytes, writeable=False)


def sizing_inputs(linked: Linked) -> set[Variable]:
    """Return the inputs whose values, and not only their shapes, plans depend on."""
    return {x for programs in linked.programs for x in programs.segment.keyed if x.owner is None}


def _estimate(linked: Linked, shapes: Shapes, wait_seconds: float = 0) -> float:
    """Return a graph's seconds, or inf if they depend on data. Ops that Python runs count as nothing."""
    assert linked.executor is not None
    seconds = 0.0
    for part in linked.executor.parts:
        if not isinstance(part, Segment):
            if isinstance(part.op, InnerGraphOp):
                return math.inf
            shapes.infer([part])
            continue
        layouts = [tuple(n for n in shapes[x] if n is not None) for x in part.inputs]
        are_sized = all(len(shape) == x.type.ndim for x, shape in zip(part.inputs, layouts))
        if not (are_sized and part.keyed <= shapes.values.keys()):
            return math.inf
        arguments = [
            shapes.values[x] if x in part.keyed else _stand_in(x, shape)
            for x, shape in zip(part.inputs, layouts)
        ]
        if (estimate := linked.executor.programs[part].estimate(arguments)) is None:
            return math.inf
        seconds += estimate.nanoseconds * 1e-9 + estimate.waits * wait_seconds
        for y, (shape, value) in zip(part.outputs, estimate.results):
            shapes.sizes[y] = shape
            shapes.values |= {} if value is None else {y: value}
    return seconds


def _given(linked: Linked, key: Key) -> Shapes:
    shapes = Shapes({})
    for x, trait in zip(linked.fgraph.inputs, key):
        if isinstance(trait, bytes):
            value = np.frombuffer(trait, x.type.numpy_dtype)
            shapes.values[x] = value.reshape([-1] * x.type.ndim)
            shapes.sizes[x] = shapes.values[x].shape
        else:
            shapes.sizes[x] = trait if isinstance(trait, tuple) else ()
    return shapes


class Reckoner:
    """``link_for_gpu`` is called only once a call is long enough for the GPU to have a chance."""

    def __init__(
        self,
        on_host: Linked,
        arguments: int,
        results: int,
        link_for_gpu: Callable[[], Linked | None],
    ) -> None:
        fgraph, self.on_host, self.link_for_gpu = on_host.fgraph, on_host, link_for_gpu
        ends = (*fgraph.inputs[:arguments], *fgraph.outputs[:results])
        self.crossing = [
            x for x in ends if type(x.type) is TensorType and not isinstance(x, Constant)
        ]
        self.latest: tuple[Key | None, bool, Reckoning | None] = None, False, None
        self._known, self._lock = LRUCache[Key, Reckoning](_REMEMBERED), new_lock()

    def _reckon(self, key: Key) -> Reckoning:
        on_host = _estimate(self.on_host, shapes := _given(self.on_host, key))
        if not _NEVER_WORTH_SECONDS < on_host < math.inf:
            return Reckoning(on_host, _NEVER_WORTH_SECONDS, is_at_least=True)
        if (speeds := registry.gpu_speeds()) is None:
            return Reckoning(on_host, math.inf)
        sizes = (
            math.prod(filter(None, shapes[x])) * x.type.numpy_dtype.itemsize for x in self.crossing
        )
        least = speeds.wait_seconds + sum(sizes) / speeds.bus_bytes_per_second
        if not (bound := Reckoning(on_host, least, is_at_least=True)).favours_gpu:
            return bound
        if (on_gpu := self.link_for_gpu()) is None:
            return Reckoning(on_host, math.inf)
        return Reckoning(on_host, _estimate(on_gpu, _given(on_gpu, key), speeds.wait_seconds))

    def favours_gpu(self, key: Key) -> bool:
        last_key, verdict, _ = self.latest
        if key != last_key:
            with self._lock:
                if (reckoning := self._known.get(key)) is None:
                    reckoning = self._known[key] = self._reckon(key)
            verdict = reckoning.favours_gpu
            self.latest = key, verdict, reckoning
        return verdict
