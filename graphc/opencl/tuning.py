"""``graphc tune``: timing the tiles of the GPU's product on the device in use."""

from __future__ import annotations

import dataclasses
import math
import timeit
from collections.abc import Iterator

import numpy as np

from graphc.backends.ir.dtypes import DType
from graphc.backends.machine import PRODUCT_TILES, ProductTile
from graphc.backends.opencl import tuned
from graphc.backends.opencl.device import OpenCLDevice
from graphc.backends.schedule.gpu_tiles import fits
from graphc.compile import function, get_mode
from graphc.errors import DeviceError
from graphc.opencl.runtime import current_device
from graphc.tensor.variable import shared

_GROUPS_PER_UNIT, _REPEATS = 4, 5


def _seconds(device: OpenCLDevice, tile: ProductTile, values: np.ndarray) -> float | None:
    """Time the square of a matrix, unless the kernel does not allow the tile's group."""
    limits, x, square = device.limits, shared(values), shared(values)
    device.limits = dataclasses.replace(limits, product_tiles=((values.dtype.name, tile),))
    try:
        f = function([], updates={square: x @ x}, mode=get_mode("OPENCL").including("gpu"))
        f()
    finally:
        device.limits = limits
    if not np.array_equal(square.get_value(), values @ values):
        raise DeviceError(f"{device.info} gives a wrong product with {tile}")
    is_used = any(launch.group_size == tile.side**2 for launch in f.launches())
    return min(timeit.repeat(f, number=1, repeat=_REPEATS)) if is_used else None


def tune() -> Iterator[str]:
    """Store the fastest tile for each dtype, and yield the lines of a report."""
    device, chosen = current_device(), dict[str, ProductTile]()
    if not device.machine.is_gpu:
        raise DeviceError(f"{device.info} has the CPU schedule, in which there is nothing to tune")
    widest = max(tile.width for tile in PRODUCT_TILES)
    order = widest * math.ceil(math.sqrt(_GROUPS_PER_UNIT * device.limits.units))
    yield f"{device.info}, products of order {order}"
    for dtype in ("float32", "float64")[: 1 + device.limits.fp64]:
        values = np.random.default_rng(0).integers(-4, 5, (order, order)).astype(dtype)
        times = {}
        for tile in PRODUCT_TILES:
            if fits(tile, DType.of(dtype), device.limits) and (
                seconds := _seconds(device, tile, values)
            ):
                times[tile] = seconds
                yield f"  {dtype}, {tile}: {2e-9 * order**3 / seconds:,.1f} GFLOP/s"
        if times:
            chosen[dtype] = min(times, key=times.__getitem__)
            yield f"{dtype} takes {chosen[dtype]}"
    yield f"stored in {tuned.store(device.info, tuple(chosen.items()))}"
