"""Launching a product on a CPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from graphc.backends.ir.contraction import Contraction, Formula
from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program.durations import threads_for
from graphc.backends.ir.program.storage import Kind, View
from graphc.backends.ir.sizes import Size, ceil_div, is_less, larger
from graphc.backends.lower.builder import Plan
from graphc.backends.machine import Machine
from graphc.backends.schedule.cpu_products import (
    BLOCKS,
    PANEL_SIZES,
    PANELS,
    SHARING,
    Packing,
    ProductSignature,
    packing_kernel,
    product_kernel,
)
from graphc.backends.schedule.cpu_tiles import if_threaded
from graphc.backends.schedule.product_axes import Stack
from graphc.backends.schedule.product_blocks import (
    MOST_COLUMNS,
    MOST_DEPTH,
    MOST_UNPACKED_DEPTH,
    blocking_for,
    oriented,
)
from graphc.backends.schedule.register_tiles import RegisterTiles

_LANES_PER_NANOSECOND = 4
_WORTH_TRANSPOSING, _CACHED_BYTES = 384, 1 << 20
"""For so many columns, a left factor larger than this is first given dense rows."""

_MOST_PACKINGS = 3
"""If more blocks of rows would each pack the right factor, it is packed once for them all."""
_PACKED_ROWS = 32
_PACKING_ROWS, _MOST_UNPACKED_ROWS = 7, 28
_FEW_SUMS, _SHARE_DEPTH, _MOST_SHARES = 1 << 14, 2048, 64
"""So few sums would leave cores idle, and so the depth is shared out."""


def stack_of(product: Contraction, machine: Machine) -> Stack:
    return Stack.of(oriented(product, RegisterTiles.of(product.factor_dtype, machine).lanes))


def _with_dense_rows(plan: Plan, stack: Stack) -> Stack:
    """Copy a transposed left factor that would be read many times."""
    product, depth, left = stack.product, stack.roles.depth, stack.product.left.fullest
    is_large = len(depth) == 1 and left.steps[depth[0]] != 1 and left.nbytes > _CACHED_BYTES
    if is_large and stack.sizes[3] >= _WORTH_TRANSPOSING:
        factor = product.left
        shape = [n if factor.varies_along(k) else 1 for k, n in enumerate(product.shape)]
        copy = plan.allocate(shape, product.factor_dtype)
        plan.run(Loop(copy.shape, factor.body, factor.operands, (copy,)))
        product = dataclasses.replace(product, left=Formula.reading(copy))
    return Stack(product, stack.roles)


def _pack(plan: Plan, stack: Stack, signature: ProductSignature) -> View:
    """Return the right factor's panels, with the axes: batch, column, depth."""
    machine, tiles, (count, _, depth, columns) = plan.machine, signature.tiles, stack.sizes
    room = ceil_div(columns, tiles.width) * tiles.width, ceil_div(depth, tiles.lanes) * tiles.lanes
    panels = plan.allocate([count, *room], tiles.factor.numpy)
    duration = 2 * panels.nbytes / machine.costs.memory_bytes_per_nanosecond
    rows, span = (
        (MOST_DEPTH, tiles.width) if signature.is_transposed else (_PACKED_ROWS, MOST_COLUMNS)
    )
    parts = ceil_div(depth, rows)
    views, scalars = signature.product.arguments(stack)
    scalars.update(zip((*BLOCKS, *SHARING, *PANEL_SIZES), (0, rows, span, parts, rows, 0, *room)))
    tasks = if_threaded(duration, machine, count * parts * ceil_div(columns, span))
    plan.launch(packing_kernel(signature), views | {PANELS: panels}, scalars, duration, tasks)
    return panels


def _packs_tightly(stack: Stack, tiles: RegisterTiles) -> bool:
    """A convolution's windows, or many narrow matrices, would take many times their room."""
    (count, _, depth, columns), roles = stack.sizes, stack.roles
    is_matrix = len(roles.depth) == len(roles.columns) == 1
    return is_matrix and bool(
        is_less(count * depth, MOST_DEPTH) + is_less(tiles.width, 2 * columns)
    )


def _is_quicker_unpacked(stack: Stack, tiles: RegisterTiles) -> bool:
    """Say whether a convolution has so few filters that packing its windows would not pay.

    That costs as much as some more rows would, while unpacked runs waste lanes in their last vectors.
    """
    product, (_, rows, depth, _), axis = stack.product, stack.sizes, stack.roles.columns[-1]
    factors, run = (product.left, product.right), product.shape[axis]
    are_stored = all(x.is_identity and x.fullest.memory.kind is not Kind.POSITIONS for x in factors)
    if len(stack.roles.depth) == 1 or not are_stored or product.right.fullest.steps[axis] != 1:
        return False
    filled = ceil_div(run, tiles.lanes) * tiles.lanes
    fits = is_less(depth, MOST_UNPACKED_DEPTH + 1) * is_less(tiles.lanes, run)
    gains = is_less(rows * filled, (rows + _PACKING_ROWS) * run)
    return bool(fits * gains * is_less(rows, _MOST_UNPACKED_ROWS + 1))


def _launch(plan: Plan, stack: Stack, sharing: tuple[Size, Size, Size], is_invariant: bool) -> None:
    machine, (count, rows, depth, columns), product = plan.machine, stack.sizes, stack.product
    tiles, (shares, share_depth, _) = RegisterTiles.of(product.factor_dtype, machine), sharing
    work = count * rows * columns * (depth + product.epilogue.body.cost)
    duration = work / (tiles.lanes * _LANES_PER_NANOSECOND)
    threads = if_threaded(duration, machine, threads_for(duration, machine))
    sizes = [count * shares, rows, share_depth, columns]
    if _is_quicker_unpacked(stack, tiles):
        run = product.shape[stack.roles.columns[-1]]
        packing, (blocks, tasks) = Packing.NONE, blocking_for(tiles).unpacked(sizes, run, threads)
    else:
        blocks, tasks = blocking_for(tiles).blocks(sizes, threads, machine.units)
        is_repacked = is_invariant or blocks.rows * _MOST_PACKINGS < rows
        packing = (
            Packing.SHARED if is_repacked and _packs_tightly(stack, tiles) else Packing.BY_TASKS
        )
    signature = ProductSignature.of(stack, machine, packing)
    views, scalars = signature.product.arguments(stack)
    scalars.update(zip((*BLOCKS, *SHARING), (*blocks, *sharing)))
    if packing is Packing.SHARED:
        views[PANELS] = _pack(plan, stack, signature)
        scalars.update(zip(PANEL_SIZES, views[PANELS].shape[1:]))
    tasks = if_threaded(duration, machine, tasks)
    plan.launch(product_kernel(signature), views, scalars, duration, tasks)


def launch_on_cpu(plan: Plan, product: Contraction, is_invariant: Callable[[View], bool]) -> None:
    stack = _with_dense_rows(plan, stack_of(product, plan.machine))
    product, depth = stack.product, stack.sizes[2]
    is_kept = all(map(is_invariant, product.right.operands))
    if depth < 2 * _SHARE_DEPTH or product.results[0].size > _FEW_SUMS:
        return _launch(plan, stack, (1, depth, 0), is_kept)
    share_depth = larger(ceil_div(depth, _MOST_SHARES), _SHARE_DEPTH)
    partial = plan.allocate([ceil_div(depth, share_depth), *product.result_shape], product.dtype)
    bare = Stack(product.bare(partial[0]), stack.roles)
    _launch(plan, bare, (partial.shape[0], share_depth, partial.strides[0]), is_kept)
    plan.run(product.summing(partial))
