"""The lines for each kind of step that Python takes itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence, Set

from graphc.backends.driver.lines import InBuffer, Line
from graphc.backends.driver.ufuncs import ufunc_lines
from graphc.backends.ir.program import steps as ir
from graphc.backends.ir.program.storage import Storage
from graphc.backends.ir.sizes import fixed
from graphc.backends.opencl.channel import Channel
from graphc.graph import Apply
from graphc.graph.interpreter import perform_purely


def _call(function: object, arguments: Sequence[object]) -> Line:
    return Line("{}(" + "{}, " * len(arguments) + ")", [function, *arguments])


def _launch_source(channel: Channel, run: Callable[..., None], *locations: object) -> None:
    channel.is_busy = True
    run(*locations[::2])  # the offsets are all 0
    channel.wait()


def _on_device(step: ir.Step, channel: Channel, written: Set[Storage]) -> Line:
    match step:
        case ir.SourceLaunch(Apply(op=op), inputs, results):
            run = op.launcher(channel.device, [tuple(map(fixed, x.shape)) for x in inputs])
            views = [InBuffer(view) for view in (*inputs, *results)]
            return _call(functools.partial(_launch_source, channel, run), views)
        case ir.Transfer(_, destination, source) if destination.memory.on_device:
            return _call(channel.upload, [InBuffer(destination), source, source.memory in written])
        case ir.Transfer(_, destination, source):
            return _call(channel.download, [InBuffer(source), destination])
    raise TypeError(f"a finished program holds no {type(step).__name__}")


def lines_of(step: ir.Step, channel: Channel | None, written: Set[Storage]) -> Iterator[Line]:
    """``written`` holds the storages that any step writes."""
    match step:
        case ir.Compute(_, loop):
            yield from ufunc_lines(loop)
        case ir.LibraryCall(_, function, arguments, result, True):
            call = _call(function, arguments)
            yield Line("{}[...] = " + call.template, [result, *call.arguments])
        case ir.LibraryCall(_, function, arguments) | ir.Check(_, function, arguments):
            yield _call(function, arguments)
        case ir.HostCall(node, inputs, results):
            text = "{}[...], " * len(results) + "= {}({}, [" + "{}, " * len(inputs) + "])"
            yield Line(text, [*results, perform_purely, node, *inputs])
        case _:
            assert channel is not None
            yield _on_device(step, channel, written)
