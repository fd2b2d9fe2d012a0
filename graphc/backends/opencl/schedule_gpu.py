"""The GPU schedule: neighbouring work-items take neighbouring vectors of four, and teams share rows."""

from __future__ import annotations

from typing import Any

from graphc.backends.opencl.nest import Nest, Schedule, Tiling

_LANES = 4
_GROUP = 64
_SHORT_ROW = 64
_BUSY = 64
"""So many teams, or work-items times ``_GROUP``, keep a device busy enough."""
LONG_ROW = 8192


def _group_size(device: Any, nest: Nest) -> int:
    """A power of two within the device's limits, with room for each reduction in local memory."""
    room = device.local_bytes // (16 * _LANES * max(len(nest.folds), 1))
    return 1 << (max(min(_GROUP, device.group_limit, room), 1).bit_length() - 1)


def _shares_rows(nest: Nest, row: frozenset[int]) -> bool:
    last = len(nest.shape) - 1
    return last in row and nest.extent(row) >= _SHORT_ROW


def needs_two_stages(nest: Nest, device: Any) -> bool:
    """Say whether there are too few rows for the device, each of them long."""
    if len(set(nest.folds)) != 1 or not device.info.fp64:
        return False
    row = nest.folds[0]
    rows = nest.loop.size // nest.extent(row)
    longest = max((nest.shape[axis] for axis in row), default=1)
    if _shares_rows(nest, row):
        return rows < _BUSY and longest >= LONG_ROW
    return rows < _BUSY * _GROUP and longest >= LONG_ROW // 16


def tile(nest: Nest, device: Any, beside_blas: bool) -> Tiling | None:
    """Schedule a nest, or return ``None`` if it must first be split into simpler ones."""
    loop, folds = nest.loop, set(nest.folds)
    if len(folds) > 1 or needs_two_stages(nest, device):
        return None
    row = frozenset(loop.serial) if loop.carries else folds.pop() if folds else frozenset()
    axes, group = range(len(nest.shape)), _group_size(device, nest)
    inner = tuple(axis for axis in axes if axis in row)
    outer = tuple(axis for axis in axes if axis not in row)
    tiles = {axis: nest.shape[axis] if axis in loop.serial else 1 for axis in outer}
    if not outer or (not loop.carries and _shares_rows(nest, row)):
        return Tiling(Schedule(outer, inner, inner[-1], _LANES, team=group), tiles, group=group)
    vector = outer[-1]
    for value in nest.values:  # a transpose goes by 4 x 4 tiles, so that both sides move 16 bytes
        steps = loop.steps(value)
        tiles.update(
            {
                axis: _LANES
                for axis in outer
                if steps[axis] == 1 and steps[vector] and axis not in loop.serial
            }
        )
    return Tiling(Schedule(outer, inner, vector, _LANES), {**tiles, vector: _LANES}, group=group)
