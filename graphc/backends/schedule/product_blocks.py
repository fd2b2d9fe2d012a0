"""The sizes that a CPU's product is cut to, and which factor its vectors run along."""

from __future__ import annotations

import functools
import math
import operator
from typing import NamedTuple, cast

import numpy as np

from graphc.backends.ir.contraction import Contraction
from graphc.backends.ir.sizes import Size, derived, fixed
from graphc.backends.schedule.product_axes import Roles, dense_run
from graphc.backends.schedule.register_tiles import TALL, RegisterTiles
from graphc.backends.schedule.tiling import pieces

MOST_ROWS, MOST_DEPTH, MOST_COLUMNS = 1026, 512, 1024
_BYTES_PER_VECTOR = 1 << 16
"""Processors with wider tiles have larger second-level caches."""
_FEWEST_PANELS = 3
_FEWEST_OWN_ROWS = 48
_CACHED_BYTES = 1 << 19
_TASKS_PER_UNIT = 4
_WORTH_TURNING, _TURNING_GAIN = 1 << 19, 0.85


class Blocks(NamedTuple):
    """A task takes a block of rows and columns, and so much of the depth at a time."""

    rows: Size
    depth: Size
    columns: Size


def _evenly(size: int, cuts: int, grain: int) -> int:
    return pieces(size, cuts * grain) * grain


class Blocking(NamedTuple):
    lanes: int
    width: int
    capacity: int
    """The elements of the packed block."""
    waiting: int
    """The sums that may wait for more depth: those of two blocks, in whole tiles."""
    cached: int
    """The elements that a core's own cache holds."""

    def blocks(self, sizes: list[Size], threads: Size) -> tuple[Blocks, Size]:
        """Return the number of tasks too, for the sizes of the four roles."""
        found = derived(_blocks, self, threads, *sizes)
        *each, tasks = (cast(Size, derived(operator.getitem, found, k)) for k in range(4))
        return Blocks(*each), tasks


@functools.cache
def blocking_for(tiles: RegisterTiles) -> Blocking:
    size = np.dtype(tiles.dtype).itemsize
    capacity = tiles.vectors * _BYTES_PER_VECTOR // size
    waiting = 2 * capacity + TALL * MOST_COLUMNS
    return Blocking(tiles.lanes, tiles.width, capacity, waiting, _CACHED_BYTES // size)


def _blocks(
    blocking: Blocking, threads: int, count: int, rows: int, depth: int, columns: int
) -> tuple[int, int, int, int]:
    lanes, width, capacity, waiting, cached = blocking
    whole_depth, whole_columns = depth + -depth % lanes, columns + -columns % width
    is_within = rows <= MOST_ROWS and depth <= MOST_DEPTH and columns <= MOST_COLUMNS
    if threads == 1 and is_within and whole_depth * whole_columns <= capacity:
        return rows + -rows % TALL, whole_depth, whole_columns, count
    panels = min(pieces(columns, width), _FEWEST_PANELS)
    deepest = min(capacity // (panels * width) // lanes * lanes, MOST_DEPTH)
    block_depth = _evenly(depth, 1 if depth <= MOST_DEPTH else pieces(depth, deepest), lanes)
    widest = min(capacity // block_depth // width * width, MOST_COLUMNS)
    across = pieces(columns, widest)
    kept_rows = waiting // _evenly(columns, across, width) // TALL * TALL
    down = pieces(rows, MOST_ROWS if depth <= block_depth else min(kept_rows, MOST_ROWS))
    if count * down * across < _TASKS_PER_UNIT * threads or count == 1:
        # A thread that keeps its rows from one step to the next finds them in its cache.
        by_rows = rows >= threads * _FEWEST_OWN_ROWS and (
            depth * columns <= cached or rows >= columns
        )
        if by_rows or columns <= width:
            down = _evenly(down, 1, threads // math.gcd(threads, count))
        else:
            across = _evenly(across, 1, threads // math.gcd(threads, count * down))
            across = min(across, pieces(columns, width))
            if across * down * count < _TASKS_PER_UNIT * threads:
                down = _evenly(down, 1, threads // math.gcd(threads, count * across))
    block_rows, block_columns = _evenly(rows, down, TALL), _evenly(columns, across, width)
    tasks = count * pieces(rows, block_rows) * pieces(columns, block_columns)
    return block_rows, block_depth, block_columns, tasks


def _moving(lanes: int, run: int, each_vector: float) -> float:
    return min(each_vector / lanes + 3 / run, 1.5) if run else 1.5


def _cycles(lanes: int, rows: int, depth: int, columns: int, runs: tuple[int, ...]) -> float:
    """``runs`` are the right factor's dense ones along the columns and the depth, and the result's."""
    across, down, written = runs
    summing = rows * depth * max(pieces(columns, lanes), 1.5) / 2
    packing = min(_moving(lanes, across, 1.5), _moving(lanes, down, 5)) * pieces(rows, MOST_ROWS)
    return summing + columns * (depth * packing + rows * _moving(lanes, written, 1.5))


def _is_worth_turning(lanes: int, rows: int, depth: int, columns: int, *runs: int) -> bool:
    if rows * depth * max(columns, 2 * lanes) < _WORTH_TURNING:
        return False
    cycles = _cycles(lanes, rows, depth, columns, runs[:3])
    return _cycles(lanes, columns, depth, rows, runs[3:]) < _TURNING_GAIN * cycles


def oriented(product: Contraction, lanes: int) -> Contraction:
    """Vectors run along the result's dense axis, unless the other way round is far quicker."""
    roles, result = Roles.of(product), product.results[0]
    if dense_run(result, roles.rows):
        product, roles = product.turned(), roles._replace(rows=roles.columns, columns=roles.rows)
    runs = [
        run
        for factor, own in ((product.right, roles.columns), (product.left, roles.rows))
        for view, axes in ((factor.fullest, own), (factor.fullest, roles.depth), (result, own))
        for run in [dense_run(view, axes)]
    ]
    sizes = roles.sizes(product.shape)[1:]
    return product.turned() if fixed(derived(_is_worth_turning, lanes, *sizes, *runs)) else product
