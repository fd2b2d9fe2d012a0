"""The sizes that a CPU's product is cut to, and which factor its vectors run along."""

from __future__ import annotations

import functools
from typing import NamedTuple

from graphc.backends.ir.contraction import Contraction
from graphc.backends.ir.sizes import (
    Real,
    Size,
    ceil_div,
    choose,
    is_less,
    larger,
    smaller,
)
from graphc.backends.schedule.product_axes import Roles, dense_run
from graphc.backends.schedule.register_tiles import TALL, RegisterTiles

MOST_ROWS, MOST_DEPTH, MOST_COLUMNS = 1026, 512, 1024
MOST_UNPACKED_DEPTH = 1280
_BYTES_PER_VECTOR = 1 << 16
"""Processors with wider tiles have larger second-level caches."""
_FEWEST_PANELS = 3
_FEWEST_SHARED_ROWS, _ROWS_FOR_PACKING = 96, 192
"""Two threads share no fewer rows. Each block of rows packs for itself, which pays over so many."""
_CACHED_BYTES = 1 << 19
_TASKS_PER_UNIT = 4
_WORTH_SWAPPING, _SWAPPING_GAIN = 1 << 19, 0.85


class Blocks(NamedTuple):
    """A task takes a block of rows and columns, and so much of the depth at a time."""

    rows: Size
    depth: Size
    columns: Size


def _evenly(size: Size, cuts: Size, grain: Size) -> Size:
    return ceil_div(size, cuts * grain) * grain


def _filling_rounds(cuts: Size, others: Size, threads: Size) -> Size:
    """Raise a count of cuts until the last round of tasks, or one more, has one for most threads."""
    room = _evenly(cuts * others, 1, threads)
    is_slack = is_less(8 * (room // others * others), 7 * room)
    return (room + is_slack * threads) // others


class Blocking(NamedTuple):
    lanes: int
    width: int
    capacity: int
    """The elements of the packed block."""
    waiting: int
    """The sums that may wait for more depth: those of two blocks, in whole tiles."""
    cached: int
    """The elements that a core's own cache holds."""

    def blocks(self, sizes: list[Size], threads: Size, cores: int) -> tuple[Blocks, Size]:
        """Return the number of tasks too, for the sizes of the four roles."""
        lanes, width, capacity, waiting, _ = self
        count, rows, depth, columns = sizes
        panels = smaller(ceil_div(columns, width), _FEWEST_PANELS)
        deepest = smaller(capacity // (panels * width) // lanes * lanes, MOST_DEPTH)
        layers = choose(is_less(MOST_DEPTH, depth), ceil_div(depth, deepest), 1)
        block_depth = _evenly(depth, layers, lanes)
        across = ceil_div(columns, smaller(capacity // block_depth // width * width, MOST_COLUMNS))
        kept_rows = smaller(waiting // _evenly(columns, across, width) // TALL * TALL, MOST_ROWS)
        down = ceil_div(rows, choose(is_less(block_depth, depth), kept_rows, MOST_ROWS))
        down, across = self._for_threads(sizes, threads, down, across)
        block_columns = _evenly(columns, across, width)
        others = count * ceil_div(columns, block_columns)
        if cores > 2:
            down = _filling_rounds(down, others, threads)
        block_rows = _evenly(rows, down, TALL)
        return Blocks(block_rows, block_depth, block_columns), others * ceil_div(rows, block_rows)

    def unpacked(self, sizes: list[Size], run: Size, threads: Size) -> tuple[Blocks, Size]:
        """Like ``blocks``, where the columns lie in runs of some length and nothing is packed."""
        (count, rows, depth, columns), enough = sizes, _TASKS_PER_UNIT * threads
        wanted = smaller(ceil_div(columns, ceil_div(enough, count)), 4 * MOST_COLUMNS)
        wanted = choose(is_less(1, threads), wanted, 4 * MOST_COLUMNS)
        block_columns = _evenly(
            wanted, 1, choose(is_less(run, wanted + self.width), run, self.width)
        )
        others = count * ceil_div(columns, block_columns)
        block_rows = _evenly(rows, ceil_div(threads, others), TALL)
        return Blocks(block_rows, depth, block_columns), others * ceil_div(rows, block_rows)

    def _for_threads(
        self, sizes: list[Size], threads: Size, down: Size, across: Size
    ) -> tuple[Size, Size]:
        """Raise the counts of blocks, if they are few, until the threads get equal shares."""
        (count, rows, depth, columns), enough = sizes, _TASKS_PER_UNIT * threads
        panels = ceil_div(columns, self.width)

        def parts(others: Size) -> Size:
            """Return how many parts each of so many blocks should have."""
            wanted = smaller(larger(ceil_div(enough, others), 2), threads)
            return choose(is_less(others % threads, 1), 1, wanted)

        is_few = is_less(count * down * across, enough) + is_less(count, 2)
        # A thread that keeps its rows from one step to the next finds them in its cache.
        is_cached = is_less(depth * columns, self.cached + 1) + is_less(columns, rows + 1)
        by_rows = is_less(_FEWEST_SHARED_ROWS, rows + 1) * is_cached + is_less(panels, 2)
        wanted = parts(choose(by_rows, count, count * down))
        beside = larger(ceil_div(wanted * _ROWS_FOR_PACKING, rows), across)
        beside = choose(by_rows, larger(smaller(smaller(beside, panels), wanted // 2), 1), wanted)
        wider = smaller(_evenly(across, 1, beside), panels)
        are_enough = is_less(enough - 1, wider * down * count)
        above = choose(by_rows, wanted // beside, choose(are_enough, 1, parts(count * wider)))
        return choose(is_few, _evenly(down, 1, above), down), choose(is_few, wider, across)


@functools.cache
def blocking_for(tiles: RegisterTiles) -> Blocking:
    size = tiles.dtype.itemsize
    capacity = tiles.vectors * _BYTES_PER_VECTOR // size
    waiting = 2 * capacity + TALL * MOST_COLUMNS
    return Blocking(tiles.lanes, tiles.width, capacity, waiting, _CACHED_BYTES // size)


def _moving(lanes: int, run: Size, each_vector: Real) -> Real:
    """Estimate the cycles to move an element that lies in a dense run of this length, or in none."""
    return smaller(each_vector / lanes + 3 / larger(run, 1), 1.5)


def _cycles(lanes: int, rows: Size, depth: Size, columns: Size, runs: tuple[Size, ...]) -> Real:
    """``runs`` are the right factor's dense ones along the columns and the depth, and the result's."""
    across, down, written = runs
    summing = rows * depth * larger(ceil_div(columns, lanes) * 1.0, 1.5) / 2
    packing = smaller(_moving(lanes, across, 1.5), _moving(lanes, down, 5)) * ceil_div(
        rows, MOST_ROWS
    )
    return summing + columns * (depth * packing + rows * _moving(lanes, written, 1.5))


def _is_worth_swapping(lanes: int, rows: Size, depth: Size, columns: Size, *runs: Size) -> bool:
    is_large = is_less(_WORTH_SWAPPING - 1, rows * depth * larger(columns, 2 * lanes))
    cycles = _cycles(lanes, rows, depth, columns, runs[:3])
    gains = is_less(_cycles(lanes, columns, depth, rows, runs[3:]), _SWAPPING_GAIN * cycles)
    return bool(is_large * gains)


def oriented(product: Contraction, lanes: int) -> Contraction:
    """Vectors run along the result's dense axis, unless the other way round is far quicker."""
    roles, result = Roles.of(product), product.results[0]
    if dense_run(result, roles.rows):
        product, roles = (
            product.swap_operands(),
            roles._replace(rows=roles.columns, columns=roles.rows),
        )
    runs = [
        run
        for factor, own in ((product.right, roles.columns), (product.left, roles.rows))
        for view, axes in ((factor.fullest, own), (factor.fullest, roles.depth), (result, own))
        for run in [dense_run(view, axes)]
    ]
    sizes = roles.sizes(product.shape)[1:]
    return product.swap_operands() if _is_worth_swapping(lanes, *sizes, *runs) else product
