"""Checking that a program is well formed: its views in bounds, written first, and in their place."""

from __future__ import annotations

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.loop import verify_loop
from graphc.backends.ir.program import steps as ir
from graphc.backends.ir.program.counters import Counter
from graphc.backends.ir.program.gates import is_gated, is_queued
from graphc.backends.ir.program.rewriting import bound
from graphc.backends.ir.program.storage import Kind, Storage, View, all_rows, motion
from graphc.backends.ir.verification import MalformedIR, require
from graphc.backends.machine import Place


def _verify_view(view: View, counters: set[Counter]) -> None:
    require(all(p.counter in counters for p in motion(view).phases), "a counter has no loop here")
    low, high = all_rows(view).span()
    is_inside = low >= 0 and high * view.dtype.itemsize <= view.memory.nbytes
    is_inside |= (
        view.memory.kind is Kind.ARGUMENT and view.memory.place is Place.DEVICE
    )  # it has an offset
    require(is_inside or not view.size, "a view reaches outside its storage")


def _verify_step(step: ir.Step) -> None:
    sides = {view.memory.place for view in (*step.reads, *step.writes) if view.memory.is_placed}
    match step:
        case ir.Transfer(_, destination, source):
            require(len(sides) == 2, "it crosses nothing")
            require(destination.is_dense() and source.is_dense(), "only dense views can cross")
        case ir.HandOver(_, destination, source):
            require(destination.shape == source.shape, "the shapes of a copy differ")
        case ir.Compute(_, loop):
            verify_loop(loop)
        case ir.Merged():
            require(len(step.views) == len(step.kernel.pointers), "bad pointers")
        case ir.Launch(_, kernel, views, scalars, groups):
            wanted = [pointer.dtype for pointer in kernel.pointers]
            require([DType.of(x.dtype).stored for x in views] == wanted, "bad pointers")
            require(len(scalars) == len(kernel.scalars) and groups > 0, "bad scalars or groups")
            require(len(sides) == 1, "a kernel cannot reach both the host and the device")
        case ir.HostCall():
            require(Place.DEVICE not in sides, "the host cannot reach the device's memory")


def _require_written(view: View, written: set[Storage]) -> None:
    is_ready = view.memory.kind is not Kind.TEMPORARY or view.memory in written
    require(is_ready or not view.size, "a temporary is read before it is written")


def _verify_block(steps: ir.Steps, counters: set[Counter], written: set[Storage]) -> None:
    for step in steps:
        try:
            for view in step.writes:
                require(view.memory.is_placed, "a constant is written")
                written.add(view.memory)
            for view in () if isinstance(step, ir.Repeat) else (*step.reads, *step.writes):
                _verify_view(view, counters)
                _require_written(view, written)
            _verify_step(step)
        except MalformedIR as error:
            error.add_note(f"in: {type(step).__name__} for {step.node}")
            raise
        counters = counters | {step.counter} if isinstance(step, ir.Read) else counters
        inside = counters | {step.counter} if isinstance(step, ir.Repeat) else counters
        after = [set(written) for _ in step.blocks]
        for block, own in zip(step.blocks, after):
            _verify_block(block, inside, own)
        written |= set.intersection(*after) if after else set()


def verify_program(program: ir.Program) -> None:
    """Raise ``MalformedIR`` at the first flaw that shows at the sizes it was planned for."""
    program = bound(program)
    _verify_block(program.steps, set(), written := set[Storage]())
    for step in filter(is_gated, ir.dispatched(program.steps)):
        require(all(map(is_queued, step.blocks)), "the device cannot skip the host's steps")
    for view in program.results:
        _verify_view(view, set())
        _require_written(view, written)
