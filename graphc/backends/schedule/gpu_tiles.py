"""Choosing the tile of a GPU's product, and how its depth is split among work-groups."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.backends.ir.dtypes import FLOAT32, FLOAT64, DType
from graphc.backends.ir.sizes import Real, Size, ceil_div, smaller
from graphc.backends.ir.strided import WIDEST_LOAD
from graphc.backends.machine import Machine, ProductTile

_SMALLER_TILES = [ProductTile(16, 4, 16), ProductTile(16, 2, 16)]
_LAST_RESORTS = [ProductTile(8, 4, 8), *[ProductTile(side, 2, 4) for side in (8, 4, 2, 1)]]
_THIN = 4
"""Up to this size along any axis, a plain loop does better."""
_LARGE_FACTOR, _SHALLOWEST_PART = 1 << 19, 32
_WORTH_SPLITTING = 4
"""A depth is split if its terms, one after the other, would take as long as so many launches."""


def lanes_of(tile: ProductTile, dtype: DType) -> int:
    return min(tile.block, WIDEST_LOAD // dtype.itemsize)


def fits(tile: ProductTile, dtype: DType, machine: Machine) -> bool:
    nbytes = 4 * tile.depth * (tile.width + lanes_of(tile, dtype)) * dtype.itemsize
    return (
        tile.side**2 <= machine.group_limit
        and machine.heavy_groups_per_unit * nbytes <= machine.local_bytes
    )


def tiles_for(shape: Sequence[Size], dtype: DType, machine: Machine) -> list[ProductTile]:
    """List those that suit ``(count, rows, depth, columns)``, from the largest; none if a loop does better."""
    if not machine.is_gpu or dtype not in (FLOAT32, FLOAT64) or any(n <= _THIN for n in shape[1:]):
        return []
    best = machine.tuning.float32 if dtype is FLOAT32 else machine.tuning.float64
    tiles = [best, *[tile for tile in _SMALLER_TILES if tile.width < best.width]]
    usable = [tile for tile in tiles if fits(tile, dtype, machine)]
    return usable or [tile for tile in _LAST_RESORTS if fits(tile, dtype, machine)][:2]


def latency(depth: Size, tile: ProductTile, machine: Machine) -> Real:
    """Estimate the nanoseconds that one work-group takes over its tile."""
    return depth * (machine.costs.latency_nanoseconds / tile.depth + tile.block**2)


def groups_for(shape: Sequence[Size], tile: ProductTile) -> Size:
    count, rows, _, columns = shape
    return count * ceil_div(rows, tile.width) * ceil_div(columns, tile.width)


def choose(shape: Sequence[Size], dtype: DType, machine: Machine) -> tuple[ProductTile, Size]:
    """Return the largest tile that fills the device, and the span of each part of the depth."""
    count, rows, depth, columns = shape
    busy = machine.heavy_groups_per_unit * machine.units if machine.units > 1 else 1
    tiles = tiles_for(shape, dtype, machine)
    is_large = any(count * n * depth >= _LARGE_FACTOR for n in (rows, columns))
    is_deep = (
        latency(depth, _SMALLER_TILES[-1], machine)
        >= _WORTH_SPLITTING * machine.costs.launch_nanoseconds
    )
    may_split = machine.units > 1 and (is_deep or is_large)
    for tile in tiles:
        groups, is_last = groups_for(shape, tile), tile is tiles[-1]
        if not is_last and (2 * rows <= tile.width or 2 * columns <= tile.width):
            continue
        if groups >= busy:
            break
        # Each part's sums cross memory twice, which a larger tile must have the depth to pay for.
        most = ceil_div(depth, _SHALLOWEST_PART if is_last else 4 * tile.width)
        if may_split and (is_last or groups * most >= 2 * busy):
            parts = smaller(ceil_div(2 * busy, groups), most)
            return tile, ceil_div(depth, parts * tile.depth) * tile.depth
    return tile, depth
