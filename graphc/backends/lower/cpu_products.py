"""Launching a product on a CPU."""

from __future__ import annotations

import dataclasses

from graphc.backends.ir.contraction import Contraction, Formula
from graphc.backends.ir.program.durations import threads_for
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size, ceil_div, larger
from graphc.backends.lower.builder import Plan
from graphc.backends.machine import Machine
from graphc.backends.schedule.cpu_products import BLOCKS, SHARING, ProductSignature, product_kernel
from graphc.backends.schedule.cpu_tiles import if_threaded
from graphc.backends.schedule.product_axes import Stack
from graphc.backends.schedule.product_blocks import blocking_for, oriented
from graphc.backends.schedule.register_tiles import RegisterTiles

_LANES_PER_NANOSECOND = 4
_WORTH_TRANSPOSING, _CACHED_BYTES = 384, 1 << 20
"""For so many columns, a left factor larger than this is first given dense rows."""
_FEW_SUMS, _SHARE_DEPTH, _MOST_SHARES = 1 << 14, 2048, 64
"""So few sums would leave cores idle, and so the depth is shared out."""


def stack_of(product: Contraction, machine: Machine) -> Stack:
    return Stack.of(oriented(product, RegisterTiles.of(product.dtype, machine).lanes))


def _copied(plan: Plan, factor: Formula) -> Formula:
    return Formula.reading(plan.copied(factor.operands[0])) if factor.is_identity else factor


def _with_dense_rows(plan: Plan, stack: Stack, invariant: View | None) -> Stack:
    """Copy a transposed factor that would be read many times."""
    product, (_, _, depth, columns) = stack.product, stack.roles
    left, right = product.left.fullest, product.right.fullest
    is_large = len(depth) == 1 and left.steps[depth[0]] != 1 and left.nbytes > _CACHED_BYTES
    if is_large and stack.sizes[3] >= _WORTH_TRANSPOSING:
        product = dataclasses.replace(product, left=_copied(plan, product.left))
    if invariant and right.memory is invariant.memory and right.steps[columns[-1]] != 1:
        product = dataclasses.replace(product, right=_copied(plan, product.right))
    return Stack(product, stack.roles)


def _launch(plan: Plan, stack: Stack, shares: Size, share_depth: Size, share_stride: Size) -> None:
    machine, (count, rows, depth, columns) = plan.machine, stack.sizes
    signature = ProductSignature.of(stack, machine)
    work = count * rows * columns * (depth + stack.product.epilogue.body.cost)
    duration = work / (signature.tiles.lanes * _LANES_PER_NANOSECOND)
    threads = if_threaded(duration, machine, threads_for(duration, machine))
    sizes = [count * shares, rows, share_depth, columns]
    blocks, tasks = blocking_for(signature.tiles).blocks(sizes, threads, machine.units)
    views, scalars = signature.product.arguments(stack)
    scalars.update(zip((*BLOCKS, *SHARING), (*blocks, shares, share_depth, share_stride)))
    tasks = if_threaded(duration, machine, tasks)
    plan.launch(product_kernel(signature), views, scalars, duration, tasks)


def launch_on_cpu(plan: Plan, product: Contraction, is_loop_invariant: bool) -> None:
    invariant = product.right.operands[0] if is_loop_invariant else None
    stack = _with_dense_rows(plan, stack_of(product, plan.machine), invariant)
    product, depth = stack.product, stack.sizes[2]
    if depth < 2 * _SHARE_DEPTH or product.results[0].size > _FEW_SUMS:
        return _launch(plan, stack, 1, depth, 0)
    share_depth = larger(ceil_div(depth, _MOST_SHARES), _SHARE_DEPTH)
    partial = plan.allocate([ceil_div(depth, share_depth), *product.result_shape], product.dtype)
    bare = Stack(product.bare(partial[0]), stack.roles)
    _launch(plan, bare, partial.shape[0], share_depth, partial.strides[0])
    plan.run(product.summing(partial))
