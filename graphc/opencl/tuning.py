"""``graphc tune``: timing the choices of the GPU's schedule on the device in use."""

from __future__ import annotations

import dataclasses
import math
import timeit
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphc import tensor
from graphc.backends.ir.dtypes import DType
from graphc.backends.machine import CHOICES, Machine, ProductTile, Tuning
from graphc.backends.opencl import tuned
from graphc.backends.opencl.device import OpenCLDevice
from graphc.backends.schedule.gpu_tiles import fits
from graphc.compile import function, get_mode
from graphc.errors import DeviceError
from graphc.opencl.runtime import current_device
from graphc.tensor.variable import TensorVariable, shared

_GROUPS_PER_UNIT, _REPEATS = 4, 5
_ROW, _ROWS_PER_UNIT, _HEAD = 1024, 128, 64


class _Trial(NamedTuple):
    """A formula whose speed depends on one choice."""

    title: str
    formula: Callable[[TensorVariable], TensorVariable]
    shape: Sequence[int]
    dtype: str = "float32"


def _softmax(x: TensorVariable) -> TensorVariable:
    powers = tensor.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _trials(limits: Machine) -> dict[str, _Trial]:
    """Size each to fill the device."""
    order = 128 * math.ceil(math.sqrt(_GROUPS_PER_UNIT * limits.units))
    rows, heads = _ROWS_PER_UNIT * limits.units, math.ceil(_ROWS_PER_UNIT * limits.units / _ROW)
    products = {
        dtype: _Trial(f"a {dtype} product of order {order}", lambda x: x @ x, (order, order), dtype)
        for dtype in ("float32", "float64")[: 1 + limits.fp64]
    }
    return products | {
        "map_group": _Trial(
            "the work-group of an elementwise kernel", lambda x: x * x + 1, (rows, _ROW)
        ),
        "row_group": _Trial("the work-group of a softmax", _softmax, (rows, _ROW)),
        "tile_rows": _Trial(
            "the rows of an attention's tile",
            lambda x: _softmax(x @ x.mT / _HEAD) @ x,
            (heads, _ROW, _HEAD),
        ),
    }


def _seconds(
    device: OpenCLDevice, tuning: Tuning, trial: _Trial, values: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return a trial's time and result, with its data on the device."""
    limits, x, result = device.limits, shared(values), shared(values)
    device.limits = dataclasses.replace(limits, tuning=tuning)
    try:
        f = function(
            [], updates={result: trial.formula(x)}, mode=get_mode("OPENCL").including("gpu")
        )
        f()
    finally:
        device.limits = limits
    return min(timeit.repeat(f, number=1, repeat=_REPEATS)), result.get_value()


def tune() -> Iterator[str]:
    """Store the fastest of each choice, and yield the lines of a report as it goes."""
    device, best = current_device(), Tuning()
    if not device.machine.is_gpu:
        raise DeviceError(f"{device.info} has the CPU schedule, in which there is nothing to tune")
    yield str(device.info)
    trials, limits = _trials(device.limits), device.limits
    for number, (name, trial) in enumerate(trials.items(), 1):
        yield f"{number} of {len(trials)}: {trial.title}"
        values = np.random.default_rng(0).integers(-4, 5, trial.shape).astype(trial.dtype)
        expected, times = trial.formula(shared(values)).eval(), dict[Tuning, float]()
        for choice in CHOICES[name]:
            if isinstance(choice, ProductTile) and not fits(choice, DType.of(trial.dtype), limits):
                continue
            tuning = best._replace(**{name: choice})  # type: ignore[arg-type]
            times[tuning], result = _seconds(device, tuning, trial, values)
            if not np.allclose(result, expected, 1e-4, 1e-4):
                raise DeviceError(
                    f"{device.info} gives a wrong result for {trial.title} with {choice}"
                )
            yield f"  {name}, {choice}: {times[tuning] * 1e3:,.4f} ms"
        best = min(times, key=times.__getitem__, default=best)
        yield f"  {name} takes {getattr(best, name)}"
    yield f"stored in {tuned.store(device.info, best)}"
