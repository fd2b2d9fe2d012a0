"""Shares sorts and selections along the last axis of a 3-D array among a CPU's cores."""

from __future__ import annotations

from graphc.backends.ir.dtypes import INT64, DType
from graphc.backends.ir.kernel.nodes import Kernel, ValueType, Var
from graphc.backends.ir.program.durations import threads_for
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Real, Size, ceil_div, larger, smaller, truncated
from graphc.backends.lower.builder import Plan
from graphc.backends.machine import Machine
from graphc.backends.schedule import cpu_merge_sort, cpu_sorting
from graphc.backends.schedule.cpu_merge_sort import MergeSort
from graphc.backends.schedule.cpu_tiles import if_threaded, task_count
from graphc.backends.schedule.matrices import strides_of

_LONGEST_RANKED_SORT, _LONGEST_RANKED_ARGSORT = 32, 64
"""Such rows would leave much of a network's blocks empty."""
_FEWEST_LANES, _LONGEST_IN_FEWER_LANES = 8, 4096
"""With fewer lanes, a network that also moves positions only pays for longer rows."""
_SHORTEST_PIECE = 1024
_LONGEST_WITH_32_BITS = 1 << 30
_REGISTERS_PER_VECTOR = 8
"""For each vector of a block: a merge holds two blocks, of keys and positions, and their shuffles."""
_RANK_NANOSECONDS, _SCAN_NANOSECONDS = 15, 0.3
_MERGE_NANOSECONDS, _ORDER_SLOWNESS, _USUAL_PASSES = 5, 3, 10
"""The first is for one vector of keys in one pass."""
_SCAN_PER_RANKING = 4
"""A piece of a selection takes at least so many times as long to scan as its best take to sort."""
_LANES_TO_WIN, _THREADS_TO_WIN_BYTES = 16, 8
"""To beat NumPy: the lanes of two or more threads together, and the threads against its radix sort."""


def _merge_sort(machine: Machine, x: View, gives_order: bool) -> MergeSort:
    dtype, is_huge = DType.of(x.dtype).stored, gives_order and x.shape[2] > _LONGEST_WITH_32_BITS
    keys = INT64 if is_huge else cpu_sorting.key_dtype(dtype)
    vector = ValueType(keys, cpu_sorting.key_lanes(keys, machine))
    return MergeSort(dtype, gives_order, vector, machine.registers // _REGISTERS_PER_VECTOR)


def _merge_nanoseconds(sorter: MergeSort, x: View) -> Real:
    slowness = _ORDER_SLOWNESS if sorter.gives_order else 1
    return x.size * (_MERGE_NANOSECONDS * _USUAL_PASSES * slowness / sorter.keys.lanes)


def _merge_threads(machine: Machine, sorter: MergeSort, x: View) -> Size:
    duration, (count, rows, length) = _merge_nanoseconds(sorter, x), x.shape
    threads = if_threaded(duration, machine, threads_for(duration, machine))
    return smaller(threads, count * rows * ceil_div(length, _SHORTEST_PIECE))


def is_slower_than_numpy(machine: Machine, x: View, gives_order: bool) -> bool:
    """NumPy's fast ways are a sort in vectors, and a radix sort for the positions of small integers."""
    dtype = DType.of(x.dtype)
    has_fast_way = not dtype.is_half and (dtype.bits <= 16 or not gives_order)
    if not has_fast_way or x.shape[2] <= _LONGEST_RANKED_SORT:
        return False
    sorter = _merge_sort(machine, x, gives_order)
    against_vectors = max(2, _LANES_TO_WIN // sorter.keys.lanes)
    needed = _THREADS_TO_WIN_BYTES // x.dtype.itemsize if gives_order else against_vectors
    return machine.units < needed or _merge_threads(machine, sorter, x) < needed


def _rank(
    plan: Plan,
    kernel: Kernel,
    stacks: dict[str, View],
    pieces: Size,
    duration: Real,
    sizes: dict[Var, Size],
) -> None:
    """Launch a kernel that ranks keys, with room for each task's."""
    machine, x = plan.machine, stacks["x"]
    count, rows, length = x.shape
    span = ceil_div(total := count * rows * pieces, task_count(duration, machine))
    # A vector may be read past the end, and no two tasks are to write to one line of the cache.
    tasks, room = ceil_div(total, span), ceil_div(length, pieces) + machine.line_bytes
    views = stacks | {
        "keys": plan.allocate([tasks, 2, room], cpu_sorting.key_dtype(DType.of(x.dtype)).numpy),
        "order": plan.allocate([tasks, 2, room], "int64"),
    }
    scalars = dict(zip(cpu_sorting.SIZES, (*x.shape, pieces, span, room))) | strides_of(stacks)
    plan.launch(kernel, views, scalars | sizes, duration, tasks)


def _merge(plan: Plan, sorter: MergeSort, x: View, result: View) -> None:
    """One launch sorts rows or pieces of them, and each further one merges pairs of runs."""
    machine, duration, (count, rows, length) = plan.machine, _merge_nanoseconds(sorter, x), x.shape
    lines, room = count * rows, ceil_div(length, sorter.block) * sorter.block
    piece, wanted = room, task_count(duration, machine)
    pieces: Size
    span: Size
    if machine.units > 1 and room > _SHORTEST_PIECE and 2 * lines <= wanted:
        piece = _SHORTEST_PIECE
        while lines * ceil_div(room, piece) > wanted:
            piece *= 2
        pieces, span = ceil_div(room, piece), 1
    else:
        pieces, span = 1, ceil_div(lines, wanted)
    homes, stacks = ceil_div(lines, span), {"x": x, "result": result}
    buffers = {"keys": plan.allocate([homes, 2, room], sorter.keys.dtype.numpy)}

    def launch(kernel: Kernel, first_run: Size, last_run: Size, nanoseconds: Real) -> None:
        sizes = *x.shape, pieces, span, room, piece, first_run, last_run
        scalars = dict(zip(cpu_sorting.SIZES + cpu_merge_sort.SIZES, sizes)) | strides_of(stacks)
        plan.launch(kernel, stacks | buffers, scalars, nanoseconds, homes * pieces)

    if sorter.gives_order:
        stacks["trends"] = plan.allocate([count, rows, pieces], "int32")
        buffers["order"] = plan.allocate([homes, 2, room], sorter.keys.dtype.numpy)
        launch(cpu_merge_sort.trend_kernel(sorter), 0, 0, x.size * _SCAN_NANOSECONDS)
    kernel, run = cpu_merge_sort.merge_kernel(sorter), piece
    launch(kernel, 0, run, duration)
    while run < room:
        launch(kernel, run, 2 * run, duration / _USUAL_PASSES)
        run *= 2


def _dense(plan: Plan, x: View) -> View:
    return x if x.steps[2] == 1 else plan.copied(x)


def sort(plan: Plan, x: View, gives_order: bool) -> View:
    """Return the elements in order, or else their positions."""
    result = plan.allocate(x.shape, "int64" if gives_order else x.dtype)
    sorter, longest = _merge_sort(plan.machine, x, gives_order), _LONGEST_RANKED_SORT
    if gives_order:
        is_wide = sorter.keys.lanes >= _FEWEST_LANES
        longest = _LONGEST_RANKED_ARGSORT if is_wide else _LONGEST_IN_FEWER_LANES
    if x.shape[2] > longest:
        _merge(plan, sorter, _dense(plan, x), result)
    else:
        kernel = cpu_sorting.sort_kernel(sorter.dtype, sorter.keys.lanes, gives_order)
        _rank(plan, kernel, {"x": x, "result": result}, 1, x.size * _RANK_NANOSECONDS, {})
    return result


def select(plan: Plan, x: View, kept: Size, is_largest: bool) -> View:
    """Return the positions of the ``kept`` first or last elements in order.

    Rows too few for the cores are cut into pieces, and a second launch chooses among the best of each.
    """
    machine, dtype, (count, rows, length) = plan.machine, DType.of(x.dtype).stored, x.shape
    lines, lanes = count * rows, cpu_sorting.key_lanes(dtype, machine)
    buckets = ceil_div(2 * kept, lanes) * lanes
    scan, ranking = length * _SCAN_NANOSECONDS, 2 * buckets * _RANK_NANOSECONDS
    pieces: Size = 1
    sorts_all = 2 * buckets > length
    if machine.units > 1 and not sorts_all:
        paid_for = truncated(scan / (_SCAN_PER_RANKING * ranking))
        pieces = larger(smaller(task_count(lines * scan, machine) // lines, paid_for), 1)
        selecting = lines * (scan + pieces * ranking) / smaller(lines * pieces, machine.units)
        sorter = _merge_sort(machine, x, gives_order=True)
        sorts_all = _merge_nanoseconds(sorter, x) / _merge_threads(machine, sorter, x) < selecting
    if sorts_all:
        order = sort(plan, x, gives_order=True)
        return plan.copied(order[..., length - kept :] if is_largest else order[..., :kept])

    def choose(stacks: dict[str, View], pieces: Size) -> dict[str, View]:
        shape = count, rows, pieces * kept
        best = {"values": plan.allocate(shape, x.dtype), "result": plan.allocate(shape, "int64")}
        kernel = cpu_sorting.selection_kernel(dtype, lanes, is_largest, "origins" in stacks)
        duration = stacks["x"].size * _SCAN_NANOSECONDS + lines * pieces * ranking
        sizes = {cpu_sorting.KEPT: kept, cpu_sorting.BUCKETS: buckets}
        _rank(plan, kernel, stacks | best, pieces, duration, sizes)
        return best

    best = choose({"x": _dense(plan, x)}, pieces)
    if pieces > 1:
        best = choose({"x": best["values"], "origins": best["result"]}, 1)
    return best["result"]
